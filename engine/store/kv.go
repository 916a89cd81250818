package store

import (
	"context"
	"errors"
)

// ErrNotFound is for a record or entry that the store does not have.
var ErrNotFound = errors.New("not found")

// ErrConflict says that a compare-and-set failed, because another writer was first.
var ErrConflict = errors.New("the entry has changed")

// KV is a key-value bucket.
type KV interface {
	// Put writes whatever the revision is. It is for a key that has one writer at a time.
	// If the bucket of attempts refuses a write, as when the store is full, the error is a *broker.OutageError with the cause Nacked.
	Put(ctx context.Context, key string, value []byte) error
	// Get returns ErrNotFound for a key with no value, with the revision to write over.
	Get(ctx context.Context, key string) (value []byte, revision uint64, err error)
	// Swap writes only over that revision, where 0 is no value, and else returns ErrConflict.
	// After any other error the write may have happened. Revisions differ, but need not rise.
	Swap(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)
	// Delete deletes a key's value if it still has that revision. One that is already gone
	// or replaced is no error. Only the bucket of attempts allows it.
	Delete(ctx context.Context, key string, revision uint64) error
	// Keys lists the keys that are the prefix and one more word.
	Keys(ctx context.Context, prefix string) ([]string, error)
}
