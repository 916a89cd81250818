package delivery

import (
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// A source with a delivery limit gives up on a message that has come back too often, and every
// crash sends back the unsettled messages. This file keeps a waiting message from running out of deliveries.
// Where the source has retry queues, the message is requeued: a copy goes to the tail of its
// queue, with a delivery count of zero. Otherwise it is parked on the delivery before the last.

func (m *Machine) watchDeliveryLimit(v *delivery) {
	s := &m.source
	s.limited[v.Tag] = v
	s.noteDeliveryUsed()
	if v.IsFinal() && !m.rules.NativeDeadLetter && !slices.Contains(s.final, v) {
		s.final = append(s.final, v)
	}
}

func (m *Machine) onDeliveredAgain(tag uint64, left int) {
	v, ok := m.source.limited[tag]
	if !ok {
		return
	}
	v.Delivery = new(*v.Delivery) // tasks may be reading the old one
	v.DeliveriesLeft, v.Redelivered = left, true
	m.watchDeliveryLimit(v)
}

// canRequeue reports whether a copy of v can go to the tail of its source queue.
// That takes it out of an ordered route's order, so there it is done only if a crash may lose the message.
func (m *Machine) canRequeue(v *delivery) bool {
	undecoded := v.Failure != nil && v.Failure.Reason == message.InternalError // its copy would pass for a healthy message
	keepsPlace := m.rules.Ordered && !v.NearDeliveryLimit() && !v.LimitUnknown
	return m.options.HasRetryQueues && !keepsPlace && v.Limited && !v.requeueRefused && !undecoded
}

// mustRequeue reports whether s would wait for a destination that is down, and should wait in its source queue.
func (m *Machine) mustRequeue(s *send) bool {
	to, v := s.destination, s.delivery
	switch {
	case !to.isDown() || m.isStale(v) || !v.Redelivered || !m.canRequeue(v):
		return false
	case to.kind == toStore:
		return len(v.withdrawn) == 0 && v.unfinished == 0 // otherwise a drain has parked it in the middle of other work
	default:
		// Under a known limit there is time to wait, and then to park. An ordered route requeues only what it has given up on.
		return to.kind == toOutput && v.LimitUnknown && !m.rules.Ordered && to.hold.Cause != broker.ChannelClosed
	}
}

// mustParkNow reports whether s cannot wait for its destination: were the router to die, too few deliveries would be left to park the message.
func (m *Machine) mustParkNow(s *send) bool {
	to, v := s.destination, s.delivery
	switch {
	case !to.isDown() || m.isStale(v) || !v.NearDeliveryLimit() || to.hold.Cause == broker.ChannelClosed:
		return false
	case to.kind == toQueueTail:
		return !m.store.isDown()
	default:
		return to.kind != toStore
	}
}

// stopFetchingIfStuck stops the route when v is near its limit and can be neither parked nor requeued.
func (m *Machine) stopFetchingIfStuck(v *delivery) {
	if m.store.isDown() && v.NearDeliveryLimit() && !m.canRequeue(v) {
		m.store.stopsFetching = true
	}
}

// withdraw takes a send from its destination, so that its message can be requeued.
func (m *Machine) withdraw(s *send) {
	v := s.delivery
	v.withdrawn = append(v.withdrawn, s)
	if s.destination.kind == toStore {
		v.phase, v.deferred = routing, false
		m.enqueue(v.newTask(m.requeues))
		return
	}
	m.finishOne(v)
}

// onRequeueRefused sends a message that cannot be copied back to where it was waiting.
func (m *Machine) onRequeueRefused(v *delivery) {
	withdrawn := v.withdrawn
	v.withdrawn, v.deferred, v.requeueRefused = nil, false, true
	if slices.ContainsFunc(withdrawn, func(s *send) bool { return s.destination.kind == toStore }) {
		m.park(v)
		return
	}
	v.unfinished += len(withdrawn)
	for _, s := range withdrawn {
		m.enqueue(s)
	}
}

// requeueProgress is what the copy carries. It has the attempts that the message came with, as it will be tried again.
func (v *delivery) requeueProgress() broker.Progress {
	p := v.progress()
	p.Attempts = v.Progress.Attempts
	return p
}

// parkFinal parks the messages that would be lost by going back to their source.
func (m *Machine) parkFinal(why string) {
	for _, v := range m.source.final {
		if v.phase == routing {
			v.failure = message.NewFailure(message.DeliveryLimit, why+" during the last delivery that its source allows; an output may have it too")
			m.park(v)
		}
	}
}

// parkFinalBeforeDrainEnds calls parkFinal halfway through a drain. It returns when the drain next needs a Step, or the zero time.
func (m *Machine) parkFinalBeforeDrainEnds() time.Time {
	s := &m.source
	s.final = slices.DeleteFunc(s.final, func(v *delivery) bool { return v.phase == settled || v.phase == parkedAfterSession })
	if !s.isDraining() || len(s.final) == 0 {
		return s.drainDeadline
	}
	halfway := s.drainDeadline.Add(-m.rules.DrainTimeout / 2)
	if m.now.Before(halfway) {
		return halfway
	}
	m.parkFinal("the router stopped")
	return s.drainDeadline
}
