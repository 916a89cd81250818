package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// haltAfter is how many sessions in a row may use up a delivery and end with
// nothing settled. It is well under RabbitMQ's default limit of 20.
const haltAfter = 5

// intake is the part of the machine that decides how much to ask of the source.
type intake struct {
	// session counts the sessions that have ended. Deliveries from those are void.
	session int
	open    bool
	// exhausted means that the session has handed over its last delivery.
	exhausted bool
	// trouble is set while the source cannot be reached.
	trouble *Hold

	// A session gets one delivery at a time until it is trusted, so that a
	// connection that keeps dying wears out one message and not a window of them.
	trusted bool
	// wary follows an undecodable delivery, which lies ahead among the redelivered ones.
	wary bool
	// exposed means that the session got a delivery that counts towards a limit,
	// and fruitful that it settled something.
	exposed, fruitful bool
	barren            int
	halt              *Hold

	// lastChance are the flights that the broker will drop if they go back, and
	// that the store does not have yet.
	lastChance []*flight
	// limited are the session's flights that count towards a limit, by tag.
	limited map[uint64]*flight

	// deadline is set by a drain.
	deadline time.Time
}

// void reports whether a flight's delivery can no longer be settled.
func (m *machine) void(f *flight) bool { return f.session != m.session || f.settled }

// needed reports whether a leg must still go through. After the session that is
// so only for the parking of a message whose only copy is here.
func (m *machine) needed(g *leg) bool {
	return !m.void(g.flight) || g.lane.duty == parking && g.flight.last() && !g.flight.settled
}

// trust opens the window, if what happened to f is a reason to.
func (m *machine) trust(f *flight) { m.trusted = m.trusted || !m.wary && !f.worn() }

func (m *machine) watchLimit(f *flight) {
	m.exposed, m.limited[f.Tag] = true, f
	if f.last() && !m.rules.NativeDeadLetter && !slices.Contains(m.lastChance, f) {
		m.lastChance = append(m.lastChance, f)
	}
}

// repeated notes that a held message has used up another delivery.
func (m *machine) repeated(news *Delivery) {
	if f, ok := m.limited[news.Tag]; ok {
		d := *f.Delivery // errands may be reading the old one
		d.Left, d.Redelivered = news.Left, true
		f.Delivery = &d
		m.watchLimit(f)
	}
}

// rescue parks the messages that would be lost by going back.
func (m *machine) rescue(why string) {
	for _, f := range m.lastChance {
		if !f.settled && !f.parking {
			f.failure = Fail(DeliveryLimit, why+" during the last delivery that its source allows; an output may have it too")
			m.park(f)
		}
	}
}

// guardLastChances rescues them in time for the end of a drain. It returns the next moment that matters to one.
func (m *machine) guardLastChances(now time.Time) time.Time {
	m.lastChance = slices.DeleteFunc(m.lastChance, func(f *flight) bool { return f.settled || f.recorded })
	if m.deadline.IsZero() || len(m.lastChance) == 0 {
		return m.deadline
	}
	if halfway := m.deadline.Add(-m.rules.DrainTimeout / 2); now.Before(halfway) {
		return halfway
	}
	m.rescue("the router stopped")
	return m.deadline
}

func (m *machine) opened() {
	m.open, m.trouble = true, nil
	m.trusted, m.exposed, m.fruitful, m.exhausted = false, false, false, false
}

func (m *machine) progressed(f *flight) {
	m.fruitful, m.barren = true, 0
	m.wary = m.wary && f.Redelivered
	m.trust(f)
}

// troubled notes that the source is out of reach, or with nil that it is back.
func (m *machine) troubled(err error, now time.Time) { m.troubledBy("source", err, now) }

// troubledBy notes what keeps deliveries from reaching the machine.
func (m *machine) troubledBy(on string, err error, now time.Time) {
	if err == nil {
		m.trouble = nil
		return
	}
	e := Unavailable(err)
	hold := Hold{On: on, Cause: e.Cause, Detail: e.Detail, Since: now}
	if m.trouble != nil {
		hold.Since = m.trouble.Since
	}
	m.trouble = &hold
}

// lost ends the session. The broker has taken its deliveries back.
func (m *machine) lost(err error, now time.Time) {
	m.troubled(err, now)
	m.session++
	m.open = false
	m.tally.Returned += uint64(m.live)
	m.live = 0
	clear(m.limited)
	clear(m.keys.uses)                // a message whose ack was lost comes again, and is no second message
	m.settlements = m.settlements[:0] // their tags mean nothing to the next session
	m.rescue("the source's connection ended")
	for _, l := range m.lanes {
		// A lane on hold keeps one void leg to probe with. That may duplicate one
		// message, but no delivery is used up on learning when the lane works again.
		// Messages that wait aside go back for being held long, not for a dying connection.
		m.fruitful = m.fruitful || len(l.aside) > 0
		dropped := l.remove(func(g *leg) bool { return !m.needed(g) })
		if l.aside = nil; l.width == 0 {
			// Healthy messages need no store, but those that wait for it must not run out of deliveries.
			l.stopsIntake = l.stopsIntake || l.duty != parking ||
				slices.ContainsFunc(dropped, func(g *leg) bool { return g.flight.Limited && !m.canRequeue(g.flight) })
			if len(l.waiting) == 0 && len(dropped) > 0 {
				l.waiting = append(l.waiting, dropped[0])
			}
		}
	}

	undecodable := errors.Is(err, ErrUndecodable)
	m.wary = m.wary || undecodable
	patience := haltAfter
	if cut, ok := errors.AsType[*CutShort](err); ok {
		m.exposed, patience = true, min(patience, cut.Limit)
	}
	if !m.fruitful && (m.exposed || undecodable) {
		if m.barren++; m.barren >= patience {
			m.halt = m.trouble
		}
	}
}

func (m *machine) drain(now time.Time) {
	if m.deadline.IsZero() {
		m.deadline = now.Add(m.rules.DrainTimeout)
	}
}

// limit is how many unsettled deliveries the session may have.
func (m *machine) limit() int {
	if !m.deadline.IsZero() {
		return Stop
	}
	if m.halt != nil {
		return 0
	}
	for _, l := range m.lanes {
		if l.stopsIntake {
			return 0
		}
	}
	if !m.trusted {
		return 1
	}
	return m.rules.InFlight
}

// done reports whether the route has nothing more to do.
func (m *machine) done(now time.Time) bool {
	if m.open && m.exhausted && m.live == 0 && len(m.lastChance) == 0 {
		return true
	}
	return !m.deadline.IsZero() && (!m.open && len(m.lastChance) == 0 || !now.Before(m.deadline))
}

// State is what a route is doing.
type State string

// The states.
const (
	Starting State = "starting"
	Flowing  State = "flowing"
	Holding  State = "holding"
	Halted   State = "halted"
	Draining State = "draining"
)

// Status is a route at one moment.
type Status struct {
	State State
	// Hold is set if the route is holding or halted.
	Hold     *Hold
	InFlight int
	Tally    Tally
}

func (m *machine) status() Status {
	s := Status{State: Flowing, Hold: m.trouble, InFlight: m.live, Tally: m.tally}
	for _, l := range m.lanes {
		s.Hold = cmp.Or(s.Hold, l.hold, l.asideHold)
	}
	switch {
	case !m.deadline.IsZero():
		s.State = Draining
	case m.halt != nil:
		s.State, s.Hold = Halted, m.halt
	case s.Hold != nil:
		s.State = Holding
	case !m.open:
		s.State = Starting
	}
	return s
}
