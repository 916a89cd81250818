package delivery

import (
	"errors"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/broker"
)

// maxFailedSessions is how many sessions in a row may use up a delivery and end with
// nothing settled, before the route halts. It is well under RabbitMQ's default limit of 20.
const maxFailedSessions = 5

const limitUnseen = "the route waits for a retry, so as not to use up a delivery limit that it cannot see: set management_url or from.delivery_limit"

// sessionState is the state of the source's session.
type sessionState uint8

const (
	sessionNone sessionState = iota
	// sessionSingle takes one delivery at a time until a message is settled, or fails by its own fault.
	// A connection that keeps failing then uses up the deliveries of one message, and not of a whole window.
	sessionSingle
	// sessionFlowing takes a window of deliveries.
	sessionFlowing
	// sessionExhausted has passed on its last delivery.
	sessionExhausted
)

// sessionActivity is the most that the current session has done.
type sessionActivity uint8

const (
	didNothing sessionActivity = iota
	// usedDelivery means that it got a delivery that counts towards a limit.
	usedDelivery
	// madeProgress means that it settled something.
	madeProgress
)

// source is the part of the machine that decides how much to ask of the source.
type source struct {
	session  sessionState
	activity sessionActivity
	// endedSessions counts the sessions that have ended. Their deliveries are stale.
	endedSessions int
	// failedSessions counts those in a row that ended at usedDelivery.
	failedSessions int
	// unsettled counts the deliveries of the current session, and inMemory is the sum of their sizes.
	unsettled int
	inMemory  broker.Window
	// movedAt is when a delivery last arrived or was settled.
	movedAt time.Time

	// interruption is set while deliveries cannot reach the machine, and halt once the route has halted.
	interruption, halt *Hold
	// resumeAt is when a retry is due for which the whole route waits. resumeHold says why, unless it is that the window was full.
	resumeAt   time.Time
	resumeHold *Hold
	// gaveBackWaiting means that a session has ended because deliveries waited in the window for too long.
	gaveBackWaiting bool
	// drainDeadline is set by a drain.
	drainDeadline time.Time

	// limited has the session's deliveries that count towards a limit, by tag.
	limited map[uint64]*delivery
	// final has the deliveries that the broker will drop if they go back, and that the store does not have yet.
	final []*delivery
}

func (s *source) isDraining() bool { return !s.drainDeadline.IsZero() }

func (s *source) onOpened() { s.session, s.activity, s.interruption = sessionSingle, didNothing, nil }

func (s *source) onInterrupted(on string, err error, now time.Time) {
	s.interruption = continueHold(s.interruption, on, broker.Unavailable(err), now)
	if s.interruption.Cause == broker.Standby {
		s.resumeAt = time.Time{} // another replica has the messages now
	}
}

func (s *source) noteDeliveryUsed() { s.activity = max(s.activity, usedDelivery) }

func (s *source) onSettled(v *delivery, now time.Time) {
	s.unsettled--
	s.inMemory = s.inMemory.Minus(v.size)
	s.movedAt = now
	if v.Limited {
		delete(s.limited, v.Tag)
	}
	s.activity, s.failedSessions = madeProgress, 0
	s.openWindow(v)
}

// openWindow lets the session fetch a full window, now that v is settled, or has failed in a way that may be its own fault.
// A delivery near its limit does not count, since those behind it are likely to be near theirs.
func (s *source) openWindow(v *delivery) {
	if s.session == sessionSingle && !v.NearDeliveryLimit() {
		s.session = sessionFlowing
	}
}

func (s *source) narrowWindow() {
	if s.session == sessionFlowing {
		s.session = sessionSingle
	}
}

func (m *Machine) onSessionEnded(err error) {
	s := &m.source
	s.onInterrupted("source", err, m.now)
	s.session = sessionNone
	timedOut := broker.Unavailable(err).Cause == broker.TimedOut
	stuck := m.stuckDeliveries()
	// A busy route's window is full too, but of deliveries that the next session can send.
	filledWindow := len(stuck) >= max(m.fullAt(), s.unsettled)
	// Each further session would end in the same way, until the broker drops them.
	mayRunOut := timedOut && slices.ContainsFunc(stuck, func(v *delivery) bool { return v.LimitUnknown })
	s.gaveBackWaiting = s.gaveBackWaiting || timedOut && len(stuck) > 0
	s.endedSessions++
	firstRetryAt := m.order.onSessionEnded(m.now)
	if timedOut && (!firstRetryAt.IsZero() || m.rates.limitedUntil().After(m.now)) {
		s.activity = madeProgress // they went back for waiting long, and not for a failing connection
	}
	switch {
	case mayRunOut:
		s.resumeAt, s.resumeHold = firstRetryAt, continueHold(nil, m.retry.name, broker.Declined(broker.TimedOut, limitUnseen), m.now)
	case filledWindow:
		s.resumeAt, s.resumeHold = firstRetryAt, nil
	}
	m.stats.Returned += uint64(s.unsettled)
	s.unsettled, s.inMemory = 0, broker.Window{}
	clear(s.limited)
	clear(m.keys.uses)                                // a message whose ack was lost comes again, and is no second message
	m.effects.Settlements = m.effects.Settlements[:0] // their tags mean nothing to the next session
	m.rememberKeptKeys()
	m.parkFinal("the source's connection ended")
	for _, to := range m.destinations {
		held := m.dropHeldSends(to)
		if mayRunOut && len(held) > 0 || filledWindow && firstRetryAt.IsZero() && len(held) == 1 {
			m.holdOutputFor(held[0])
		}
		m.dropStaleSends(to)
	}
	s.haltIfFailing(err)
}

