// Package redial keeps a connection to a broker, for both adapters. Neither
// client's own recovery is used: one acks the wrong messages after it, and the
// other gives up.
//
// It may import config.
package redial

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// minInterval is the least time between two attempts.
	minInterval = 250 * time.Millisecond
	// parallelAfter is how old an attempt must be before another starts beside it. A slow
	// handshake can then finish, and one that gets no answer at all delays nothing.
	parallelAfter = 1500 * time.Millisecond
	// getTimeout is how long Get waits.
	getTimeout = 3 * time.Second
	// AttemptTimeout is how long an attempt may last.
	AttemptTimeout = 30 * time.Second
)

// ErrNoAnswer is what Get returns while an attempt has neither succeeded nor failed.
var ErrNoAnswer = errors.New("the broker does not answer")

// Conn is one connection. Once it is dead it stays dead.
type Conn interface {
	comparable
	Alive() bool
	Close()
}

// Link dials whenever a connection is wanted and there is none.
type Link[C Conn] struct {
	urls []string
	dial func(ctx context.Context, url string) (C, error)

	// ctx ends the attempts, which group owns.
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup

	mu       sync.Mutex
	current  C
	attempts int
	running  int
	started  time.Time
	err      error
	// lateErr is from the latest attempt that failed after the next had started, and lateAt is when.
	lateErr error
	lateAt  time.Time
	// attemptEnded is closed and replaced when an attempt ends.
	attemptEnded chan struct{}
}

// New returns a Link that has not dialled yet. dial must give up when its context ends.
func New[C Conn](urls []string, dial func(ctx context.Context, url string) (C, error)) *Link[C] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Link[C]{urls: urls, dial: dial, ctx: ctx, cancel: cancel, attemptEnded: make(chan struct{})}
}

// Get returns the live connection, or within a few seconds the reason why there is none.
func (l *Link[C]) Get(ctx context.Context) (C, error) {
	var none C
	began := time.Now()
	for time.Since(began) < getTimeout {
		conn, attemptEnded, err := l.poll()
		if attemptEnded == nil {
			return conn, err
		}
		select {
		case <-attemptEnded:
		case <-time.After(minInterval):
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lateAt.After(began) {
		return none, l.lateErr // a broker that is slow to refuse never fails the newest attempt
	}
	return none, ErrNoAnswer
}

// poll returns the connection, or an error, or a channel to wait on.
func (l *Link[C]) poll() (conn C, attemptEnded <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	age := time.Since(l.started)
	switch {
	case l.ctx.Err() != nil:
		return conn, nil, net.ErrClosed
	case l.current != conn && l.current.Alive():
		return l.current, nil, nil
	case l.err != nil && age < minInterval:
		return conn, nil, l.err
	case age >= parallelAfter, age >= minInterval && l.running == 0:
		first := l.attempts
		l.attempts, l.running, l.started, l.err = first+1, l.running+1, time.Now(), nil
		l.group.Go(func() { l.attempt(first) })
	}
	return conn, l.attemptEnded, nil
}

// attempt tries each URL in turn. Successive attempts begin at different ones.
func (l *Link[C]) attempt(first int) {
	ctx, cancel := context.WithTimeout(l.ctx, AttemptTimeout)
	defer cancel()
	var conn, none C
	var err error
	for i := range l.urls {
		conn, err = l.dial(ctx, l.urls[(first+i)%len(l.urls)])
		if err == nil {
			break
		}
	}

	l.mu.Lock()
	l.running--
	switch {
	case err != nil && first == l.attempts-1:
		l.err, l.started = err, time.Now()
	case err != nil && ctx.Err() == nil:
		l.lateErr, l.lateAt = err, time.Now()
	case err == nil && (l.current == none || !l.current.Alive()):
		l.current, conn, l.err = conn, l.current, nil
	}
	close(l.attemptEnded)
	l.attemptEnded = make(chan struct{})
	l.mu.Unlock()

	if conn != none {
		conn.Close() // the dead one, or this one if another attempt succeeded first
	}
}

// Close ends every attempt and closes the connection.
func (l *Link[C]) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.group.Wait()
	var none C
	if l.current != none {
		l.current.Close()
	}
}
