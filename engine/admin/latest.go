package admin

import (
	"context"
	"sync"
	"time"

	"wasmrouter/internal/wait"
)

// latest keeps the last reading of a value that can be slow to read, and has at most one read going on.
type latest[T any] struct {
	read func(context.Context) (T, error)
	// timeout bounds a read, and lifetime how long a reading stands in for a newer one.
	timeout, lifetime time.Duration

	mu sync.Mutex
	// last and next are nil if there is none. next is the read that is going on.
	last, next *reading[T]
}

// reading is the result of one read. Its other fields may be read once done is closed.
type reading[T any] struct {
	done  chan struct{}
	value T
	err   error
	at    time.Time
}

// refresh starts a read on one of the service's goroutines, unless one is going on or the last is younger than reuse.
// It returns the newest reading, which may not be done, and the last that is done and within its lifetime, or nil.
func (l *latest[T]) refresh(s *Service, reuse time.Duration) (newest, usable *reading[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last != nil && time.Since(l.last.at) < l.lifetime {
		usable = l.last
	}
	if usable != nil && time.Since(usable.at) < reuse {
		return usable, usable
	}
	if l.next == nil {
		r := &reading[T]{done: make(chan struct{})}
		l.next = r
		s.goroutines.Go(func() { l.complete(s.ctx, r) })
	}
	return l.next, usable
}

func (l *latest[T]) complete(ctx context.Context, r *reading[T]) {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	r.value, r.err = l.read(ctx)
	r.at = time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next == r {
		l.last, l.next = r, nil
	}
	close(r.done)
}

// forget is for when the value is known to have changed. No earlier read counts any more.
func (l *latest[T]) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last, l.next = nil, nil
}

// orElse returns r if it is done by the deadline, and otherwise fallback. If that is nil it goes on waiting for r.
func (r *reading[T]) orElse(ctx context.Context, deadline time.Time, fallback *reading[T]) *reading[T] {
	var late <-chan time.Time
	if fallback != nil {
		late = time.After(time.Until(deadline))
	}
	select {
	case <-r.done:
	case <-late:
	case <-ctx.Done():
		return &reading[T]{err: ctx.Err()}
	}
	if wait.IsClosed(r.done) {
		return r
	}
	return fallback
}
