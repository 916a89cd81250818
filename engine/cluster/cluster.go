// Package cluster is how the replicas of a deployment and an operator's commands talk to each other through
// the store. Commands write [Controls], which pause and resume routes and ask for reloads. Each replica writes a [Report].
//
// It may import message, config, broker, store and delivery.
package cluster

import (
	"context"
	"encoding/json"
	"errors"

	"wasmrouter/engine/store"
)

// Cluster reads and writes a deployment's controls, its list of replicas and their reports.
type Cluster struct {
	ControlBucket store.KV
	StatusBucket  store.KV
}

// read decodes the value of a key, which is the zero value if there is none. what names it in errors.
func read[T any](ctx context.Context, bucket store.KV, key, what string) (value T, revision uint64, err error) {
	data, revision, err := bucket.Get(ctx, key)
	if err == nil {
		value, err = store.DecodeVersioned[T](what, data)
	} else if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return value, revision, err
}

// swap writes a value to the control bucket over a revision.
func (c Cluster) swap(ctx context.Context, key string, value any, revision uint64) (uint64, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	return c.ControlBucket.Swap(ctx, key, data, revision)
}
