package engine

import (
	"context"
	"sync"
)

// Examined returns a session whose deliveries first pass through examine, a few
// at a time. That fails only when ctx ends, or with an error that is worth another
// try. It may make them larger, so the byte window is kept for what it returns.
func Examined(s Session, examine func(ctx context.Context, deliveries []*Delivery) (done int, err error)) Session {
	return &examined{Session: s, examine: examine, sizes: map[uint64]int{}, room: make(chan struct{}, 1)}
}

type examined struct {
	Session
	examine func(ctx context.Context, deliveries []*Delivery) (int, error)
	// waiting have been received, and not yet examined.
	waiting []*Delivery
	failed  bool

	mu sync.Mutex
	// sizes are those of the unsettled deliveries by tag, and bytes is their sum.
	sizes map[uint64]int
	bytes int
	room  chan struct{}
}

func (e *examined) Receive(ctx context.Context) ([]*Delivery, error) {
	if e.failed && !pause(ctx, reopenWait) {
		return nil, ctx.Err()
	}
	if len(e.waiting) == 0 {
		var err error
		if e.waiting, err = e.Session.Receive(ctx); len(e.waiting) == 0 {
			return nil, err
		}
	}
	for e.full() {
		select {
		case <-e.room:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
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
	for _, d := range batch {
		if !d.Repeat {
			e.sizes[d.Tag] = d.Message.Size()
			e.bytes += e.sizes[d.Tag]
		}
	}
	return batch, nil
}

func (e *examined) full() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.bytes >= WindowBytes
}

func (e *examined) Settle(batch []Settlement) {
	e.Session.Settle(batch)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range batch {
		e.bytes -= e.sizes[s.Tag]
		delete(e.sizes, s.Tag)
	}
	select {
	case e.room <- struct{}{}:
	default:
	}
}
