package source

import (
	"context"
	"fmt"
	"iter"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// locateTimeout bounds the search for a span, and the count of its messages.
const locateTimeout = 2 * time.Minute

// archive is a source's stream and the subjects that its route reads.
type archive struct {
	*natsconn.Stream
	filters []string
}

func (s *Source) openArchive(ctx context.Context) (a archive, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := c.JS.Stream(ctx, s.conf.Stream)
		if err != nil {
			return fmt.Errorf("stream %q: %w", s.conf.Stream, err)
		}
		a = archive{natsconn.NewStream(c, stream), s.conf.Subjects}
		if a.Conf.Retention == jetstream.WorkQueuePolicy {
			return fmt.Errorf("stream %q is a work queue, which keeps nothing that was delivered: there is nothing to replay", s.conf.Stream)
		}
		if s.conf.Consumer != "" {
			consumer, err := stream.Consumer(ctx, s.conf.Consumer)
			if err != nil {
				return fmt.Errorf("consumer %q: %w", s.conf.Consumer, err)
			}
			a.filters = natsconn.FiltersOf(&consumer.CachedInfo().Config)
		}
		a.filters = natsconn.OrEverySubject(a.filters)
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
	a, err := s.openArchive(ctx)
	if err != nil {
		return span, 0, err
	}
	span.Created, span.Through = a.CachedInfo().Created, min(span.Through, a.CachedInfo().State.LastSeq)
	var count uint64
	err = a.Conn.WithTimeout(ctx, locateTimeout, func(ctx context.Context) error {
		if !since.IsZero() {
			before, err := a.Conn.LastSequenceBefore(ctx, a.CachedInfo(), since)
			if err != nil {
				return err
			}
			span.After = max(span.After, before)
		}
		if !until.IsZero() {
			before, err := a.Conn.LastSequenceBefore(ctx, a.CachedInfo(), until)
			if err != nil {
				return err
			}
			span.Through = min(span.Through, before)
		}
		if span.After >= span.Through || limit > 0 || r.where != nil || a.mayHaveDeleteMarkers() {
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
	origin := NewOrigin(a.CachedInfo())
	err = a.Scan(ctx, a.filters, span.After+1, func(msg *natsgo.Msg, at natsconn.Position) bool {
		if at.Sequence > span.Through {
			return false
		}
		if natswire.IsDeleteMarker(msg) || !r.selects(origin.Delivery(msg, at).Message) {
			return true
		}
		count++
		if count == limit {
			span.Through = at.Sequence
		}
		return count != limit
	})
	return span, count, err
}

// mayHaveDeleteMarkers reports whether the server's counts may include markers. A stream that
// has ever written one still allows TTLs, and a copy has the markers of its origin.
func (a archive) mayHaveDeleteMarkers() bool {
	return a.Conf.AllowMsgTTL || natsconn.CopiesStreams(&a.Conf)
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
// reasons, through a temporary consumer that acks nothing.
func (r replay) Read(ctx context.Context, span store.Span) iter.Seq2[*broker.Delivery, error] {
	s := r.source
	return func(yield func(*broker.Delivery, error) bool) {
		span := span
		err := natsconn.RetryScan(ctx, span.After, func() (uint64, error) {
			a, err := s.openArchive(ctx)
			if err != nil {
				return span.After, err
			}
			if !span.SameStream(store.Span{Created: a.CachedInfo().Created}) {
				return span.After, fmt.Errorf("stream %q %w since the replay began: cancel it, and start another", s.conf.Stream, natsconn.ErrRecreated)
			}
			origin := NewOrigin(a.CachedInfo())
			err = a.Scan(ctx, a.filters, span.After+1, func(msg *natsgo.Msg, at natsconn.Position) bool {
				if at.Sequence > span.Through {
					return false
				}
				d := origin.Delivery(msg, at)
				span.After = at.Sequence
				if natswire.IsDeleteMarker(msg) || !r.selects(d.Message) {
					return true
				}
				if d.Failure != nil {
					_ = origin.FetchRawHeaders(a.Conn, d) // the stream still has the headers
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
