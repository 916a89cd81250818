package store

import (
	"context"
	"errors"

	"wasmrouter/engine/broker"
)

// ErrNotFound is for a record or entry that the store does not have.
var ErrNotFound = errors.New("not found")

// UnreadableError is about one record. Whatever meets one leaves it parked and goes on.
type UnreadableError struct{ Err error }

func (e *UnreadableError) Error() string { return e.Err.Error() }

func (e *UnreadableError) Unwrap() error { return e.Err }

// ErrConflict is a compare-and-set that lost.
var ErrConflict = errors.New("the entry has changed")

// KV is a key-value bucket.
type KV interface {
	// Put writes whatever the revision is. It is for a key that has one writer.
	Put(ctx context.Context, key string, value []byte) error
	// Get returns ErrNotFound for a key with no value, with the revision to write over.
	Get(ctx context.Context, key string) (value []byte, revision uint64, err error)
	// Swap writes only over that revision, where 0 is no value, and else returns ErrConflict.
	// After any other error the write may have happened. Revisions differ, but need not rise.
	Swap(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)
	// Keys lists the keys that are the prefix and one more word.
	Keys(ctx context.Context, prefix string) ([]string, error)
}

// Notes is the storage for the ledger: the latest value of each key, for a long time.
type Notes interface {
	Write(ctx context.Context, key string, value []byte) broker.Evidence
	// Read returns ErrNotFound for a key with no value.
	Read(ctx context.Context, key string) (value []byte, revision uint64, err error)
	// Erase deletes the value that has that revision. One that is already gone or replaced is no error.
	Erase(ctx context.Context, revision uint64) error
}
