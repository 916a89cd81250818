package memory

import (
	"context"
	"errors"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// StoreFault is what is wrong with a Store.
type StoreFault uint8

const (
	// StoreHealthy is a store that works.
	StoreHealthy StoreFault = iota
	// StoreDown fails every call.
	StoreDown
	// StoreFull refuses new records and attempts. The other buckets still take writes, so that an operator can make room.
	StoreFull
)

var (
	errStoreDown = &broker.OutageError{Cause: broker.Unreachable, Err: errors.New("the in-memory store is down")}
	errStoreFull = &broker.OutageError{Cause: broker.Nacked, Err: errors.New("the in-memory store is full")}
)

// attemptsBucket is the name under which a Store keeps the bucket that Attempts returns.
const attemptsBucket store.BucketName = "attempts"

// Store implements store.Store. It is safe for concurrent use.
type Store struct {
	created time.Time

	mu    sync.Mutex
	fault StoreFault
	// records are in the order of their ids.
	records      []record
	lastID       uint64
	values       map[bucketKey]value
	lastRevision uint64
}

// NewStore returns an empty store.
func NewStore() *Store { return &Store{created: time.Now(), values: map[bucketKey]value{}} }

// SetFault replaces the store's fault.
func (s *Store) SetFault(f StoreFault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

// do runs fn under the lock, unless ctx has ended or the store is down.
func (s *Store) do(ctx context.Context, fn func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.fault == StoreDown:
		return errStoreDown
	default:
		return fn()
	}
}

// Prepare implements store.Store.
func (s *Store) Prepare(ctx context.Context) error { return s.do(ctx, func() error { return nil }) }

// Inspect implements store.Store.
func (s *Store) Inspect(ctx context.Context) (broker.Capabilities, error) {
	return broker.Capabilities{Summary: "in-memory store", Level: config.Stored}, s.Prepare(ctx)
}

// Bucket implements store.Store.
func (s *Store) Bucket(name store.BucketName) store.KV { return bucket{s, name} }

// Attempts implements store.Store.
func (s *Store) Attempts() store.KV { return bucket{s, attemptsBucket} }

// Full implements store.Store.
func (s *Store) Full(context.Context) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault == StoreFull {
		return "the test's limit"
	}
	return ""
}

// Maintain implements store.Store.
func (*Store) Maintain(ctx context.Context, _ func() []broker.Source) { <-ctx.Done() }

// CheckAccess implements broker.Endpoint.
func (s *Store) CheckAccess(ctx context.Context) error { return s.Prepare(ctx) }
