package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/internal/wait"
)

const (
	scanBytes = 2 << 20
	// scanPatience outlasts a reconnection or an election.
	scanPatience = 15 * time.Second
	// deleteTimeout is short, because a user who may not delete consumers gets no answer.
	deleteTimeout = 2 * time.Second
)

// errRecreated ends a reading for good.
var errRecreated = errors.New("has been recreated")

// persevere repeats a reading that breaks off part-way. read goes on from where
// it was, and returns how far it has come. One that fails at the outset is not repeated.
func persevere(ctx context.Context, from uint64, read func() (reached uint64, err error)) error {
	var giveUp time.Time
	for {
		reached, err := read()
		if reached > from {
			from, giveUp = reached, time.Now().Add(scanPatience)
		}
		if err == nil || errors.Is(err, errRecreated) || time.Now().After(giveUp) {
			return err
		}
		if !wait.Sleep(ctx, 250*time.Millisecond) {
			return ctx.Err()
		}
	}
}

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
	var gap error
	for fruitless := 0; ; fruitless++ {
		if more, err := o.hasMore(ctx, filters, next); !more {
			return err
		}
		if fruitless > 5 {
			return cmp.Or(gap, errGap)
		}
		wanted := true
		gap = o.readOnce(ctx, filters, next, func(msg *natsgo.Msg, at position) bool {
			next, fruitless = at.sequence+1, 0
			wanted = visit(msg, at)
			return wanted
		})
		if gap != nil && !errors.Is(gap, errGap) || !wanted {
			return gap
		}
	}
}

func (o *openedStream) hasMore(ctx context.Context, filters []string, from uint64) (bool, error) {
	for _, filter := range filters {
		err := o.conn.bounded(ctx, apiTimeout, func(ctx context.Context) error {
			_, err := o.conn.stored(ctx, o.conf.Name, lookup{Sequence: from, Filter: filter})
			return err
		})
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err == nil, err
		}
	}
	return false, nil
}

// errGap means that a passing consumer is gone, or some of its messages were lost on the way.
var errGap = errors.New("the stream stopped sending")

// readOnce visits what one passing consumer sends.
func (o *openedStream) readOnce(ctx context.Context, filters []string, from uint64, visit func(*natsgo.Msg, position) bool) error {
	unused := 30 * time.Second
	if limit := o.conf.ConsumerLimits.InactiveThreshold; limit > 0 {
		unused = min(unused, limit) // the server refuses more
	}
	consumer, err := o.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubjects: filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: unused,
	})
	if err != nil {
		return err
	}
	name := consumer.CachedInfo().Name
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
		defer cancel()
		_ = o.DeleteConsumer(ctx, name) // else it expires
	}()
	for serial := uint64(0); ; {
		batch, err := o.pull(ctx, name)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, msg := range batch {
			meta, err := msg.Metadata()
			if serial++; err != nil || meta.Sequence.Consumer != serial {
				return errors.Join(errGap, err)
			}
			if !visit(msg, position{meta.Sequence.Stream, meta.Timestamp.UnixNano()}) {
				return nil
			}
		}
	}
}

// pull returns no messages only if the consumer has none left.
func (o *openedStream) pull(ctx context.Context, consumer string) ([]*natsgo.Msg, error) {
	const most = 512
	sub, err := o.conn.SubscribeSync(o.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	var batch []*natsgo.Msg
	err = o.conn.bounded(ctx, apiTimeout, func(ctx context.Context) error {
		err := o.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+o.conf.Name+"."+consumer, sub.Subject,
			fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, most, max(scanBytes, 2*o.conn.MaxPayload())))
		for err == nil && len(batch) < most {
			var msg *natsgo.Msg
			switch msg, err = sub.NextMsgWithContext(ctx); {
			case err != nil:
			case msg.Reply != "":
				batch = append(batch, msg)
			case len(batch) == 0 && msg.Header.Get("Status") != "404":
				return errGap
			default:
				return nil
			}
		}
		return err
	})
	switch {
	case ctx.Err() != nil || !o.conn.Alive() || err == nil:
		return batch, err
	case len(batch) > 0:
		return batch, nil
	default:
		return nil, errors.Join(errGap, err)
	}
}
