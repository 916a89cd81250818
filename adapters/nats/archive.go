package nats

import (
	"context"
	"fmt"
	"iter"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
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
		a.filters = orEverySubject(a.filters)
		return nil
	})
	return a, err
}

// replay implements store.Archive.
type replay struct {
	source *Source
	where  func(*message.Message) bool
}

// Archive implements store.Replayable.
func (s *Source) Archive(where func(*message.Message) bool) store.Archive {
	if s.conf.DeadLettersOf != "" {
		return nil
	}
	return replay{s, where}
}

func (r replay) selects(m *message.Message) bool { return r.where == nil || r.where(m) }

// Locate narrows a span to what the stream has between two times, either of
// which may be zero, and to the first limit selected messages there, unless that
// is 0. It also counts the selected messages in the result.
func (r replay) Locate(ctx context.Context, span store.Span, since, until time.Time, limit uint64) (store.Span, uint64, error) {
	s := r.source
	a, err := s.archive(ctx)
	if err != nil {
		return span, 0, err
	}
	span.Created, span.Through = a.CachedInfo().Created, min(span.Through, a.CachedInfo().State.LastSeq)
	var count uint64
	err = a.conn.bounded(ctx, objectTimeout, func(ctx context.Context) error {
		if !since.IsZero() {
			before, err := a.conn.lastBefore(ctx, a.CachedInfo(), since)
			if span.After = max(span.After, before); err != nil {
				return err
			}
		}
		if !until.IsZero() {
			before, err := a.conn.lastBefore(ctx, a.CachedInfo(), until)
			if span.Through = min(span.Through, before); err != nil {
				return err
			}
		}
		if span.After >= span.Through || limit > 0 || r.where != nil {
			return nil
		}
		from, err := a.countAfter(ctx, span.After)
		if err != nil {
			return err
		}
		beyond, err := a.countAfter(ctx, span.Through)
		count = from - min(from, beyond)
		return err
	})
	if err != nil || count > 0 {
		return span, count, err
	}
	// A member that is catching up counts too few, so that decides neither a limit nor that there is nothing.
	origin := newOrigin(a.CachedInfo())
	err = a.scan(ctx, a.filters, span.After+1, func(msg *natsgo.Msg, at position) bool {
		if at.sequence > span.Through {
			return false
		}
		if !r.selects(origin.delivery(msg, at).Message) {
			return true
		}
		if count++; count == limit {
			span.Through = at.sequence
		}
		return count != limit
	})
	return span, count, err
}

// countAfter counts the route's messages above a sequence.
func (a archive) countAfter(ctx context.Context, sequence uint64) (uint64, error) {
	consumer, err := a.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubjects: a.filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: sequence + 1,
		AckPolicy: jetstream.AckExplicitPolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return 0, err
	}
	return consumer.CachedInfo().NumPending, a.DeleteConsumer(ctx, consumer.CachedInfo().Name)
}

// Read implements store.Archive. It pulls as a session does, and for the same
// reasons, through a passing consumer that acks nothing.
func (r replay) Read(ctx context.Context, span store.Span) iter.Seq2[*broker.Delivery, error] {
	s := r.source
	return func(yield func(*broker.Delivery, error) bool) {
		span := span
		err := persevere(ctx, span.After, func() (uint64, error) {
			a, err := s.archive(ctx)
			if err != nil {
				return span.After, err
			}
			if !span.SameStream(store.Span{Created: a.CachedInfo().Created}) {
				return span.After, fmt.Errorf("stream %q %w since the replay began: cancel it, and start another", s.conf.Stream, errRecreated)
			}
			origin := newOrigin(a.CachedInfo())
			err = a.scan(ctx, a.filters, span.After+1, func(msg *natsgo.Msg, at position) bool {
				if at.sequence > span.Through {
					return false
				}
				d := origin.delivery(msg, at)
				if span.After = at.sequence; !r.selects(d.Message) {
					return true
				}
				if d.Failure != nil {
					_ = origin.salvage(a.conn, d) // the stream keeps them in any case
				}
				return yield(d, nil)
			})
			return span.After, err
		})
		if err != nil {
			yield(nil, err)
		}
	}
}
