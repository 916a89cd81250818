package nats

import (
	"context"
	"errors"
	"math"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

// Bucket implements store.Store.
func (s *Store) Bucket(name store.BucketName) store.KV { return s.Register(string(name)) }

// Attempts implements store.Store.
func (s *Store) Attempts() store.KV { return &Register{store: s, bucket: &s.attempts} }

// Put implements store.KV.
func (r *Register) Put(ctx context.Context, key string, value []byte) error {
	err := r.with(ctx, true, func(ctx context.Context, stream *openedStream) error {
		o := overflow{r.store, stream}
		_, err := stream.publish(ctx, &natsgo.Msg{Subject: r.bucket.prefix + key, Data: value})
		switch {
		case r.hasOverflow && r.store.noteIfFull(err):
			return r.postToOverflow(ctx, o, key, value, err)
		case err == nil && r.overflowed.Swap(false):
			index, _ := o.index(ctx) // else the entry expires
			o.deleteBelow(ctx, index, overflowName{hashKey(key), math.MaxUint64})
		}
		return err
	})
	if e := weighWrite(&jetstream.PubAck{}, "", err); e.Cause == broker.Nacked && !r.hasOverflow {
		return &broker.OutageError{Cause: broker.Nacked, Err: errors.New(e.Detail)}
	}
	return err
}

// Delete implements store.KV. A revision is a sequence of the stream, so it names the value without the key.
func (r *Register) Delete(ctx context.Context, _ string, revision uint64) error {
	err := r.with(ctx, false, func(ctx context.Context, stream *openedStream) error { return stream.deleteMsg(ctx, revision) })
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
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
