package sandbox

import (
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"
)

// errClosed is a cancellation, because it is not the message's fault.
var errClosed = fmt.Errorf("the guest is closed: %w", context.Canceled)

// pool lends each instance to one caller at a time. It starts another only
// when all that exist are busy.
type pool struct {
	start func(context.Context) (*instance, error)
	// A caller holds one slot from get until put or discard.
	slots *semaphore.Weighted
	idle  chan *instance
	// closed is written only while holding every slot.
	closed bool
}

func newPool(size int, start func(context.Context) (*instance, error)) *pool {
	return &pool{start: start, slots: semaphore.NewWeighted(int64(size)), idle: make(chan *instance, size)}
}

func (p *pool) get(ctx context.Context) (*instance, error) {
	if err := p.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if p.closed {
		p.slots.Release(1)
		return nil, errClosed
	}
	select {
	case in := <-p.idle:
		return in, nil
	default:
	}
	in, err := p.start(ctx)
	if err != nil {
		p.slots.Release(1)
	}
	return in, err
}

func (p *pool) put(in *instance) {
	p.idle <- in
	p.slots.Release(1)
}

// discard ends an instance whose state can no longer be trusted.
func (p *pool) discard(ctx context.Context, in *instance) {
	in.close(ctx)
	p.slots.Release(1)
}

// close waits until no instance is lent, and lends none afterwards.
func (p *pool) close(ctx context.Context) error {
	all := int64(cap(p.idle))
	// An idle pool closes even if ctx has ended.
	if !p.slots.TryAcquire(all) {
		if err := p.slots.Acquire(ctx, all); err != nil {
			return err
		}
	}
	p.closed = true
	p.slots.Release(all)
	return nil
}
