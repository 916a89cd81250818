package broker

import (
	"context"
	"errors"
	"sync"

	"wasmrouter/internal/mailbox"
	"wasmrouter/internal/wait"
)

// errSessionClosed is why a session has ended after Close.
var errSessionClosed = errors.New("the session was closed")

// SessionQueue is the one implementation of Session. It passes events from a
// source's goroutine to the route, and demand and settlements the other way.
// The route's window bounds both directions.
type SessionQueue struct {
	settlements *mailbox.Box[Settlement]
	commands    chan struct{}
	closing     chan context.Context
	eventReady  chan struct{}

	mu        sync.Mutex
	demand    Demand
	events    []SessionEvent
	exhausted bool

	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

// NewSessionQueue returns a session with a limit of 0. The source must call Serve.
func NewSessionQueue() *SessionQueue {
	return &SessionQueue{
		settlements: mailbox.New[Settlement](), commands: make(chan struct{}, 1), closing: make(chan context.Context, 1),
		eventReady: make(chan struct{}, 1), ended: make(chan struct{}),
	}
}

// Receive implements Session.
func (q *SessionQueue) Receive(ctx context.Context) (SessionEvent, error) {
	for {
		select {
		case <-q.ended:
			return Ended{Err: q.err}, nil // deliveries that are still queued can no longer be settled
		default:
		}
		if event := q.takeEvent(); event != nil {
			return event, nil
		}
		select {
		case <-q.eventReady:
		case <-q.ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (q *SessionQueue) takeEvent() SessionEvent {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == 0 {
		return nil
	}
	event := q.events[0]
	q.events[0] = nil
	q.events = q.events[1:]
	if batch, ok := event.(*pendingBatch); ok {
		return batch.Received
	}
	return event
}

// SetDemand implements Session.
func (q *SessionQueue) SetDemand(d Demand) {
	q.mu.Lock()
	q.demand = d
	q.mu.Unlock()
	wait.Signal(q.commands)
}

// Settle implements Session.
func (q *SessionQueue) Settle(batch []Settlement) {
	if len(batch) > 0 {
		q.settlements.Put(batch...)
		wait.Signal(q.commands)
	}
}

// Close implements Session. It waits for the source's goroutine, which must return when ctx ends.
func (q *SessionQueue) Close(ctx context.Context) {
	q.closing <- ctx
	<-q.ended
}

// Serve starts the source's goroutine. The session ends when serve returns: with
// an error, or with nil after Closing. The methods below are for the source to call.
func (q *SessionQueue) Serve(serve func() error) {
	go func() {
		defer close(q.ended)
		q.err = serve()
		if q.err == nil {
			q.err = errSessionClosed
		}
	}()
}

// Commands yields when TakeCommands has something new.
func (q *SessionQueue) Commands() <-chan struct{} { return q.commands }

// TakeCommands returns the demand, which is at least as new as the settlements.
// The slice is valid until the next call.
func (q *SessionQueue) TakeCommands() (Demand, []Settlement) {
	settlements := q.settlements.Take()
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.demand, settlements
}

// Closing yields the context of Close.
func (q *SessionQueue) Closing() <-chan context.Context { return q.closing }

// pendingBatch is a Received that grows until the route takes it, so that a busy route gets few and large batches.
type pendingBatch struct{ Received }

// Deliver passes deliveries to the route. It does not keep the slice.
func (q *SessionQueue) Deliver(deliveries ...*Delivery) {
	if len(deliveries) == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	batch, ok := q.lastEvent().(*pendingBatch)
	if !ok {
		batch = new(pendingBatch)
		q.events = append(q.events, batch)
	}
	batch.Deliveries = append(batch.Deliveries, deliveries...)
	wait.Signal(q.eventReady)
}

func (q *SessionQueue) lastEvent() SessionEvent {
	if len(q.events) == 0 {
		return nil
	}
	return q.events[len(q.events)-1]
}

// Report passes an event to the route. A source may repeat Interrupted and Exhausted as often as it likes.
func (q *SessionQueue) Report(event SessionEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch event.(type) {
	case Exhausted:
		if q.exhausted {
			return
		}
		q.exhausted = true
	case Interrupted:
		if _, repeated := q.lastEvent().(Interrupted); repeated {
			q.events = q.events[:len(q.events)-1]
		}
	}
	q.events = append(q.events, event)
	wait.Signal(q.eventReady)
}
