package nats

import (
	"context"
	"errors"
	"math"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/parking"
)

const scanBytes = 2 << 20

// info counts the messages on each subject under filter. It asks through a handle
// of its own, because the client keeps the answer in the handle without a lock.
func (o *openedStream) info(ctx context.Context, filter string) (*jetstream.StreamInfo, error) {
	stream, err := o.conn.js.Stream(ctx, o.conf.Name)
	if err != nil {
		return nil, err
	}
	return stream.Info(ctx, jetstream.WithSubjectFilter(filter))
}

// scan reads from a sequence on, until no message is left or visit returns false.
// visit may be slow: a consumer that expires meanwhile is replaced. The stream,
// and not the consumer, has the last word on whether anything is left.
func (o *openedStream) scan(ctx context.Context, filters []string, next uint64, visit func(*natsgo.Msg, position) bool) error {
	for fruitless := 0; ; fruitless++ {
		if more, err := o.hasMore(ctx, filters, next); !more {
			return err
		}
		if fruitless > 3 {
			return errGap
		}
		wanted := true
		err := archive{o, filters}.read(ctx, parking.Span{After: next - 1, Through: math.MaxUint64}, func(msg *natsgo.Msg, at position) bool {
			next, fruitless = at.sequence+1, 0
			wanted = visit(msg, at)
			return wanted
		})
		if err != nil || !wanted {
			return err
		}
	}
}

func (o *openedStream) hasMore(ctx context.Context, filters []string, from uint64) (bool, error) {
	for _, filter := range filters {
		err := o.conn.bounded(ctx, apiTimeout, func(ctx context.Context) error {
			_, err := o.GetMsg(ctx, from, jetstream.WithGetMsgSubject(filter))
			return err
		})
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err == nil, err
		}
	}
	return false, nil
}
