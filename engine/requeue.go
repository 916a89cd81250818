package engine

import (
	"slices"
	"time"
)

// A quorum queue deletes a message that has come back too often, and every crash
// sends back what the router holds. So a message that has to wait, and is at risk,
// is copied to the tail of its queue through a retry queue. The copy's count starts at zero.

// RequeueDelay is how long such a copy waits in its retry queue.
func (r *Rules) RequeueDelay() time.Duration { return min(slices.Min(r.Delays), time.Second) }

// canRequeue reports whether f's source takes copies.
func (m *machine) canRequeue(f *flight) bool {
	undecoded := f.Failure != nil && f.Failure.Reason == InternalError // its copy would pass for a healthy message
	return m.hasDelayer && f.Limited && !f.requeueRefused && !undecoded
}

// mustRequeue reports whether g waits for a destination that is down, and should wait in its queue.
func (m *machine) mustRequeue(g *leg) bool {
	l, f := g.lane, g.flight
	switch {
	case l.width > 0 || m.void(f) || !f.Redelivered || !m.canRequeue(f):
		return false
	case l.duty == parking:
		return len(f.withdrawn) == 0 && f.open == 0 // else a drain has parked it in the middle of other work
	default:
		// Under a known limit there is time to wait, and then to park. A copy at the tail would also break an ordered route's order.
		return l.duty == publishing && f.LimitUnknown && !m.rules.Ordered && l.hold.Cause != Suspect
	}
}

// withdraw takes a leg out of its lane for good, so that its message can be requeued.
func (m *machine) withdraw(g *leg) {
	f := g.flight
	f.withdrawn = append(f.withdrawn, g)
	if g.lane.duty == parking {
		f.parking = false
		m.requeue(f)
		return
	}
	m.conclude(f)
}

func (m *machine) requeue(f *flight) {
	m.enqueue(f.newErrand(m.requeues))
}

// requeueRefused sends a message that cannot be copied back to waiting.
func (m *machine) requeueRefused(f *flight) {
	legs := f.withdrawn
	f.withdrawn, f.requeueRefused = nil, true
	if legs[0].lane.duty == parking {
		m.park(f)
		return
	}
	f.open += len(legs)
	for _, g := range legs {
		m.enqueue(g)
	}
}

// requeueProgress is what the copy carries. It has the attempts that the message came with, as it will be tried again.
func (f *flight) requeueProgress() Progress {
	return Progress{Attempts: f.attemptsAtSource, Confirmed: f.progress().Confirmed}
}
