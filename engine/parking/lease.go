package parking

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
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
	l.until.Store(new(asked.Add(leaseTime - leaseMargin)))
}

// Operation returns the entry as this owner last wrote it.
func (l *Lease) Operation() Operation { return l.last.Load().Operation }

// Held reports whether no rival can have taken over yet.
func (l *Lease) Held() bool { return l.journal.Clock.Now().Before(*l.until.Load()) }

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
	e := *l.last.Load()
	for token := e.Token; ; {
		if e.Token != token || e.State != Started {
			l.until.Store(new(time.Time))
			return fmt.Errorf("%w: operation %s is now %s, by %s", ErrLeaseLost, e.ID, e.State, e.finisher())
		}
		e.Progress.grow(p)
		if e.State = state; state == Interrupted && e.CancelledBy != "" {
			e.State = Cancelled
		}
		asked := l.journal.Clock.Now()
		written, err := l.journal.swap(ctx, e)
		if err == nil {
			l.written(written, asked)
		}
		if !errors.Is(err, ErrConflict) {
			return err
		}
		if e, err = l.journal.read(ctx, e.ID); err != nil {
			return err
		}
	}
}

// Keep renews the lease until ctx ends, and returns early if it is lost. It
// calls cancelled if someone asks the operation to stop.
func (l *Lease) Keep(ctx context.Context, cancelled func()) error {
	for {
		if l.Operation().CancelledBy != "" {
			cancelled()
		}
		if l.journal.Clock.sleep(ctx, renewInterval) != nil {
			return nil
		}
		var err error
		if l.Held() {
			err = l.Record(ctx, Progress{})
		}
		switch {
		case errors.Is(err, ErrLeaseLost):
			return err
		case !l.Held():
			return errors.Join(fmt.Errorf("%w: it was not renewed in time", ErrLeaseLost), err)
		}
	}
}
