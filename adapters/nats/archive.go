package nats

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine"
	"wasmrouter/engine/parking"
)

// archive is a source's stream and the subjects that its route reads.
type archive struct {
	*openedStream
	filters []string
}

func (s *Source) archive(ctx context.Context) (a archive, err error) {
	err = s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		stream, err := c.js.Stream(ctx, s.conf.Stream)
		if err != nil {
			return fmt.Errorf("stream %q: %w", s.conf.Stream, err)
		}
		a = archive{&openedStream{stream, c, stream.CachedInfo().Config}, s.conf.Subjects}
		if a.conf.Retention == jetstream.WorkQueuePolicy {
			return fmt.Errorf("stream %q is a work queue, which keeps nothing that was delivered: there is nothing to replay", s.conf.Stream)
		}
		if s.conf.Consumer != "" {
			consumer, err := stream.Consumer(ctx, s.conf.Consumer)
			if err != nil {
				return fmt.Errorf("consumer %q: %w", s.conf.Consumer, err)
			}
			a.filters = filtersOf(&consumer.CachedInfo().Config)
		}
		if len(a.filters) == 0 {
			a.filters = []string{">"}
		}
		return nil
	})
	return a, err
}

// Locate narrows a span to what the stream has between two times, either of
// which may be zero, and to the route's first limit messages there, unless that
// is 0. It also counts the route's messages in the result.
func (s *Source) Locate(ctx context.Context, span parking.Span, since, until time.Time, limit uint64) (parking.Span, uint64, error) {
	a, err := s.archive(ctx)
	if err != nil {
		return span, 0, err
	}
	span.Created, span.Through = a.CachedInfo().Created, min(span.Through, a.CachedInfo().State.LastSeq)
	var count uint64
	err = a.conn.bounded(ctx, objectTimeout, func(ctx context.Context) error {
		if !since.IsZero() {
			before, _, err := a.probe(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since})
			if span.After = max(span.After, before); err != nil {
				return err
			}
		}
		if !until.IsZero() {
			before, _, err := a.probe(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &until})
			if span.Through = min(span.Through, before); err != nil {
				return err
			}
		}
		if span.After >= span.Through {
			return nil
		}
		_, from, err := a.probe(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: span.After + 1})
		if err != nil {
			return err
		}
		_, beyond, err := a.probe(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: span.Through + 1})
		count = from - min(from, beyond)
		return err
	})
	if err != nil || limit == 0 || count <= limit {
		return span, count, err
	}
	count = 0
	err = a.scan(ctx, a.filters, span.After+1, func(_ *natsgo.Msg, at position) bool {
		if count++; count == limit {
			span.Through = min(span.Through, at.sequence)
		}
		return count < limit
	})
	return span, count, err
}

// probe asks where a consumer would start and how much it would get.
func (a archive) probe(ctx context.Context, conf jetstream.ConsumerConfig) (before, pending uint64, err error) {
	conf.FilterSubjects, conf.AckPolicy, conf.MemoryStorage, conf.Replicas = a.filters, jetstream.AckExplicitPolicy, true, 1
	consumer, err := a.CreateConsumer(ctx, conf)
	if err != nil {
		return 0, 0, err
	}
	info := consumer.CachedInfo()
	return info.Delivered.Stream, info.NumPending, a.DeleteConsumer(ctx, info.Name)
}

// Read implements parking.Archive. It pulls as a session does, and for the same
// reasons, through a passing consumer that acks nothing.
func (s *Source) Read(ctx context.Context, span parking.Span) iter.Seq2[*engine.Delivery, error] {
	return func(yield func(*engine.Delivery, error) bool) {
		a, err := s.archive(ctx)
		if err == nil && !span.SameStream(parking.Span{Created: a.CachedInfo().Created}) {
			err = fmt.Errorf("stream %q has been recreated since the replay began: cancel it, and start another", s.conf.Stream)
		}
		if err == nil {
			origin := newOrigin(a.CachedInfo())
			err = a.read(ctx, span, func(msg *natsgo.Msg, at position) bool {
				d := origin.delivery(msg, at)
				if d.Failure != nil {
					_ = origin.salvage(a.conn, d) // the stream keeps them in any case
				}
				return yield(d, nil)
			})
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// errGap means that a passing consumer is gone, or some of its messages were lost on the way.
var errGap = errors.New("the stream stopped sending")

func (a archive) read(ctx context.Context, span parking.Span, visit func(*natsgo.Msg, position) bool) error {
	for fruitless := 0; ; fruitless++ {
		reached, err := a.readOnce(ctx, span, visit)
		if reached > span.After {
			span.After, fruitless = reached, 0
		}
		if !errors.Is(err, errGap) || fruitless == 3 {
			return err
		}
	}
}

// readOnce returns the last sequence that it visited.
func (a archive) readOnce(ctx context.Context, span parking.Span, visit func(*natsgo.Msg, position) bool) (uint64, error) {
	if span.After >= span.Through {
		return span.After, nil
	}
	consumer, err := a.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubjects: a.filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: span.After + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return span.After, err
	}
	name := consumer.CachedInfo().Name
	defer func() { _ = a.DeleteConsumer(ctx, name) }() // else it expires
	for serial := uint64(0); ; {
		batch, err := a.pull(ctx, name)
		if err != nil || len(batch) == 0 {
			return span.After, err
		}
		for _, msg := range batch {
			meta, err := msg.Metadata()
			if serial++; err != nil || meta.Sequence.Consumer != serial {
				return span.After, errors.Join(errGap, err)
			}
			if meta.Sequence.Stream > span.Through || !visit(msg, position{meta.Sequence.Stream, meta.Timestamp.UnixNano()}) {
				return span.After, nil
			}
			span.After = meta.Sequence.Stream
		}
	}
}

// pull returns no messages only if the consumer has none left.
func (a archive) pull(ctx context.Context, consumer string) ([]*natsgo.Msg, error) {
	const most = 512
	sub, err := a.conn.SubscribeSync(a.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	var batch []*natsgo.Msg
	err = a.conn.bounded(ctx, apiTimeout, func(ctx context.Context) error {
		err := a.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+a.conf.Name+"."+consumer, sub.Subject,
			fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, most, max(scanBytes, 2*a.conn.MaxPayload())))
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
	case ctx.Err() != nil || !a.conn.Alive() || err == nil:
		return batch, err
	case len(batch) > 0:
		return batch, nil
	default:
		return nil, errors.Join(errGap, err)
	}
}
