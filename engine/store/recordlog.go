package store

import (
	"context"
	"iter"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// RecordLog is the storage for parked records. It never evicts one.
type RecordLog interface {
	// Append stores a record once for its key. A confirm means that it is there now.
	Append(ctx context.Context, record Encoded) broker.Evidence
	// Get returns the entry with that id.
	Get(ctx context.Context, id uint64) (Entry, error)
	// Scan yields the entries of a kind with ids above after, oldest first, and ends at its first error.
	Scan(ctx context.Context, kind Kind, after uint64) iter.Seq2[Entry, error]
	// Object returns the whole record of an entry that has an Object. Its error
	// is an *UnreadableError if the object is gone or damaged, and not if the store is down.
	Object(ctx context.Context, name string) ([]byte, error)
	// Count counts the entries of each kind within kind, without reading them.
	Count(ctx context.Context, kind Kind) ([]Group, Span, error)
	// Remove deletes entries with their objects. One that is already gone is no error.
	Remove(ctx context.Context, entries []Entry) error
	// DeleteOrphans deletes the objects that an interrupted Remove left behind. If the log
	// has no entry, it also deletes what an interrupted Append left at least age ago.
	DeleteOrphans(ctx context.Context, age time.Duration) error
}

// Encoded is a record that is ready for RecordLog.Append.
type Encoded struct {
	Route  string
	Reason message.Reason
	Key    string
	Data   []byte
	// Head is the length of the summary at the start of Data.
	Head int
}

// Entry is a record as a RecordLog has it.
type Entry struct {
	ID uint64
	// Scan also tells the entry's Kind, in Follows the entry of that kind that it yielded
	// before, and in Remaining about how many more it has to yield.
	Kind      Kind
	Follows   uint64
	Remaining uint64
	// Data is the whole record, unless it was too large and Object names it.
	// Data then has the summary, or nothing if even that was too large.
	Data   []byte
	Object string
}

// Kind is a route and a reason. As a filter, an empty part matches all.
type Kind struct {
	Route  string         `json:"route,omitempty"`
	Reason message.Reason `json:"reason,omitempty"`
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

// UnreadableError says that one record cannot be read. The caller leaves that record parked, and goes on with the others.
type UnreadableError struct{ Err error }

func (e *UnreadableError) Error() string { return e.Err.Error() }

func (e *UnreadableError) Unwrap() error { return e.Err }
