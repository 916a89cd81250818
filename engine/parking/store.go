package parking

import (
	"context"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/store"
)

// Store is the parked messages of one deployment.
type Store struct {
	Log store.RecordLog
	Now func() time.Time
}

// Park implements route.Parker.
func (l *Store) Park(ctx context.Context, u *delivery.Undelivered) broker.Evidence {
	data, head, err := newRecord(u, l.Now()).encode()
	if err != nil {
		return broker.Unavailable(err)
	}
	return l.Log.Append(ctx, store.Encoded{Route: u.Route, Reason: u.Failure.Reason, Key: u.Key, Data: data, Head: head})
}

// Get returns one record, whole.
func (l *Store) Get(ctx context.Context, id uint64) (*Record, error) {
	entry, err := l.Log.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return l.read(ctx, entry, Whole)
}

// ReadMode is how much of a record is read.
type ReadMode bool

// The depths.
const (
	SummaryOnly ReadMode = false
	Whole       ReadMode = true
)

func (l *Store) read(ctx context.Context, entry store.Entry, depth ReadMode) (r *Record, err error) {
	data := entry.Data
	if entry.Object != "" && (depth == Whole || len(data) == 0) {
		if data, err = l.Log.Object(ctx, entry.Object); err != nil {
			return nil, err
		}
	}
	if depth == Whole {
		r, err = decodeRecord(entry.ID, data)
	} else {
		r = new(Record)
		r.Summary, _, err = decodeSummary(entry.ID, data)
	}
	if err != nil {
		return nil, &store.UnreadableError{Err: err}
	}
	r.Entry = entry
	r.Entry.Data = nil
	return r, nil
}
