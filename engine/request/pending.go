package request

import (
	"container/heap"
	"context"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// window bounds messages in number and in bytes. One message may be larger than broker.WindowBytes, and is then the only one.
type window struct {
	limit, count, bytes int
	// answerBytes are those of the answers that have goroutines of their own.
	answerBytes int
}

func (w *window) hasRoom(size int) bool { return w.count < w.limit && fits(w.bytes, size) }

func fits(used, size int) bool { return used == 0 || used+size <= broker.WindowBytes }

// sizeOf counts what a message keeps in memory, roughly.
func sizeOf(m *message.Message) int {
	const overhead = 128
	size := overhead + len(m.Subject) + len(m.Body)
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value.String())
	}
	return size
}

// pendingCalls are the calls that a server has been asked. Whoever takes one out ends it.
type pendingCalls struct {
	byID       map[uint64]*call
	byDeadline deadlineHeap
	lastID     uint64
	// timer is the only one for all calls. It is set for wakeAt, and is left alone when a call is answered, so most calls never touch it.
	timer  *time.Timer
	wakeAt time.Time
}

func newPendingCalls() pendingCalls {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return pendingCalls{byID: map[uint64]*call{}, timer: timer}
}

func (p *pendingCalls) add(c *call) {
	p.lastID++
	c.id = p.lastID
	p.byID[c.id] = c
	heap.Push(&p.byDeadline, c)
	p.wakeBy(c.deadline)
}

func (p *pendingCalls) wakeBy(at time.Time) {
	if p.wakeAt.IsZero() || at.Before(p.wakeAt) {
		p.wakeAt = at
		p.timer.Reset(time.Until(at))
	}
}

func (p *pendingCalls) remove(c *call) {
	delete(p.byID, c.id)
	heap.Remove(&p.byDeadline, c.heapIndex)
}

// takeWhere removes and returns the calls that match.
func (p *pendingCalls) takeWhere(matches func(*call) bool) (taken []*call) {
	for _, c := range p.byID {
		if matches(c) {
			p.remove(c)
			taken = append(taken, c)
		}
	}
	return taken
}

// takeExpired is called when the timer has fired, and sets it again.
func (p *pendingCalls) takeExpired(now time.Time) (expired []*call) {
	p.wakeAt = time.Time{}
	for len(p.byDeadline) > 0 {
		first := p.byDeadline[0]
		if first.deadline.After(now) {
			p.wakeBy(first.deadline)
			break
		}
		p.remove(first)
		expired = append(expired, first)
	}
	return expired
}

// expireCalls fails each call at its deadline, until ctx ends.
func (r *run) expireCalls(ctx context.Context) {
	defer r.pending.timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.pending.timer.C:
		}
		r.mu.Lock()
		expired := r.pending.takeExpired(time.Now())
		r.mu.Unlock()
		for _, c := range expired {
			r.fail(c, failure{outcome: broker.NoAnswerInTime})
		}
	}
}

// deadlineHeap implements heap.Interface.
type deadlineHeap []*call

func (h *deadlineHeap) Len() int           { return len(*h) }
func (h *deadlineHeap) Less(i, j int) bool { return (*h)[i].deadline.Before((*h)[j].deadline) }

func (h *deadlineHeap) Swap(i, j int) {
	calls := *h
	calls[i], calls[j] = calls[j], calls[i]
	calls[i].heapIndex, calls[j].heapIndex = i, j
}

func (h *deadlineHeap) Push(item any) {
	c := item.(*call)
	c.heapIndex, *h = len(*h), append(*h, c)
}

func (h *deadlineHeap) Pop() any {
	calls, last := *h, len(*h)-1
	c := calls[last]
	calls[last], *h = nil, calls[:last]
	return c
}
