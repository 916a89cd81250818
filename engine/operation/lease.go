package operation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"wasmrouter/engine/store"
)

const (
	// renewInterval is short, so that a rival soon sees that the owner lives.
	renewInterval = time.Second
	// leaseMargin is how much earlier than any rival an owner takes its lease to have run out.
	leaseMargin = 2 * time.Second
)

// ErrLeaseLost says that the operation has been taken from this owner, or may have been.
var ErrLeaseLost = errors.New("the lease is lost")

// Lease is the right to run an operation and write its entry.
type Lease struct {
	journal *Journal
	// writing is held for the whole of a write.
	writing sync.Mutex
	last    atomic.Pointer[entry]
	// until is when the lease runs out. It counts from before the last write that succeeded.
	until atomic.Pointer[time.Time]
}

func newLease(j *Journal, e entry, asked time.Time) *Lease {
	l := &Lease{journal: j}
	l.written(e, asked)
	return l
}

func (l *Lease) written(e entry, asked time.Time) {
	l.last.Store(&e)
	if e.State == Started {
		l.until.Store(new(asked.Add(leaseTime - leaseMargin)))
	} else {
		l.until.Store(new(time.Time))
	}
}

func (l *Lease) lose(why error) error {
	l.until.Store(new(time.Time))
	return fmt.Errorf("%w: %w", ErrLeaseLost, why)
}

// Operation returns the entry as this owner last wrote it.
func (l *Lease) Operation() Operation { return l.last.Load().Operation }

// Valid reports whether no rival can have taken over yet.
func (l *Lease) Valid() bool {
	now, until := l.journal.Clock.Now(), *l.until.Load()
	// The monotonic clock stands still while a machine is suspended, so the wall clock must agree.
	return now.Before(until) && now.Round(0).Before(until.Round(0))
}

// Record renews the lease and raises the progress. A lower count lowers nothing.
func (l *Lease) Record(ctx context.Context, p Progress) error { return l.write(ctx, Started, p) }

// End gives up the lease. An operation that was asked to stop ends as Cancelled, unless it is Completed.
func (l *Lease) End(ctx context.Context, state State, p Progress) error {
	return l.write(ctx, state, p)
}

// write succeeds only over an entry that still has this owner's token.
func (l *Lease) write(ctx context.Context, state State, p Progress) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	own := l.last.Load()
	for e := *own; ; {
		if !e.sameLease(&own.Operation) || e.State != Started {
			return l.lose(fmt.Errorf("operation %s is now %s, by %s", e.ID, e.State, e.finisher()))
		}
		e.Progress.grow(p)
		if e.State = state; state == Interrupted {
			e.State = e.stopped()
		}
		asked := l.journal.Clock.Now()
		written, err := l.journal.swap(ctx, e)
		if err == nil {
			l.written(written, asked)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		e, err = l.journal.read(ctx, own.ID)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return l.lose(fmt.Errorf("operation %s has been deleted from the journal", own.ID))
		case store.IsNewer(err):
			return l.lose(err)
		case err != nil:
			return err
		}
	}
}

// KeepAlive renews the lease until ctx ends, and returns early if it is lost. It
// calls cancelled if someone asks the operation to stop.
func (l *Lease) KeepAlive(ctx context.Context, cancelled func()) error {
	for {
		if l.Operation().CancelledBy != "" {
			cancelled()
		}
		if l.journal.Clock.sleep(ctx, renewInterval) != nil {
			return nil
		}
		var err error
		if l.Valid() {
			err = l.Record(ctx, Progress{})
		}
		switch {
		case errors.Is(err, ErrLeaseLost):
			return err
		case !l.Valid():
			return errors.Join(fmt.Errorf("%w: it was not renewed in time", ErrLeaseLost), err)
		}
	}
}
