// Package handoff is the side of a session that faces the engine, for both adapters.
package handoff

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"wasmrouter/engine"
	"wasmrouter/engine/mailbox"
)

// Desk implements engine.Session by passing everything to and from one
// goroutine, which alone talks to the broker.
type Desk struct {
	limit       atomic.Int64
	settlements *mailbox.Box[engine.Settlement]
	orders      chan struct{}
	closing     chan context.Context

	deliveries *mailbox.Box[*engine.Delivery]
	news       chan struct{}
	mu         sync.Mutex
	// trouble is the latest Interrupt, if it is untold.
	trouble       error
	troubleUntold bool
	exhausted     bool
	exhaustedTold bool

	ended chan struct{}
	err   error
}

// NewDesk returns a Desk whose limit is 0.
func NewDesk() *Desk {
	return &Desk{
		settlements: mailbox.New[engine.Settlement](), deliveries: mailbox.New[*engine.Delivery](),
		orders: make(chan struct{}, 1), news: make(chan struct{}, 1),
		closing: make(chan context.Context, 1), ended: make(chan struct{}),
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Receive implements engine.Session.
func (d *Desk) Receive(ctx context.Context) ([]*engine.Delivery, error) {
	for {
		select {
		case <-d.ended:
			return nil, d.err // the deliveries not yet taken are void
		default:
		}
		if batch, ok, err := d.next(); ok {
			return batch, err
		}
		select {
		case <-d.deliveries.Ready():
		case <-d.news:
		case <-d.ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (d *Desk) next() (batch []*engine.Delivery, ok bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if batch = d.deliveries.Take(); len(batch) > 0 {
		d.troubleUntold = d.trouble != nil // deliveries read as the end of an interruption
		return batch, true, nil
	}
	switch {
	case d.troubleUntold && d.trouble != nil:
		err = &engine.Interruption{Err: d.trouble}
	case d.troubleUntold:
	case d.exhausted && !d.exhaustedTold:
		d.exhaustedTold = true
		return nil, true, io.EOF
	default:
		return nil, false, nil
	}
	d.troubleUntold = false
	return nil, true, err
}

// Limit implements engine.Session.
func (d *Desk) Limit(n int) {
	d.limit.Store(int64(n))
	signal(d.orders)
}

// Settle implements engine.Session.
func (d *Desk) Settle(batch []engine.Settlement) {
	if len(batch) > 0 {
		d.settlements.Put(batch...)
		signal(d.orders)
	}
}

// Close implements engine.Session. It waits for the goroutine, which must heed ctx.
func (d *Desk) Close(ctx context.Context) {
	d.closing <- ctx
	<-d.ended
}

// Serve starts the goroutine. The session ends when serve returns: with an
// error, or with nil after Closing. The methods below are for serve to call.
func (d *Desk) Serve(serve func() error) {
	go func() {
		defer close(d.ended)
		if d.err = serve(); d.err == nil {
			d.err = io.ErrClosedPipe
		}
	}()
}

// Orders yields when TakeOrders has something new.
func (d *Desk) Orders() <-chan struct{} { return d.orders }

// TakeOrders returns the limit, which is at least as new as the settlements.
func (d *Desk) TakeOrders() (limit int, settlements []engine.Settlement) {
	settlements = d.settlements.Take()
	return int(d.limit.Load()), settlements
}

// Closing yields the context of Close.
func (d *Desk) Closing() <-chan context.Context { return d.closing }

// Hand passes deliveries to the engine.
func (d *Desk) Hand(deliveries ...*engine.Delivery) { d.deliveries.Put(deliveries...) }

// Interrupt says that the broker is out of reach, or with nil that it is back.
func (d *Desk) Interrupt(err error) {
	d.mu.Lock()
	d.trouble, d.troubleUntold = err, true
	d.mu.Unlock()
	signal(d.news)
}

// Exhausted says that nothing more will be handed over.
func (d *Desk) Exhausted() {
	d.mu.Lock()
	d.exhausted = true
	d.mu.Unlock()
	signal(d.news)
}
