// Package cluster lets the replicas of a deployment be seen and steered through the store.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"wasmrouter/engine/store"
)

const (
	formatVersion = 1
	controlsKey   = "routes"
)

// RouteControl is what an operator last asked of a route.
type RouteControl struct {
	Paused bool `json:"paused"`
	// Resumes counts the calls of resume. Each ends a halt.
	Resumes uint64    `json:"resumes"`
	By      string    `json:"by"`
	At      time.Time `json:"at"`
}

// Controls are the orders for all routes, as one value, so that one read brings them all.
type Controls struct {
	Version int                     `json:"version"`
	Routes  map[string]RouteControl `json:"routes"`
	// Revision is where the store has this value. It is not stored.
	Revision uint64 `json:"-"`
}

// Same compares the orders too, because a bucket that was deleted and made again repeats its revisions.
func (c *Controls) Same(other *Controls) bool {
	return c.Revision == other.Revision && maps.EqualFunc(c.Routes, other.Routes, func(a, b RouteControl) bool {
		return a.Paused == b.Paused && a.Resumes == b.Resumes
	})
}

// Cluster is a deployment's controls and its replicas' reports.
type Cluster struct {
	ControlBucket store.KV
	StatusBucket  store.KV
}

// Controls reads the orders.
func (f Cluster) Controls(ctx context.Context) (Controls, error) {
	c := Controls{Version: formatVersion}
	data, revision, err := f.ControlBucket.Get(ctx, controlsKey)
	if err == nil {
		c, err = store.DecodeVersioned[Controls]("the store's list of paused routes", data)
	} else if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	if c.Revision = revision; c.Routes == nil {
		c.Routes = map[string]RouteControl{}
	}
	return c, err
}

// SetPaused pauses or resumes a route, and returns the revision that has the order.
func (f Cluster) SetPaused(ctx context.Context, route string, paused bool, by string, now time.Time) (uint64, error) {
	for {
		c, err := f.Controls(ctx)
		if err != nil {
			return 0, err
		}
		order := RouteControl{Paused: paused, Resumes: c.Routes[route].Resumes, By: by, At: now.UTC()}
		if !paused {
			order.Resumes++
		}
		c.Routes[route] = order
		data, err := json.Marshal(c)
		if err != nil {
			return 0, err
		}
		if revision, err := f.ControlBucket.Swap(ctx, controlsKey, data, c.Revision); !errors.Is(err, store.ErrConflict) {
			return revision, err
		}
	}
}
