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
	// Each slot of the pool is in recent, in idle, in vacant (it has no instance yet) or with a caller, until close takes it.
	idle   chan *instance
	vacant chan struct{}
	closed chan struct{}
	// recent lets a single caller use one instance again and again, without a channel operation.
	// It is kept empty while anyone is waiting.
	recent  atomic.Pointer[instance]
	waiting atomic.Int32

	closing sync.Mutex
	// taken counts the slots that close has collected.
	taken int
}

func newPool(size int, start func(context.Context) (*instance, error)) *pool {
	p := &pool{start: start, idle: make(chan *instance, size), vacant: make(chan struct{}, size), closed: make(chan struct{})}
	for range size {
		p.vacant <- struct{}{}
	}
	return p
}

func (p *pool) get(ctx context.Context) (*instance, error) {
	if in := p.recent.Swap(nil); in != nil {
		return in, nil
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	p.shareRecent()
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

// fill starts an instance in a slot that the caller holds, or gives the slot up.
func (p *pool) fill(ctx context.Context) (*instance, error) {
	in, err := p.start(ctx)
	if err != nil {
		p.vacant <- struct{}{}
	}
	return in, err
}

func (p *pool) put(in *instance) {
	if !p.recent.CompareAndSwap(nil, in) {
		p.idle <- in
	} else if p.waiting.Load() > 0 {
		p.shareRecent()
	}
}

// shareRecent moves the recent instance to idle, where waiting callers see it. A caller
// increments waiting and then calls this, and put stores the instance and then reads
// waiting, so at least one of the two moves it.
func (p *pool) shareRecent() {
	if in := p.recent.Swap(nil); in != nil {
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
	p.shareRecent()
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
		p.taken++
		if p.taken == cap(p.idle) {
			close(p.closed)
		}
	}
	return nil
}
