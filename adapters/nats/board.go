package nats

import (
	"context"
	"math"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/engine/store"
)

// Bucket implements store.Store.
func (s *Store) Bucket(name store.BucketName) store.KV { return s.Register(string(name)) }

// Attempts implements store.Store.
func (s *Store) Attempts() store.Notes { return s }

// Put implements store.KV.
func (r *Register) Put(ctx context.Context, key string, value []byte) error {
	return r.with(ctx, true, func(ctx context.Context, stream *openedStream) error {
		o := overflow{r.store, stream}
		_, err := stream.publish(ctx, &natsgo.Msg{Subject: r.bucket.prefix + key, Data: value})
		switch {
		case r.store.noteIfFull(err):
			return r.postToOverflow(ctx, o, key, value, err)
		case err == nil && r.overflowed.Swap(false):
			index, _ := o.index(ctx) // else the entry expires
			o.deleteBelow(ctx, index, overflowName{hashKey(key), math.MaxUint64})
		}
		return err
	})
}

func (r *Register) postToOverflow(ctx context.Context, o overflow, key string, value []byte, refusal error) error {
	if err := o.checkPermitted(ctx, refusal); err != nil {
		return err
	}
	r.overflowed.Store(true)
	entry, err := o.latest(ctx, key)
	if err == nil {
		_, err = o.writeAfter(ctx, entry, inOverflow, value)
	}
	return err
}