// stuckDeliveries returns those that cannot leave the window while they wait for a retry, for an address or for their key.
func (m *Machine) stuckDeliveries() []*delivery {
	stuck := map[*delivery]bool{}
	note := func(v *delivery) {
		if m.isRouting(v) && !m.canDefer(v) {
			stuck[v] = true
		}
	}
	for _, v := range m.order.retrying {
		note(v)
	}
	for _, queue := range m.order.queues {
		for _, v := range queue[1:] {
			note(v)
		}
	}
	for _, to := range m.destinations {
		for _, h := range to.addresses.byAddress {
			for _, s := range h.waiting {
				note(s.delivery)
			}
			if h.probe != nil {
				note(h.probe.delivery)
			}
		}
	}
	return slices.Collect(maps.Keys(stuck))
}

func (m *Machine) dropStaleSends(to *destination) {
	if len(to.quarantine.sends) > 0 {
		m.source.activity = madeProgress // they went back for being held long, and not for a failing connection
	}
	to.quarantine.sends = nil
	dropped := to.remove(func(s *send) bool { return !m.isNeeded(s) })
	if !to.isDown() {
		return
	}
	// Healthy messages need no store, but those that wait for it must not run out of deliveries.
	if to.kind != toStore || slices.ContainsFunc(dropped, func(s *send) bool { return s.delivery.Limited && !m.canRequeue(s.delivery) }) {
		to.stopsFetching = true
	}
	// One stale send stays as the probe. That may duplicate one message, but no delivery is used up on finding out when the destination is back.
	if len(to.waiting) == 0 && len(dropped) > 0 {
		to.waiting = append(to.waiting, dropped[0])
	}
}

// haltIfFailing halts a route whose sessions keep using up deliveries without settling any.
func (s *source) haltIfFailing(why error) {
	allowed := maxFailedSessions
	if lost, ok := errors.AsType[*broker.LostDeliveryError](why); ok {
		s.noteDeliveryUsed()
		allowed = min(allowed, lost.Limit)
	}
	if s.activity != usedDelivery {
		return
	}
	s.failedSessions++
	if s.failedSessions >= allowed {
		s.halt = s.interruption
	}
}

func (m *Machine) onDrain() {
	if !m.source.isDraining() {
		m.source.drainDeadline = m.now.Add(m.rules.DrainTimeout)
	}
}

func (m *Machine) demand() broker.Demand {
	s := &m.source
	demand := broker.Demand{Share: m.usableShare(), KeepLock: len(m.order.retrying) > 0 || m.now.Before(s.resumeAt)}
	switch {
	case s.isDraining():
		demand.Stop, demand.KeepLock = true, false
	case s.halt != nil, m.now.Before(m.fetchAt()), slices.ContainsFunc(m.destinations, func(d *destination) bool { return d.stopsFetching }):
		demand.Limit = 0
	case s.session == sessionNone, s.session == sessionSingle:
		demand.Limit = 1
	default:
		demand.Limit = m.rates.window
	}
	return demand
}

// fetchAt returns the time before which a new delivery could only wait.
func (m *Machine) fetchAt() time.Time { return latest(m.source.resumeAt, m.rates.fetchAt()) }

// isDone reports whether the route has nothing more to do. workAt is when more can start without an event.
func (m *Machine) isDone(workAt time.Time) bool {
	s := &m.source
	switch {
	case s.isDraining() && !m.now.Before(s.drainDeadline):
		return true
	case len(s.final) > 0:
		return false
	case s.session == sessionNone:
		return s.isDraining()
	case s.session != sessionExhausted:
		return false
	case s.unsettled == 0:
		return true
	default:
		// What is left waits for a retry or for a slow rate, and a drain gives that back.
		return s.isDraining() && workAt.IsZero() && len(m.inFlight) == 0 &&
			!slices.ContainsFunc(m.destinations, func(d *destination) bool { return d.state == checking })
	}
}

// finish accounts for what is still unsettled when the route is done.
func (m *Machine) finish() {
	m.stats.Returned += uint64(m.source.unsettled)
	for _, v := range m.source.final {
		m.effects.Abandoned = append(m.effects.Abandoned, v.Delivery)
	}
}
