package natsstore

import (
	"context"

	"wasmrouter/engine/store"
)

// MoveBack is one round of what Store.Maintain does for a bucket.
func MoveBack(ctx context.Context, kv store.KV) error {
	return (&overflowMover{bucket: kv.(*bucket)}).moveBack(ctx)
}
