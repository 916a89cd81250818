package delivery

import (
	"slices"
	"time"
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
	// delivered counts the messages since measuredFrom.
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

// adjustWindow also starts again from InFlight after any outage, since the link may have changed.
func (m *Machine) adjustWindow() {
	w := &m.window
	if m.rules.MaxInFlight <= m.rules.InFlight || len(m.rates.pacers) > 0 {
		return
	}
	trip, elapsed := m.roundTrip(), m.now.Sub(w.measuredFrom)
	switch {
	case m.source.session == sessionNone || m.source.interruption != nil || slices.ContainsFunc(m.outputs(), func(d *destination) bool { return d.stopsFetching }):
		m.resizeWindow(m.rules.InFlight)
		w.sourceTrip = 0
		for _, d := range m.outputs() {
			d.quickestConfirm = 0
		}
	case elapsed < max(minWindowPeriod, 2*trip):
		return
	case roundTripsInWindow*float64(w.delivered)*float64(trip)/float64(elapsed) > float64(w.size):
		m.resizeWindow(min(2*w.size, m.rules.MaxInFlight))
	}
	w.delivered, w.measuredFrom = 0, m.now
}

func (m *Machine) resizeWindow(size int) {
	m.window.size, m.rates.window = size, size
	for _, d := range m.outputs() {
		d.window, d.maxWindow = min(d.window, size), size
	}
}
