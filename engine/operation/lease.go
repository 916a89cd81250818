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
	// renewInterval is short, so that another process soon sees that the owner is alive.
	renewInterval = time.Second
	// leaseMargin is how much earlier a lease expires for its owner than for any other process.
	leaseMargin = 2 * time.Second
)

// ErrLeaseLost says that the operation has been taken from this owner, or may have been.
var ErrLeaseLost = errors.New("the lease is lost")

// Lease is the right to run an operation and write its entry.
type Lease struct {
	journal *Journal
	// writing is locked for the whole of a write, and last is the entry that the latest one stored.
	writing sync.Mutex
	last    atomic.Pointer[entry]
	// expiry counts from the start of the last write that succeeded.
	expiry atomic.Pointer[time.Time]
}

func (l *Lease) noteWrite(e entry, sentAt time.Time) {
	l.last.Store(&e)
	if e.State == Started {
		l.expiry.Store(new(sentAt.Add(LeaseTime - leaseMargin)))
	} else {
		l.expiry.Store(new(time.Time))
	}
}

func (l *Lease) lose(cause error) error {
	l.expiry.Store(new(time.Time))
	return fmt.Errorf("%w: %w", ErrLeaseLost, cause)
}

// Operation returns the entry as this owner last wrote it.
func (l *Lease) Operation() Operation { return l.last.Load().Operation }

// Valid reports whether it is too early for another process to have taken the lease.
func (l *Lease) Valid() bool {
	now, expiry := l.journal.Clock.Now(), *l.expiry.Load()
	// The monotonic clock stands still while a machine is suspended, so the wall clock must agree.
	return now.Before(expiry) && now.Round(0).Before(expiry.Round(0))
}

// Record renews the lease and raises the progress. A lower count lowers nothing.
func (l *Lease) Record(ctx context.Context, p Progress) error {
	return l.write(ctx, Started, func(op *Operation) { op.Progress.raise(p) })
}

// recordIDs adds to the operation's IDs. It writes nothing if they have no room for more.
func (l *Lease) recordIDs(ctx context.Context, ids []uint64) error {
	if len(ids) == 0 || l.Operation().IDs.Incomplete {
		return nil
	}
	return l.write(ctx, Started, func(op *Operation) { op.IDs = op.IDs.with(ids) })
}

// End gives up the lease. An operation that was asked to stop ends as Cancelled, unless it is Completed.
func (l *Lease) End(ctx context.Context, state State, p Progress) error {
	return l.write(ctx, state, func(op *Operation) { op.Progress.raise(p) })
}

// write succeeds only over an entry that still has this owner's token. It may call change more than once.
func (l *Lease) write(ctx context.Context, state State, change func(*Operation)) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	own := l.last.Load()
	for e := *own; ; {
		if !e.sameLease(&own.Operation) || e.State != Started {
			return l.lose(fmt.Errorf("operation %s is now %s, by %s", e.ID, e.State, e.endedBy()))
		}
		change(&e.Operation)
		e.State = state
		if state == Interrupted {
			e.State = e.stoppedState()
		}
		sentAt := l.journal.Clock.Now()
		written, err := l.journal.swap(ctx, e)
		if err == nil {
			l.noteWrite(written, sentAt)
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
