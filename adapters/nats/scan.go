package nats

import (
	"cmp"
	"context"
	"errors"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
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

// scan reads from a sequence on, through a passing consumer that acks nothing,
// until no message is left or visit returns false.
func (o *openedStream) scan(ctx context.Context, filters []string, next uint64, visit func(meta *jetstream.MsgMetadata, msg jetstream.Msg) bool) error {
	if more, err := o.hasMore(ctx, filters, next); !more {
		return err
	}
	consumer, err := o.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		FilterSubjects: filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: next,
		InactiveThreshold: 30 * time.Second, MaxResetAttempts: 3,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(max(scanBytes, 2*int(o.conn.MaxPayload()))))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for {
		msg, err := messages.Next(jetstream.NextMaxWait(time.Second))
		if err == nil {
			meta, err := msg.Metadata()
			if err != nil || !visit(meta, msg) {
				return err
			}
			if next = meta.Sequence.Stream + 1; meta.NumPending > 0 {
				continue
			}
		} else if !errors.Is(err, natsgo.ErrTimeout) {
			return cmp.Or(ctx.Err(), err)
		}
		if more, err := o.hasMore(ctx, filters, next); !more {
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
