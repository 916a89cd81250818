package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"wasmrouter/internal/wait"
)

// enrichRetryWait is the pause after an Enricher has failed.
const enrichRetryWait = 500 * time.Millisecond

// Enricher changes the first few deliveries of a list, and returns how many it has done.
// After an error it is called again with the same deliveries.
type Enricher func(ctx context.Context, deliveries []*Delivery) (done int, err error)

// Enrich returns a session whose deliveries first pass through enrich. This is how a source
// of dead letters is made from an ordinary one. What enrich adds to the size of the messages has a byte window of its own.
func Enrich(s Session, enrich Enricher) Session {
	return &enrichedSession{Session: s, enrich: enrich, added: map[uint64]int{}}
}

type enrichedSession struct {
	Session
	enrich Enricher
	// waiting have been received and not yet enriched. With exhausted, Exhausted follows them.
	waiting   []*Delivery
	exhausted bool
	// failed means that the last call of enrich failed. enriched is the batch that follows the Recovered after that.
	failed   bool
	enriched []*Delivery

	mu sync.Mutex
	// added is how much each unsettled delivery grew, by tag, and bytes is the sum.
	added map[uint64]int
	bytes int
	// wake, if set, is called when there is room.
	wake context.CancelFunc
}

func (e *enrichedSession) Receive(ctx context.Context) (SessionEvent, error) {
	for {
		if batch := e.enriched; len(batch) > 0 {
			e.enriched = nil
			return Received{Deliveries: batch}, nil
		}
		if e.exhausted && len(e.waiting) == 0 {
			e.exhausted = false
			return Exhausted{}, nil
		}
		event, err := e.step(ctx)
		if event != nil || err != nil {
			return event, err
		}
	}
}

// step enriches what waits if there is room. Otherwise it waits for room or for the inner
// session, so that a full window does not hide the session's end. It returns an event to pass on, or nil.
func (e *enrichedSession) step(ctx context.Context) (SessionEvent, error) {
	untilRoom, wake := context.WithCancel(ctx)
	defer wake()
	if len(e.waiting) > 0 && e.hasRoom(wake) {
		return e.enrichWaiting(ctx)
	}
	event, err := e.Session.Receive(untilRoom)
	if err != nil {
		return nil, ctx.Err()
	}
	switch event := event.(type) {
	case Received:
		e.waiting = append(e.waiting, event.Deliveries...)
		return nil, nil
	case Exhausted:
		e.exhausted = true
		return nil, nil
	case DeliveredAgain:
		if i := slices.IndexFunc(e.waiting, func(d *Delivery) bool { return d.Tag == event.Tag }); i >= 0 {
			e.waiting[i].DeliveriesLeft, e.waiting[i].Redelivered = event.DeliveriesLeft, true
		}
	}
	return event, nil
}

func (e *enrichedSession) enrichWaiting(ctx context.Context) (SessionEvent, error) {
	if e.failed && !wait.Sleep(ctx, enrichRetryWait) {
		return nil, ctx.Err()
	}
	sizes := make([]int, len(e.waiting))
	for i, d := range e.waiting {
		sizes[i] = d.Message.Size()
	}
	done, err := e.enrich(ctx, e.waiting)
	if err != nil {
		e.failed = true
		return Interrupted{Err: err}, nil
	}
	// The rest is copied, or it would keep these messages in memory after they are settled.
	e.enriched, e.waiting = e.waiting[:done], slices.Clone(e.waiting[done:])
	e.countGrowth(e.enriched, sizes)
	if e.failed {
		e.failed = false
		return Recovered{}, nil
	}
	return nil, nil
}

func (e *enrichedSession) countGrowth(batch []*Delivery, sizesBefore []int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i, d := range batch {
		if growth := d.Message.Size() - sizesBefore[i]; growth > 0 {
			e.added[d.Tag] += growth
			e.bytes += growth
		}
	}
}

// hasRoom reports whether the byte window has room. If it has none, wake is called when it does.
func (e *enrichedSession) hasRoom(wake context.CancelFunc) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wake = wake
	return e.bytes < WindowBytes
}

func (e *enrichedSession) Settle(batch []Settlement) {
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
