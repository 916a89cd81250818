package delivery

import (
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// A message whose address is on hold is deferred: it goes back to its source and comes again after a delay, with no attempt used.
// JetStream keeps it in the stream, and RabbitMQ in queues of the router's. Each round costs about as much as routing
// a message, so the delay grows with the number that wait, and with the age of the hold.

const (
	// maxReturnRate is about how many deferred messages a second may come back, until the delay is at its longest.
	// A small window moves fewer, so each of its places allows only returnsForPlace.
	maxReturnRate   = 1000
	returnsForPlace = 4
	// ageForDelay is how many times older than a delay a hold must be to use the next longer one.
	ageForDelay = 30
)

// canDefer is false where leaving the window would break the order, or use up a delivery that the source counts.
func (m *Machine) canDefer(v *delivery) bool {
	switch {
	case m.rules.Ordered, v.requeueRefused:
		return false
	case v.RetriesAtSource():
		return !v.Limited
	default:
		return m.options.HasRetryQueues
	}
}

// deferSend takes a send from its hold. Its message is deferred once its other sends have ended.
func (m *Machine) deferSend(h *addressHold, s *send) {
	v := s.delivery
	v.retryDelay = m.deferralDelay(h, v)
	if m.expiresTooSoon(v) {
		m.giveUp(s, h.hold.Cause, h.hold.Detail)
		return
	}
	v.deferred = true
	m.withdraw(s)
}

func (m *Machine) deferralDelay(h *addressHold, v *delivery) time.Duration {
	waiting, age := m.deferred.count(m.now), m.now.Sub(h.hold.Since)
	returnRate := float64(min(maxReturnRate, returnsForPlace*m.rates.window))
	delay := config.LongestDeferral
	for _, shorter := range config.DeferralDelays() {
		if float64(waiting) < returnRate*shorter.Seconds() && age < ageForDelay*shorter {
			delay = shorter
			break
		}
	}
	if v.RetriesAtSource() {
		// JetStream puts redeliveries before new messages, so those that left together must not all come back together.
		const spread = 64
		delay -= delay / 2 * time.Duration(v.Tag%spread) / spread
	}
	return delay
}

// leaveWindow sends back a message whose sends were withdrawn. One that waits at its source needs the store only for new confirms.
// If its entry could not be read, they are not saved, since that would overwrite its attempts.
func (m *Machine) leaveWindow(v *delivery) {
	p := v.progress()
	hasNewConfirms := len(p.Confirmed) > len(v.Progress.Confirmed) || len(p.ConfirmedParts) > len(v.Progress.ConfirmedParts)
	if v.RetriesAtSource() && (!hasNewConfirms || v.ProgressUnknown) {
		m.settle(v, broker.Deferred)
		return
	}
	m.enqueue(v.newTask(m.requeues))
}

// countStep is how finely deferredCount knows when a message is due. It is well below the shortest delay, or the count would be far too low.
const countStep = 50 * time.Millisecond

// deferredCount counts the messages that this machine has deferred and that are not due yet, by the step in which they are.
type deferredCount struct {
	dueIn [config.LongestDeferral/countStep + 2]int
	total int
	// step is the first that has not passed.
	step int64
}

func stepOf(t time.Time) int64 { return t.UnixMilli() / countStep.Milliseconds() }

func (c *deferredCount) slot(step int64) *int { return &c.dueIn[uint64(step)%uint64(len(c.dueIn))] }

func (c *deferredCount) count(now time.Time) int {
	for ; c.total > 0 && c.step < stepOf(now); c.step++ {
		c.total -= *c.slot(c.step)
		*c.slot(c.step) = 0
	}
	c.step = stepOf(now)
	return c.total
}

// add counts a message until the last whole step before it is due, so that it is never counted twice.
func (c *deferredCount) add(now time.Time, delay time.Duration) {
	c.count(now)
	*c.slot(max(stepOf(now.Add(delay))-1, c.step))++
	c.total++
}
