package cluster

import (
	"context"
	"errors"
	"maps"
	"time"

	"wasmrouter/engine/store"
)

const controlsKey = "routes"

// RouteControl is what an operator last asked of a route.
type RouteControl struct {
	Paused bool `json:"paused"`
	// Resumes counts the calls of resume. A halted route starts again when the count changes.
	Resumes uint64    `json:"resumes"`
	By      string    `json:"by"`
	At      time.Time `json:"at"`
}

// Controls has the RouteControl of every route. It is one value in the store, so that one read brings them all.
type Controls struct {
	Version int                     `json:"version"`
	Routes  map[string]RouteControl `json:"routes"`
	// Reload is the latest request to reload.
	Reload ReloadRequest `json:"reload,omitzero"`
	// Revision is the value's revision in its bucket. It is not stored.
	Revision uint64 `json:"-"`
}

// Same compares the routes as well as the revision, because a bucket that was deleted and created again repeats its revisions.
func (c *Controls) Same(other *Controls) bool {
	return c.Revision == other.Revision && c.Reload.Number == other.Reload.Number && maps.EqualFunc(c.Routes, other.Routes, func(a, b RouteControl) bool {
		return a.Paused == b.Paused && a.Resumes == b.Resumes
	})
}

// Controls reads the controls.
func (c Cluster) Controls(ctx context.Context) (Controls, error) {
	controls, revision, err := read[Controls](ctx, c.ControlBucket, controlsKey, "the store's list of paused routes")
	controls.Version, controls.Revision = store.FormatVersion, revision
	if controls.Routes == nil {
		controls.Routes = map[string]RouteControl{}
	}
	return controls, err
}

// SetPaused pauses or resumes a route, and returns the new revision of the controls.
func (c Cluster) SetPaused(ctx context.Context, route string, paused bool, by string, now time.Time) (uint64, error) {
	for {
		controls, err := c.Controls(ctx)
		if err != nil {
			return 0, err
		}
		control := RouteControl{Paused: paused, Resumes: controls.Routes[route].Resumes, By: by, At: now.UTC()}
		if !paused {
			control.Resumes++
		}
		controls.Routes[route] = control
		if revision, err := c.swap(ctx, controlsKey, controls, controls.Revision); !errors.Is(err, store.ErrConflict) {
			return revision, err
		}
	}
}
