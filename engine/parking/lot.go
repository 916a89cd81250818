package parking

import (
	"context"
	"errors"
	"iter"
	"time"

	"wasmrouter/engine"
)

// ErrNotFound is for a record or entry that the store does not have.
var ErrNotFound = errors.New("not found")

// Shelf is the storage for parked records. It never evicts one.
type Shelf interface {
	// Append stores a record once for its key. A confirm means that it is there now.
	Append(ctx context.Context, record Encoded) engine.Evidence
	// Get returns the entry with that id.
	Get(ctx context.Context, id uint64) (Entry, error)
	// Scan yields the entries of a kind, oldest first, and ends at its first error.
	Scan(ctx context.Context, kind Kind) iter.Seq2[Entry, error]
	// Object returns the whole record of an entry that has an Object. Its error
	// is an *UnreadableError if the object is gone or damaged, and not if the store is down.
	Object(ctx context.Context, name string) ([]byte, error)
	// Census counts the entries of each kind within kind, without reading them.
	Census(ctx context.Context, kind Kind) ([]Group, Span, error)
	// Remove deletes entries with their objects. One that is already gone is no error.
	Remove(ctx context.Context, entries []Entry) error
	// Sweep deletes the objects that an interrupted Remove left behind. On a shelf
	// with no entry, it also deletes what an interrupted Append left at least age ago.
	Sweep(ctx context.Context, age time.Duration) error
}

// Encoded is a record on its way to the Shelf.
type Encoded struct {
	Route  string
	Reason engine.Reason
	Key    string
	Data   []byte
	// Head is the length of the summary at the start of Data.
	Head int
}

// Entry is a record as the Shelf has it.
type Entry struct {
	ID uint64
	// Scan also tells the entry's Kind, and in Follows the entry of that kind before it.
	Kind    Kind
	Follows uint64
	// Data is the whole record, unless it was too large and Object names it.
	// Data then has the summary, or nothing if even that was too large.
	Data   []byte
	Object string
}

// Kind is a route and a reason. As a filter, an empty part matches all.
type Kind struct {
	Route  string        `json:"route,omitempty"`
	Reason engine.Reason `json:"reason,omitempty"`
}

// Group is the parked messages of one kind.
type Group struct {
	Kind
	Count  uint64    `json:"count"`
	Oldest time.Time `json:"oldest"`
	Newest time.Time `json:"newest"`
}

// Span is a range of sequences in one stream.
type Span struct {
	After   uint64 `json:"after"`
	Through uint64 `json:"through"`
	// Created tells the stream from a later one of the same name.
	Created time.Time `json:"stream_created"`
}

// SameStream allows for a cluster, whose members each note their own time.
func (s Span) SameStream(other Span) bool { return s.Created.Sub(other.Created).Abs() <= time.Second }

// UnreadableError is about one record. Whatever meets one leaves it parked and goes on.
type UnreadableError struct{ Err error }

func (e *UnreadableError) Error() string { return e.Err.Error() }
func (e *UnreadableError) Unwrap() error { return e.Err }

// Lot is the parked messages of one deployment.
type Lot struct {
	Shelf Shelf
	Now   func() time.Time
}

// Park implements engine.Parker.
func (l *Lot) Park(ctx context.Context, u *engine.Undelivered) engine.Evidence {
	data, head, err := newRecord(u, l.Now()).encode()
	if err != nil {
		return engine.Unavailable(err)
	}
	return l.Shelf.Append(ctx, Encoded{Route: u.Route, Reason: u.Failure.Reason, Key: u.Key, Data: data, Head: head})
}

// Get returns one record, whole.
func (l *Lot) Get(ctx context.Context, id uint64) (*Record, error) {
	entry, err := l.Shelf.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return l.read(ctx, entry, Whole)
}

// Depth is how much of a record is read.
type Depth bool

// The depths.
const (
	SummaryOnly Depth = false
	Whole       Depth = true
)

func (l *Lot) read(ctx context.Context, entry Entry, depth Depth) (r *Record, err error) {
	data := entry.Data
	if entry.Object != "" && (depth == Whole || len(data) == 0) {
		if data, err = l.Shelf.Object(ctx, entry.Object); err != nil {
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
		return nil, &UnreadableError{err}
	}
	r.entry = entry
	r.entry.Data = nil
	return r, nil
}
