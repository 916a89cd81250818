package source

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"wasmrouter/engine/store"
)

const (
	// storeTimeout bounds how long a store that does not answer can delay a route.
	storeTimeout = 3 * time.Second
	// refreshInterval is how often an unchanged checkpoint is written, in case its bucket was deleted.
	refreshInterval = time.Minute
	// unwatchedAfter is the time without a check after which a stream counts as unwatched.
	unwatchedAfter = 15 * time.Second
	// conflictTries bounds how often a check starts again because another replica wrote first.
	conflictTries = 5
)

// tracker keeps a source's checkpoint up to date. Each check compares a new
// snapshot with the checkpoint, and writes the next checkpoint by compare-and-set.
// Only the replica whose write succeeds reports what it found, so each incident
// is reported once. Without the store, each replica goes on from its own memory.
type tracker struct {
	bucket store.KV
	// id names this tracker among those of all replicas.
	id string
	// current and latest are nil until there is one.
	current atomic.Pointer[checkpoint]
	latest  atomic.Pointer[snapshot]
	sessionLink

	// lock is a mutex whose wait can be cancelled. It guards the fields below.
	lock     chan struct{}
	state    storeState
	revision uint64
	// unsaved means that current is newer than what the store has.
	unsaved bool
	savedAt time.Time
	// checked is the snapshot of the last check.
	checked *snapshot
}

// storeState is what a tracker knows of the checkpoint in the store.
type storeState uint8

const (
	neverRead storeState = iota
	// revisionStale means that the checkpoint must be read again before it is written.
	revisionStale
	revisionKnown
)

// checkKind is the occasion of a check.
type checkKind uint8

const (
	// bindCheck comes before a session starts, and does nothing that may take long.
	bindCheck checkKind = iota
	periodicCheck
	// finalCheck comes after the route has drained, and delays no report.
	finalCheck
)

func newTracker(positions Store) *tracker {
	return &tracker{
		bucket: positions.Bucket(store.ControlBucket), id: rand.Text()[:10], lock: make(chan struct{}, 1),
		sessionLink: sessionLink{requests: make(chan sessionRequest), sessionEnded: make(chan struct{}, 1)},
	}
}

func (t *tracker) locked(ctx context.Context, fn func() error) error {
	select {
	case t.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-t.lock }()
	return fn()
}

// loadCheckpoint reads the checkpoint from the store. The caller has the lock.
func (s *Source) loadCheckpoint(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	t := s.tracker
	stored, revision, err := s.readCheckpoint(ctx)
	if err != nil {
		return err
	}
	switch own := t.current.Load(); {
	case stored == nil:
		t.unsaved = own != nil
	case t.state == neverRead || !t.unsaved || !own.SeenAt.After(stored.SeenAt):
		t.current.Store(stored)
		t.unsaved = false
	}
	t.state, t.revision = revisionKnown, revision
	return nil
}

// saveCheckpoint writes next, unless the store has the same already. It returns
// store.ErrConflict if another replica has written first. The caller has the lock.
func (s *Source) saveCheckpoint(ctx context.Context, next *checkpoint, kind checkKind) error {
	t := s.tracker
	if before := t.current.Load(); before != nil && !t.unsaved && kind != finalCheck && time.Since(t.savedAt) < refreshInterval {
		same := *before
		same.SeenAt = next.SeenAt
		if reflect.DeepEqual(&same, next) {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	value, err := json.Marshal(next)
	if err != nil {
		return err
	}
	revision, err := t.bucket.Swap(ctx, s.checkpointKey(), value, t.revision)
	if err != nil {
		t.state = revisionStale
		return err
	}
	t.revision, t.savedAt, t.unsaved = revision, time.Now(), false
	return nil
}

// check brings the checkpoint up to date, and reports what has gone wrong since the previous one.
func (s *Source) check(ctx context.Context, kind checkKind) error {
	return s.tracker.locked(ctx, func() (err error) {
		for range conflictTries {
			err = s.checkOnce(ctx, kind)
			if !errors.Is(err, store.ErrConflict) {
				break
			}
		}
		return err
	})
}

func (s *Source) checkOnce(ctx context.Context, kind checkKind) error {
	t := s.tracker
	var storeErr error
	if t.state != revisionKnown {
		storeErr = s.loadCheckpoint(ctx)
	}
	c := comparison{source: s, kind: kind}
	if err := s.client.Call(ctx, c.compute); err != nil {
		return err
	}
	if kind == periodicCheck {
		c.findSkipped(ctx)
	}
	if len(c.incidents) > 0 {
		ctx = context.WithoutCancel(ctx) // if a stop cut the write short, the next start would report them again
	}
	if storeErr == nil {
		storeErr = s.saveCheckpoint(ctx, c.next, kind)
	}
	if errors.Is(storeErr, store.ErrConflict) {
		return storeErr
	}
	t.current.Store(c.next)
	t.unsaved, t.checked = storeErr != nil, c.snapshot
	t.clearSaved(c.session)
	for _, incident := range c.incidents {
		incident.Route = s.rules.Name
		s.client.Report(incident)
	}
	return nil
}
