package sandbox

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// errClosed is a cancellation, because it is not the message's fault.
var errClosed = fmt.Errorf("the guest is closed: %w", context.Canceled)

// pool lends each instance to one caller at a time. It starts another only
// when all that exist are busy.
type pool struct {
	start func(context.Context) (*instance, error)
	// Each place in the pool is in hot, in idle, in vacant or with a caller, until close takes it.
	idle   chan *instance
	vacant chan struct{}
	closed chan struct{}
	// hot spares a lone caller the channels. It is kept empty while anyone is waiting.
	hot     atomic.Pointer[instance]
	waiting atomic.Int32

	closing sync.Mutex
	taken   int
}

func newPool(size int, start func(context.Context) (*instance, error)) *pool {
	p := &pool{start: start, idle: make(chan *instance, size), vacant: make(chan struct{}, size), closed: make(chan struct{})}
	for range size {
		p.vacant <- struct{}{}
	}
	return p
}

func (p *pool) get(ctx context.Context) (*instance, error) {
	if in := p.hot.Swap(nil); in != nil {
		return in, nil
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	p.cool()
	select {
	case in := <-p.idle:
		return in, nil
	default:
	}
	select {
	case in := <-p.idle:
		return in, nil
	case <-p.vacant:
		return p.fill(ctx)
	case <-p.closed:
		return nil, errClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// fill starts an instance in a place that the caller holds, or gives the place up.
func (p *pool) fill(ctx context.Context) (*instance, error) {
	in, err := p.start(ctx)
	if err != nil {
		p.vacant <- struct{}{}
	}
	return in, err
}

func (p *pool) put(in *instance) {
	if !p.hot.CompareAndSwap(nil, in) {
		p.idle <- in
	} else if p.waiting.Load() > 0 {
		p.cool()
	}
}

// cool moves the hot instance to where those who wait can see it. A waiter
// counts itself and then cools, while put stores and then counts, so one of them does.
func (p *pool) cool() {
	if in := p.hot.Swap(nil); in != nil {
		p.idle <- in
	}
}

// discard ends an instance whose state can no longer be trusted.
func (p *pool) discard(in *instance) {
	in.close()
	p.vacant <- struct{}{}
}

// replace swaps a lent instance for a new one.
func (p *pool) replace(ctx context.Context, in *instance) (*instance, error) {
	in.close()
	return p.fill(ctx)
}

// close waits until no instance is lent, and lends none afterwards.
func (p *pool) close(ctx context.Context) error {
	p.closing.Lock()
	defer p.closing.Unlock()
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	p.cool()
	for p.taken < cap(p.idle) {
		select {
		case in := <-p.idle:
			in.close()
		case <-p.vacant:
		case <-ctx.Done():
			// An idle pool closes even if ctx has ended.
			if len(p.idle)+len(p.vacant) == 0 {
				return ctx.Err()
			}
			continue
		}
		if p.taken++; p.taken == cap(p.idle) {
			close(p.closed)
		}
	}
	return nil
}
