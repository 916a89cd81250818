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
	// bytes begins at broker.WindowBytes, and grows by the same rule.
	bytes int
	// share is the route's share of the memory budget, which can be less than size and bytes.
	share broker.Window
	// sourceTrip is the source's part of the round trip, or 0 if that is not known.
	sourceTrip time.Duration
	// delivered counts the messages, or their parts, since measuredFrom.
	delivered    broker.Window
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
	switch {
	case m.source.session == sessionNone || m.source.interruption != nil || slices.ContainsFunc(m.outputs(), func(d *destination) bool { return d.stopsFetching }):
		m.resizeWindow(m.rules.InFlight)
		w.bytes, w.sourceTrip = broker.WindowBytes, 0
		for _, d := range m.outputs() {
			d.quickestConfirm = 0
		}
	case elapsed < max(minWindowPeriod, 2*trip):
		return
	default:
		needed := w.delivered.Times(roundTripsInWindow * float64(trip) / float64(elapsed))
		m.resizeWindow(min(max(nextSize(w.size, needed.Messages, m.source.unsettled), m.rules.InFlight), m.rules.MaxInFlight))
		w.bytes = min(max(nextSize(w.bytes, needed.Bytes, m.source.inMemory.Bytes), broker.WindowBytes), broker.LargestWindow.Bytes)
	}
	w.delivered, w.measuredFrom = broker.Window{}, m.now
}

// nextSize is for either measure of a window, its messages or its bytes.
func nextSize(size, needed, used int) int {
	switch {
	case needed > size:
		return 2 * size
	case needed < size/4 && used > size/2:
		return size / 2
	default:
		return size
	}
}

func (m *Machine) resizeWindow(size int) {
	m.window.size, m.rates.window = size, size
	for _, d := range m.outputs() {
		d.window, d.maxWindow = min(d.window, size), size
	}
}

// usableShare is the part of its share that the route's window can use.
func (m *Machine) usableShare() broker.Window {
	w := &m.window
	if m.needsWholeWindow() {
		return broker.Window{Messages: m.rules.LargestWindow(), Bytes: w.bytes}
	}
	return broker.Window{Messages: w.share.Messages, Bytes: min(w.share.Bytes, w.bytes)}
}

// needsWholeWindow is true while messages may wait in the window, where a few could fill a small share and stop all the others.
// An ordered route must also be able to take back all that the replica before it held.
func (m *Machine) needsWholeWindow() bool {
	return m.rules.Ordered || slices.ContainsFunc(m.destinations, func(d *destination) bool {
		return d.quarantine.hold != nil || d.addresses.oldest != nil || d.kind != toOutput && d.hold != nil
	})
}

// InMemory returns what the unsettled deliveries take of the memory budget.
func (m *Machine) InMemory() broker.Window { return m.source.inMemory }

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
