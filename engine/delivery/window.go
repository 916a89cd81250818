package delivery

import (
	"slices"
	"time"

	"wasmrouter/engine/broker"
)

const (
	// roundTripsInWindow is how many round trips' worth of messages a window should hold. A message
	// also spends time in batches on its way, so one round trip's worth would leave the link idle.
	roundTripsInWindow = 3
	// minWindowPeriod is the least time over which a rate is measured.
	minWindowPeriod = 100 * time.Millisecond
)

// window is how many unsettled deliveries a route may have, apart from its rates. It begins at InFlight, and doubles
// up to MaxInFlight while it holds too little for the route's rate and its round trip. The round trip is the
// quickest that has been seen, so waiting in a queue does not count: a window does not grow because a broker
// or a link is overloaded, which would only put more messages at risk of being repeated.
type window struct {
	size int
	// sourceTrip is the source's part of the round trip, or 0 if that is not known.
	sourceTrip time.Duration
	// delivered counts the messages, or their parts, since measuredFrom.
	delivered    int
	measuredFrom time.Time
}

// roundTrip is the least time from asking the source for a message to having the confirm of the farthest output.
func (m *Machine) roundTrip() time.Duration {
	var farthest time.Duration
	for _, d := range m.outputs() {
		farthest = max(farthest, d.quickestConfirm)
	}
	return m.window.sourceTrip + farthest
}

func (m *Machine) outputs() []*destination { return m.destinations[:len(m.rules.Outputs)] }

// adjustWindow doubles a window that is too small for the route's rate, and halves one that is full of messages that only wait.
// After an outage it starts again from InFlight, since the link may have changed.
func (m *Machine) adjustWindow() {
	w := &m.window
	if m.rules.MaxInFlight <= m.rules.InFlight || len(m.rates.pacers) > 0 {
		return
	}
	trip, elapsed := m.roundTrip(), m.now.Sub(w.measuredFrom)
	needed := int(roundTripsInWindow * float64(w.delivered) * float64(trip) / float64(max(elapsed, minWindowPeriod)))
	switch {
	case m.source.session == sessionNone || m.source.interruption != nil || slices.ContainsFunc(m.outputs(), func(d *destination) bool { return d.stopsFetching }):
		m.resizeWindow(m.rules.InFlight)
		w.sourceTrip = 0
		for _, d := range m.outputs() {
			d.quickestConfirm = 0
		}
	case elapsed < max(minWindowPeriod, 2*trip):
		return
	case needed > w.size:
		m.resizeWindow(min(2*w.size, m.rules.MaxInFlight))
	case needed < w.size/4 && m.source.unsettled > w.size/2:
		m.resizeWindow(max(w.size/2, m.rules.InFlight))
	}
	w.delivered, w.measuredFrom = 0, m.now
}

func (m *Machine) resizeWindow(size int) {
	m.window.size, m.rates.window = size, size
	for _, d := range m.outputs() {
		d.window, d.maxWindow = min(d.window, size), size
	}
}

// fullAt is how many deliveries make the window count as full. A source's own limits can keep it from filling one that has grown.
func (m *Machine) fullAt() int { return min(m.rates.window, m.rules.InFlight) }

// endLongIsolation is for when the publish that closed a channel has been found. The others of a
// grown window are then sent together again, since one round trip for each would take many minutes.
func (m *Machine) endLongIsolation(d *destination) {
	if len(d.waiting) <= m.rules.InFlight || m.rules.MaxInFlight <= m.rules.InFlight {
		return
	}
	for _, s := range d.waiting {
		if s.evidence.Cause == broker.ChannelClosed {
			s.isolated = false
		}
	}
}
