package natsstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

const (
	// objectHeader names the object that holds a record too large for a message.
	objectHeader = "Router-Object"
	// headerAllowance is kept free for the headers of a record's message.
	headerAllowance = 256
)

// Append implements store.RecordLog.
func (s *Store) Append(ctx context.Context, record store.Encoded) broker.Evidence {
	var opened *natsconn.Stream
	if err := s.withStream(ctx, &s.parked, true, func(_ context.Context, stream *natsconn.Stream) error {
		opened = stream
		if s.fitForParking.Load() == stream {
			return nil
		}
		err := checkNeverEvicts(&stream.Conf)
		if err == nil {
			s.fitForParking.Store(stream)
		}
		return err
	}); err != nil {
		return broker.Unavailable(err)
	}
	msg := &natsgo.Msg{Subject: s.parked.prefix + record.Route + "." + string(record.Reason), Data: record.Data, Header: natsgo.Header{}}
	object := ""
	if room := maxRecordSize(opened); len(record.Data) > room {
		// Each try has its own object, so that none is ever overwritten or shared by two records.
		object = rand.Text()
		if err := s.putObject(ctx, opened, object, record.Data); err != nil {
			return writeEvidence(nil, "", err)
		}
		msg.Header.Set(objectHeader, object)
		msg.Data = record.Data[:record.Head]
		if record.Head > room {
			msg.Data = nil
		}
	}
	var ack *jetstream.PubAck
	err := s.withStream(ctx, &s.parked, true, func(ctx context.Context, stream *natsconn.Stream) (err error) {
		ack, err = publishOnce(ctx, stream, msg, record.Key)
		return err
	})
	e := writeEvidence(ack, natsconn.LevelOf(&opened.Conf), err)
	if object != "" && (e.Duplicate || e.Outcome == broker.Rejected) {
		_ = s.deleteObject(ctx, object) // if this fails, DeleteOrphans deletes it
	}
	return e
}

// maxRecordSize is the size of the largest record that fits in a message.
func maxRecordSize(stream *natsconn.Stream) int {
	size := int(stream.Conn.MaxPayload())
	if limit := int(stream.Conf.MaxMsgSize); limit > 0 {
		size = min(size, limit)
	}
	return size - headerAllowance
}

// publishOnce accepts a duplicate ack only if the record is still there. The
// stream remembers a key after its record has been redriven or purged.
func publishOnce(ctx context.Context, stream *natsconn.Stream, msg *natsgo.Msg, key string) (*jetstream.PubAck, error) {
	for next := key; ; {
		msg.Header.Set(jetstream.MsgIDHeader, next)
		ack, err := stream.Publish(ctx, msg)
		if err != nil || !ack.Duplicate {
			return ack, err
		}
		_, err = stream.GetMsg(ctx, ack.Sequence)
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return ack, err
		}
		next = fmt.Sprintf("%s-%d", key, ack.Sequence)
	}
}

// Get implements store.RecordLog.
func (s *Store) Get(ctx context.Context, id uint64) (entry store.Entry, err error) {
	err = s.withStream(ctx, &s.parked, false, func(ctx context.Context, stream *natsconn.Stream) error {
		msg, err := stream.GetMsg(ctx, id)
		if err == nil {
			entry = store.Entry{ID: id, Data: msg.Data, Object: msg.Header.Get(objectHeader)}
		}
		return err
	})
	return entry, err
}

func (s *Store) subjectFilter(kind store.Kind) string {
	return s.parked.prefix + cmp.Or(kind.Route, "*") + "." + cmp.Or(string(kind.Reason), "*")
}

func (s *Store) kindOf(subject string) store.Kind {
	route, reason, _ := strings.Cut(strings.TrimPrefix(subject, s.parked.prefix), ".")
	return store.Kind{Route: route, Reason: message.Reason(reason)}
}

// Scan implements store.RecordLog.
func (s *Store) Scan(ctx context.Context, kind store.Kind, after uint64) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		if after == math.MaxUint64 {
			return
		}
		span := store.Span{After: after}
		latest := map[string]uint64{}
		err := natsconn.RetryScan(ctx, after, func() (uint64, error) {
			var opened *natsconn.Stream
			if err := s.withStream(ctx, &s.parked, false, func(_ context.Context, stream *natsconn.Stream) error {
				opened = stream
				return nil
			}); err != nil {
				return span.After, err
			}
			if created := opened.CachedInfo().Created; span.After == after {
				span.Created = created
			} else if !span.SameStream(store.Span{Created: created}) {
				return span.After, fmt.Errorf("the store %w", natsconn.ErrRecreated)
			}
			err := opened.ScanWithMetadata(ctx, []string{s.subjectFilter(kind)}, span.After+1, func(msg *natsgo.Msg, meta *natsgo.MsgMetadata) bool {
				entry := store.Entry{
					ID: meta.Sequence.Stream, Kind: s.kindOf(msg.Subject), Follows: latest[msg.Subject], Remaining: meta.NumPending,
					Data: msg.Data, Object: msg.Header.Get(objectHeader),
				}
				span.After, latest[msg.Subject] = entry.ID, entry.ID
				return yield(entry, nil)
			})
			if err != nil {
				s.parked.opened.Store(nil) // it may have been recreated
			}
			return span.After, err
		})
		if err != nil && (span.After > after || !errors.Is(err, store.ErrNotFound)) {
			yield(store.Entry{}, fmt.Errorf("reading the store: %w", err))
		}
	}
}

// Count implements store.RecordLog.
func (s *Store) Count(ctx context.Context, kind store.Kind) (groups []store.Group, span store.Span, err error) {
	err = s.withStream(ctx, &s.parked, false, func(ctx context.Context, stream *natsconn.Stream) error {
		info, err := stream.Conn.InfoWithSubjects(ctx, stream.Conf.Name, s.subjectFilter(kind))
		if err != nil {
			return err
		}
		span = store.Span{Through: info.State.LastSeq, Created: info.Created}
		s.countedSpan.CompareAndSwap(nil, new(span))
		groups = make([]store.Group, 0, len(info.State.Subjects))
		var group errgroup.Group
		group.SetLimit(requestsAtOnce)
		for subject, count := range info.State.Subjects {
			groups = append(groups, store.Group{Kind: s.kindOf(subject), Count: count})
			g := &groups[len(groups)-1]
			group.Go(func() error { return setTimes(ctx, stream, subject, g) })
		}
		return group.Wait()
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, store.Span{}, nil
	}
	return groups, span, err
}

// setTimes fills in when the oldest and the newest record of a subject were stored.
func setTimes(ctx context.Context, stream *natsconn.Stream, subject string, g *store.Group) error {
	first, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(subject))
	if err == nil {
		var last *jetstream.RawStreamMsg
		last, err = stream.GetLastMsgForSubject(ctx, subject)
		if err == nil {
			g.Oldest, g.Newest = first.Time, last.Time
		}
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		g.Count = 0 // a redrive has just emptied it
		return nil
	}
	return err
}
