package parking

import (
	"context"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/store"
)

// Store has the parked messages of one deployment.
type Store struct {
	Log store.RecordLog
	Now func() time.Time
}

// Park implements route.Parker.
func (s *Store) Park(ctx context.Context, u *delivery.Undelivered) broker.Evidence {
	data, head, err := newRecord(u, s.Now()).encode()
	if err != nil {
		return broker.Unavailable(err)
	}
	return s.Log.Append(ctx, store.Encoded{Route: u.Route, Reason: u.Failure.Reason, Key: u.Key, Data: data, Head: head})
}

// Get returns one record, whole.
func (s *Store) Get(ctx context.Context, id uint64) (*Record, error) {
	entry, err := s.Log.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.read(ctx, entry, Whole)
}

// ReadMode is how much of a record is read.
type ReadMode bool

// The read modes.
const (
	SummaryOnly ReadMode = false
	Whole       ReadMode = true
)

func (s *Store) read(ctx context.Context, entry store.Entry, mode ReadMode) (r *Record, err error) {
	data := entry.Data
	if entry.Object != "" && (mode == Whole || len(data) == 0) {
		data, err = s.Log.Object(ctx, entry.Object)
		if err != nil {
			return nil, err
		}
	}
	r, rest, err := decodeSummary(entry, data)
	if err == nil && mode == Whole {
		err = r.decodeDetails(rest)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}
