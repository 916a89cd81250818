package tail

import (
	"slices"
	"sync/atomic"

	"wasmrouter/engine/delivery"
)

// These bound what waits for one watch to examine it.
const (
	maxQueued      = 8192
	maxQueuedBytes = 16 << 20
)

// Tap passes one route's outcomes to its watches. It implements route.OutcomeObserver, and never waits.
type Tap struct {
	// queues is nil while nobody watches. Only the Server's goroutine replaces it.
	queues atomic.Pointer[[]*queue]
}

// WantsOutcomes reports whether anybody watches.
func (t *Tap) WantsOutcomes() bool { return t.queues.Load() != nil }

// Finished gives an outcome to each watch that has room for it.
func (t *Tap) Finished(o *delivery.Outcome) {
	size := int64(o.Message.Size())
	for _, q := range t.current() {
		q.offer(queued{o, size})
	}
}

func (t *Tap) current() []*queue {
	if queues := t.queues.Load(); queues != nil {
		return *queues
	}
	return nil
}

func (t *Tap) add(q *queue) { t.queues.Store(new(append(slices.Clone(t.current()), q))) }

func (t *Tap) remove(q *queue) {
	others := slices.DeleteFunc(slices.Clone(t.current()), func(other *queue) bool { return other == q })
	if len(others) == 0 {
		t.queues.Store(nil)
	} else {
		t.queues.Store(&others)
	}
}

// queue has the outcomes that wait for one watch.
type queue struct {
	items chan queued
	bytes atomic.Int64
	// refused counts the outcomes for which it had no room.
	refused atomic.Uint64
}

type queued struct {
	outcome *delivery.Outcome
	size    int64
}

func newQueue() *queue { return &queue{items: make(chan queued, maxQueued)} }

// offer lets the last outcome go over the bound on bytes, so that a message of any size can be seen.
func (q *queue) offer(item queued) {
	if q.bytes.Load() < maxQueuedBytes {
		select {
		case q.items <- item:
			q.bytes.Add(item.size)
			return
		default:
		}
	}
	q.refused.Add(1)
}

// take returns nil if the queue is empty.
func (q *queue) take() *delivery.Outcome {
	select {
	case item := <-q.items:
		q.bytes.Add(-item.size)
		return item.outcome
	default:
		return nil
	}
}
