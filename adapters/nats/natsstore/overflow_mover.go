package natsstore

import (
	"context"
	"time"

	"wasmrouter/adapters/nats/natsconn"
)

// overflowMover copies the values in a bucket's overflow to the bucket, once that has room.
type overflowMover struct {
	bucket *bucket
	// finished has the entries that are known to hold no value, in the bucket that was created at bucketCreated.
	finished      map[overflowName]bool
	bucketCreated time.Time
}

func (m *overflowMover) moveBack(ctx context.Context) error {
	b := m.bucket
	return b.store.withStream(ctx, b.own, false, func(ctx context.Context, stream *natsconn.Stream) error {
		if created := stream.CachedInfo().Created; !created.Equal(m.bucketCreated) {
			m.finished, m.bucketCreated = map[overflowName]bool{}, created
		}
		o := overflow{b.store, stream}
		entries, err := o.latestOfAll(ctx, func(name overflowName) bool { return m.finished[name] })
		for _, entry := range entries {
			if entry.State != inOverflow {
				m.finished[overflowName{hashKey(entry.Key), entry.number}] = true
			} else if err = b.moveKeyBack(ctx, o, entry.Key); isFull(err) {
				return nil
			}
		}
		return err
	})
}

// moveKeyBack reads the bucket's revision before the entry, so that a slow copy cannot replace a later value.
func (b *bucket) moveKeyBack(ctx context.Context, o overflow, key string) error {
	revision, err := b.revisionInBucket(ctx, o.bucket, key)
	if err != nil {
		return err
	}
	entry, err := o.latest(ctx, key)
	if err != nil || entry.State != inOverflow {
		return err
	}
	if _, err = b.publish(ctx, o.bucket, key, entry.Value, revision); err == nil {
		_, err = o.writeAfter(ctx, entry, inBucket, nil)
	}
	return err
}
