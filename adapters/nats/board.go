package nats

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
)

// Board is a bucket whose values expire by the server's clock unless they are posted again.
// Each key has one writer.
type Board struct {
	*Register
	// overflowed is set from a post that found no room until one that does.
	overflowed *atomic.Bool
}

// Board returns one of the store's buckets, which keeps a value for life.
func (s *Store) Board(purpose string, life time.Duration) Board {
	r := s.Register(purpose)
	r.bucket.conf.MaxAge = life
	return Board{r, new(atomic.Bool)}
}

// Post implements fleet.Board.
func (b Board) Post(ctx context.Context, key string, value []byte) error {
	return b.with(ctx, true, func(ctx context.Context, stream *openedStream) error {
		o := overflow{b.store, stream}
		_, err := stream.publish(ctx, &natsgo.Msg{Subject: b.bucket.prefix + key, Data: value})
		switch {
		case b.store.noteIfFull(err):
			return b.postToOverflow(ctx, o, key, value, err)
		case err == nil && b.overflowed.Swap(false):
			index, _ := o.index(ctx) // else the entry expires
			o.deleteBelow(ctx, index, overflowName{hashKey(key), math.MaxUint64})
		}
		return err
	})
}

func (b Board) postToOverflow(ctx context.Context, o overflow, key string, value []byte, refusal error) error {
	if err := o.checkPermitted(ctx, refusal); err != nil {
		return err
	}
	b.overflowed.Store(true)
	entry, err := o.latest(ctx, key)
	if err == nil {
		_, err = o.writeAfter(ctx, entry, inOverflow, value)
	}
	return err
}
