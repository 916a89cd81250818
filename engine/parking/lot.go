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
	// Scan yields the entries in a range, oldest first, and ends at its first error.
	Scan(ctx context.Context, r Range) iter.Seq2[Entry, error]
	// Object returns the whole record of an entry that has an Object.
	Object(ctx context.Context, name string) ([]byte, error)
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
	// Data is the whole record, unless it was too large and Object names it.
	// Data then has the summary, or nothing if even that was too large.
	Data   []byte
	Object string
}

// Range narrows a scan. Its zero value is everything.
type Range struct {
	Route  string
	Reason engine.Reason
}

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
	return l.open(ctx, entry)
}

func (l *Lot) open(ctx context.Context, entry Entry) (*Record, error) {
	if entry.Object == "" {
		return decodeRecord(entry.ID, entry.Data)
	}
	data, err := l.Shelf.Object(ctx, entry.Object)
	if err != nil {
		return nil, err
	}
	return decodeRecord(entry.ID, data)
}

func (l *Lot) summary(ctx context.Context, entry Entry) (Summary, error) {
	if len(entry.Data) > 0 {
		summary, _, err := decodeSummary(entry.ID, entry.Data)
		return summary, err
	}
	record, err := l.open(ctx, entry)
	if err != nil {
		return Summary{}, err
	}
	return record.Summary, nil
}

// List yields summaries, oldest first. It goes on after a record that cannot be read.
func (l *Lot) List(ctx context.Context, r Range) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		for entry, err := range l.Shelf.Scan(ctx, r) {
			var summary Summary
			if err == nil {
				summary, err = l.summary(ctx, entry)
			}
			if !yield(summary, err) {
				return
			}
		}
	}
}
