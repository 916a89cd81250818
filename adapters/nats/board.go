package nats

import (
	"context"
	"time"

	natsgo "github.com/nats-io/nats.go"
)

// Board is a bucket whose values expire by the server's clock unless they are posted again.
type Board struct{ *Register }

// Board returns one of the store's buckets, which keeps a value for life.
func (s *Store) Board(purpose string, life time.Duration) Board {
	r := s.Register(purpose)
	r.bucket.conf.MaxAge = life
	return Board{r}
}

// Post implements fleet.Board.
func (b Board) Post(ctx context.Context, key string, value []byte) error {
	return b.with(ctx, true, func(ctx context.Context, stream *openedStream) error {
		_, err := stream.publish(ctx, &natsgo.Msg{Subject: b.bucket.prefix + key, Data: value})
		return err
	})
}
