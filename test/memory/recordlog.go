package memory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// maxEntryBytes is the size above which a record is kept as an object, as it is with the default max_payload of NATS.
const maxEntryBytes = 1 << 20

type record struct {
	store.Encoded
	id       uint64
	storedAt time.Time
}

func (r record) kind() store.Kind { return store.Kind{Route: r.Route, Reason: r.Reason} }

func (r record) matches(filter store.Kind) bool {
	return cmp.Or(filter.Route, r.Route) == r.Route && cmp.Or(filter.Reason, r.Reason) == r.Reason
}

func (r record) entry() store.Entry {
	if len(r.Data) > maxEntryBytes {
		return store.Entry{ID: r.id, Data: r.Data[:r.Head], Object: fmt.Sprint("object-", r.id)}
	}
	return store.Entry{ID: r.id, Data: r.Data}
}

// find returns the oldest record that matches.
func (s *Store) find(ctx context.Context, match func(record) bool) (found record, err error) {
	err = s.do(ctx, func() error {
		i := slices.IndexFunc(s.records, match)
		if i < 0 {
			return store.ErrNotFound
		}
		found = s.records[i]
		return nil
	})
	return found, err
}

// Append implements store.RecordLog.
func (s *Store) Append(ctx context.Context, encoded store.Encoded) broker.Evidence {
	e := broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Level: config.Stored}
	err := s.do(ctx, func() error {
		switch i := slices.IndexFunc(s.records, func(r record) bool { return r.Key == encoded.Key }); {
		case i >= 0:
			e.Sequence, e.Duplicate = s.records[i].id, true
		case s.fault == StoreFull:
			e = broker.Declined(broker.Nacked, errStoreFull.Error())
		default:
			s.lastID++
			encoded.Data = bytes.Clone(encoded.Data)
			s.records = append(s.records, record{encoded, s.lastID, time.Now()})
			e.Sequence = s.lastID
		}
		return nil
	})
	if err != nil {
		return broker.Unavailable(err)
	}
	return e
}

// Get implements store.RecordLog.
func (s *Store) Get(ctx context.Context, id uint64) (store.Entry, error) {
	r, err := s.find(ctx, func(r record) bool { return r.id == id })
	return r.entry(), err
}

// Scan implements store.RecordLog.
func (s *Store) Scan(ctx context.Context, filter store.Kind, after uint64) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		after := after
		latest := map[store.Kind]uint64{}
		for {
			r, err := s.find(ctx, func(r record) bool { return r.id > after && r.matches(filter) })
			if errors.Is(err, store.ErrNotFound) {
				return
			}
			entry := r.entry()
			entry.Kind, entry.Follows = r.kind(), latest[r.kind()]
			entry.Remaining = s.countAfter(filter, r.id)
			after, latest[r.kind()] = r.id, r.id
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

func (s *Store) countAfter(filter store.Kind, id uint64) (count uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := len(s.records) - 1; i >= 0 && s.records[i].id > id; i-- {
		if s.records[i].matches(filter) {
			count++
		}
	}
	return count
}

// Object implements store.RecordLog.
func (s *Store) Object(ctx context.Context, name string) ([]byte, error) {
	r, err := s.find(ctx, func(r record) bool { return r.entry().Object == name })
	if errors.Is(err, store.ErrNotFound) {
		err = &store.UnreadableError{Err: fmt.Errorf("object %q is gone", name)}
	}
	return r.Data, err
}

// Count implements store.RecordLog.
func (s *Store) Count(ctx context.Context, filter store.Kind) (groups []store.Group, span store.Span, err error) {
	err = s.do(ctx, func() error {
		span = store.Span{Through: s.lastID, Created: s.created}
		for _, r := range s.records {
			if !r.matches(filter) {
				continue
			}
			i := slices.IndexFunc(groups, func(g store.Group) bool { return g.Kind == r.kind() })
			if i < 0 {
				i, groups = len(groups), append(groups, store.Group{Kind: r.kind(), Oldest: r.storedAt})
			}
			groups[i].Count++
			groups[i].Newest = r.storedAt
		}
		return nil
	})
	return groups, span, err
}

// Remove implements store.RecordLog.
func (s *Store) Remove(ctx context.Context, entries []store.Entry) error {
	return s.do(ctx, func() error {
		s.records = slices.DeleteFunc(s.records, func(r record) bool {
			return slices.ContainsFunc(entries, func(e store.Entry) bool { return e.ID == r.id })
		})
		return nil
	})
}

// DeleteOrphans implements store.RecordLog. There are none, since an object is stored and removed with its record.
func (s *Store) DeleteOrphans(ctx context.Context, _ time.Duration) error { return s.Prepare(ctx) }
