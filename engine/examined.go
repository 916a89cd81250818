package engine

import (
	"context"
	"errors"
	"io"
	"sync"
)

// Examined returns a session whose deliveries first pass through examine, which
// may take only the first few. It fails only when ctx ends, or with an error that
// is worth another try. What it adds to their size has a byte window of its own.
func Examined(s Session, examine func(ctx context.Context, deliveries []*Delivery) (done int, err error)) Session {
	return &examined{Session: s, examine: examine, added: map[uint64]int{}}
}

type examined struct {
	Session
	examine func(ctx context.Context, deliveries []*Delivery) (int, error)
	// waiting have been received, and not yet examined. With exhausted, io.EOF follows them.
	waiting   []*Delivery
	exhausted bool
	failed    bool

	mu sync.Mutex
	// added is how much each unsettled delivery grew, by tag, and bytes is the sum.
	added map[uint64]int
	bytes int
	// wake, if set, is called when there is room.
	wake context.CancelFunc
}

func (e *examined) Receive(ctx context.Context) ([]*Delivery, error) {
	switch {
	case e.failed && !Sleep(ctx, reopenWait):
		return nil, ctx.Err()
	case e.exhausted && len(e.waiting) == 0:
		e.exhausted = false
		return nil, io.EOF
	}
	if err := e.listen(ctx); err != nil || !e.ready(nil) {
		return nil, err
	}
	sizes := make([]int, len(e.waiting))
	for i, d := range e.waiting {
		sizes[i] = d.size()
	}
	done, err := e.examine(ctx, e.waiting)
	if e.failed = err != nil; e.failed {
		return nil, &Interruption{Err: err}
	}
	// The rest is copied, or it would keep these messages in memory after their end.
	batch := e.waiting[:done]
	e.waiting = append([]*Delivery(nil), e.waiting[done:]...)
	e.mu.Lock()
	defer e.mu.Unlock()
	for i, d := range batch {
		if growth := d.size() - sizes[i]; growth > 0 {
			e.added[d.Tag] += growth
			e.bytes += growth
		}
	}
	return batch, nil
}

func (d *Delivery) size() int {
	if d.Repeat {
		return 0
	}
	return d.Message.Size()
}

// listen waits for news from the session or for room, unless a delivery can be
// examined now. So a full window does not hide the session's end.
func (e *examined) listen(ctx context.Context) error {
	listening, wake := context.WithCancel(ctx)
	defer wake()
	if e.ready(wake) {
		return nil
	}
	batch, err := e.Session.Receive(listening)
	e.waiting = append(e.waiting, batch...)
	switch {
	case err == io.EOF: //nolint:errorlint // a connection's EOF, wrapped, is a lost session
		e.exhausted = true
	case ctx.Err() != nil || !errors.Is(err, listening.Err()):
		return err
	}
	return nil
}

// ready reports whether a delivery waits and has room. If only room is lacking, wake is called when it comes.
func (e *examined) ready(wake context.CancelFunc) bool {
	if len(e.waiting) == 0 {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wake = wake
	return e.bytes < WindowBytes
}

func (e *examined) Settle(batch []Settlement) {
	defer e.Session.Settle(batch) // last, since a tag can come again at once
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range batch {
		e.bytes -= e.added[s.Tag]
		delete(e.added, s.Tag)
	}
	if e.wake != nil && e.bytes < WindowBytes {
		e.wake()
	}
}
