package broker

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Growth is how much larger a delivery became after it left its source.
type Growth struct {
	// Messages counts its parts beyond the first.
	Messages int
	Bytes    int
}

// GatedSession keeps deliveries waiting while the growth of the unsettled ones fills the window. A source
// cannot do that itself, since it counts only what the broker sent.
//
// Receive offers all the waiting deliveries whenever there is room. The caller works on them in order for as long as
// Admits allows, and calls Passed for each, and then Remove with their number. The rest are offered again.
type GatedSession struct {
	Session
	drainGrace time.Duration

	// waiting have been received and not removed. With exhausted, Exhausted follows them.
	waiting   []*Delivery
	exhausted bool
	// urgent is how many of the waiting deliveries pass even if there is no room.
	urgent int

	mu sync.Mutex
	// window is from the last demand with a limit above 0.
	window    Window
	unsettled int
	// growth has the unsettled deliveries that grew, by tag, and total is the sum.
	growth    map[uint64]Growth
	total     Growth
	stoppedAt time.Time
	// wake, if set, is called when there is room.
	wake context.CancelFunc
}

// NewGatedSession returns s with the window of its demand. The deliveries that
// still wait drainGrace after a stop are left for Close to give back, so that those in flight have time to finish.
func NewGatedSession(s Session, drainGrace time.Duration) *GatedSession {
	return &GatedSession{Session: s, drainGrace: drainGrace, window: Window{Bytes: WindowBytes}, growth: map[uint64]Growth{}}
}

// Receive implements Session. It passes on the inner session's other events first, so that waiting deliveries never hide its end.
func (g *GatedSession) Receive(ctx context.Context) (SessionEvent, error) {
	for ctx.Err() == nil {
		g.leaveWaitingAfterGrace()
		if g.exhausted && len(g.waiting) == 0 {
			g.exhausted = false
			return Exhausted{}, nil
		}
		event, err := g.receiveUntilRoom(ctx)
		if err != nil && ctx.Err() == nil {
			return Received{Deliveries: g.waiting}, nil
		}
		if event != nil && !g.absorb(event) {
			return event, nil
		}
	}
	return nil, ctx.Err()
}

// receiveUntilRoom fails if ctx ends, or if the inner session has no event and a waiting delivery may pass.
func (g *GatedSession) receiveUntilRoom(ctx context.Context) (SessionEvent, error) {
	if len(g.waiting) == 0 {
		return g.Session.Receive(ctx)
	}
	untilRoom, wake := context.WithCancel(ctx)
	defer wake()
	g.mu.Lock()
	g.wake = wake
	if g.urgent > 0 || g.hasRoom() {
		wake()
	}
	g.mu.Unlock()
	return g.Session.Receive(untilRoom)
}

// absorb takes in an event of the inner session, and reports whether that is all that it needs.
func (g *GatedSession) absorb(event SessionEvent) bool {
	switch event := event.(type) {
	case Received:
		for _, d := range event.Deliveries {
			g.waiting = append(g.waiting, d)
			g.noteIfUrgent(len(g.waiting) - 1)
		}
		return true
	case Exhausted:
		g.exhausted = true
		return true
	case DeliveredAgain:
		if i := slices.IndexFunc(g.waiting, func(d *Delivery) bool { return d.Tag == event.Tag }); i >= 0 {
			g.waiting[i].DeliveriesLeft, g.waiting[i].Redelivered = event.DeliveriesLeft, true
			g.noteIfUrgent(i)
		}
	}
	return false
}

// noteIfUrgent lets a delivery that is near its limit pass, with all before it. Only the state machine can save it from that limit.
func (g *GatedSession) noteIfUrgent(i int) {
	if g.waiting[i].NearDeliveryLimit() {
		g.urgent = max(g.urgent, i+1)
	}
}

func (g *GatedSession) leaveWaitingAfterGrace() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stoppedAt.IsZero() && time.Since(g.stoppedAt) > g.drainGrace {
		g.waiting = g.waiting[:g.urgent]
	}
}

// hasRoom leaves deliveries that have not grown to the source's own window. The caller holds mu.
func (g *GatedSession) hasRoom() bool {
	return g.total.Bytes < g.window.Bytes && (g.total.Messages == 0 || g.unsettled+g.total.Messages < g.window.Messages)
}

// Admits reports whether the delivery at that place in the last Received may pass now. It is safe for concurrent use.
func (g *GatedSession) Admits(i int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return i < g.urgent || g.hasRoom()
}

// Passed counts a delivery and its growth until it is settled. It is safe for concurrent use.
func (g *GatedSession) Passed(tag uint64, growth Growth) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unsettled++
	if growth != (Growth{}) {
		g.growth[tag] = growth
		g.total.Messages += growth.Messages
		g.total.Bytes += growth.Bytes
	}
}

// Remove ends the wait of the first n deliveries. The slice of the last Received is not valid afterwards.
func (g *GatedSession) Remove(n int) {
	g.waiting, g.urgent = slices.Delete(g.waiting, 0, n), max(g.urgent-n, 0)
}

// SetDemand implements Session.
func (g *GatedSession) SetDemand(d Demand) {
	g.mu.Lock()
	if d.Stop && g.stoppedAt.IsZero() {
		g.stoppedAt = time.Now()
	}
	if d.Limit > 0 {
		g.window = Window{Messages: d.Messages(), Bytes: d.Share.Bytes}
		g.wakeIfRoom()
	}
	g.mu.Unlock()
	g.Session.SetDemand(d)
}

// Settle implements Session.
func (g *GatedSession) Settle(batch []Settlement) {
	defer g.Session.Settle(batch) // last, since a tag can come again at once
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unsettled -= len(batch)
	for _, s := range batch {
		growth := g.growth[s.Tag]
		g.total.Messages -= growth.Messages
		g.total.Bytes -= growth.Bytes
		delete(g.growth, s.Tag)
	}
	g.wakeIfRoom()
}

// wakeIfRoom ends the wait in Receive. The caller holds mu.
func (g *GatedSession) wakeIfRoom() {
	if g.wake != nil && g.hasRoom() {
		g.wake()
		g.wake = nil
	}
}
