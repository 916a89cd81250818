package engine

import (
	"fmt"
	"slices"
	"time"
)

// MaxErrands bounds the parkings that one route has under way, and likewise its retries and rulings.
const MaxErrands = 64

// machine settles the deliveries of one route. It does no I/O, reads no clock
// and starts no goroutine: events go in by its methods, and after advance what
// is to be done is in its effects.
type machine struct {
	rules      *Rules
	hasPolicy  bool
	hasDelayer bool
	// now is the time of the events that the machine is taking in.
	now time.Time

	// lanes has one for each output, in order, and then the four below.
	lanes                          []*lane
	policy, retry, store, requeues *lane
	keys                           duplicateKeys

	intake
	// live counts the unsettled deliveries of the current session.
	live  int
	tally Tally
	effects
}

// effects is the machine's orders. The caller carries them out and resets it.
type effects struct {
	// sends are legs to publish, rule on, delay or park, as their lane says.
	sends []*leg
	// inspections are outputs to look at, because no message is there to probe them with.
	inspections []*lane
	settlements []Settlement
	// mishaps are the flights that were settled after a failure.
	mishaps []mishap
	// finished are ledger entries that are no longer needed.
	finished []Identity
}

type mishap struct {
	flight *flight
	fate   Fate
}

func (e *effects) reset() {
	clear(e.sends)
	clear(e.mishaps)
	e.sends, e.inspections, e.settlements = e.sends[:0], e.inspections[:0], e.settlements[:0]
	e.mishaps, e.finished = e.mishaps[:0], e.finished[:0]
}

func newMachine(rules *Rules, hasPolicy bool) *machine {
	m := &machine{rules: rules, hasPolicy: hasPolicy, intake: intake{limited: map[uint64]*flight{}}}
	m.keys.uses = map[laneKey]keyUse{}
	add := func(l lane) *lane {
		l.width = l.widest
		m.lanes = append(m.lanes, &l)
		return &l
	}
	for i, out := range rules.Outputs {
		add(lane{duty: publishing, name: out.Name, output: i, scope: rules.scope("to", out.Name), widest: rules.InFlight})
	}
	m.policy = add(lane{duty: ruling, name: "guest", widest: MaxErrands})
	m.retry = add(lane{duty: delaying, name: "retry", widest: MaxErrands})
	m.store = add(lane{duty: parking, name: "store", widest: MaxErrands})
	m.requeues = add(lane{duty: requeuing, name: "retry", widest: MaxErrands})
	return m
}

// scope keeps the duplicate keys of one purpose apart from all others.
func (r *Rules) scope(purpose, output string) string {
	return fmt.Sprintf("%s\x00%s\x00%s\x00%s", r.Deployment, r.Name, purpose, output)
}

// arrived takes in a delivery whose decision has been made.
func (m *machine) arrived(f *flight) {
	if f.Repeat {
		m.repeated(f.Delivery)
		return
	}
	f.session, f.attempts = m.session, f.Progress.Attempts
	m.live++
	if f.Limited {
		m.watchLimit(f)
	}
	if f.Limited && f.Left < 0 {
		m.tally.PastLimit++
	}
	switch {
	case f.decision.Failure != nil:
		f.blame(f.decision.Failure)
		m.failed(f)
	case f.decision.Dropped != 0:
		m.settle(f, f.decision.Dropped)
	default:
		m.dispatch(f, f.decision.Targets)
	}
}

// dispatch queues a flight for each target that does not have it yet.
func (m *machine) dispatch(f *flight, targets []Target) {
	f.open++ // so that the flight cannot conclude before its last leg is queued
	for _, t := range targets {
		l := m.lanes[t.Output]
		if slices.Contains(f.Progress.Confirmed, l.name) {
			continue
		}
		g := f.newLeg(l)
		f.open++
		if t.Failure != nil {
			g.evidence = Unsent(Misdirected, t.Failure.Detail)
			m.finish(g, t.Failure)
			continue
		}
		g.job = Job{Message: &g.message, Address: t.Address, Identity: f.Identity, Scope: l.scope, leg: g}
		g.message = f.decision.Message
		g.message.Mark = m.rules.markFor(g).String()
		m.enqueue(g)
	}
	m.conclude(f)
}

// enqueue puts a leg in its lane, unless its delivery cannot afford to wait there.
func (m *machine) enqueue(g *leg) {
	switch {
	case m.mustRequeue(g):
		m.withdraw(g)
	case m.cannotWait(g):
		m.giveUp(g, g.lane.hold.Cause, g.lane.hold.Detail)
	default:
		g.lane.waiting = append(g.lane.waiting, g)
	}
}

// cannotWait reports whether the broker's limit forbids holding g: were the
// router to die, too few deliveries would be left to park the message.
func (m *machine) cannotWait(g *leg) bool {
	l := g.lane
	return l.width == 0 && l.duty != parking && l.hold.Cause != Suspect && g.flight.worn() && !m.void(g.flight) &&
		(l.duty != requeuing || m.store.width > 0)
}

func (m *machine) giveUp(g *leg, cause Cause, detail string) {
	failure := Fail(DeliveryLimit, fmt.Sprintf("the source is about to give up on it, and %q is unavailable: %s: %s",
		g.lane.name, cause, detail))
	if g.lane.duty == publishing {
		m.finish(g, failure)
		return
	}
	g.flight.withdrawn = nil
	g.flight.failure = failure
	m.park(g.flight)
}

// answered takes in the evidence for a leg that was published, delayed or parked.
func (m *machine) answered(g *leg, e Evidence, now time.Time) {
	g.evidence = e
	l, f := g.lane, g.flight
	failure := e.failure()
	switch {
	case l.duty == parking:
		failure = nil // there is nowhere further to go, so whatever the store refuses is held
		f.recorded, f.record = e.Outcome == Confirmed, e.Sequence
	case l.duty == delaying && (e.Cause == Denied || e.Cause == Unfit):
		// Waiting will not make retries possible, and the message did fail.
		failure = Fail(f.failure.Reason, e.Detail)
	case l.duty == requeuing && (e.Cause == Denied || e.Cause == Unfit):
		failure = Fail(DeliveryLimit, e.Detail)
	}
	if (e.Outcome == Ambiguous || e.Partial || e.Resent) && !g.maybeSent {
		g.maybeSent = true
		g.message.Mark = m.rules.markFor(g).String()
	}
	narrow := e.Narrow != ""
	l.landed(g, e.Outcome == Confirmed || failure != nil && e.Sent == WasSent || narrow)
	if e.Outcome == Confirmed && m.needed(g) && m.keys.mustSendAgain(g, e.Duplicate) {
		m.sendAgain(g)
		return
	}
	if e.Duplicate {
		m.tally.Deduplicated++
	}
	switch {
	case e.Outcome != Confirmed && failure == nil && !narrow:
		m.hold(g, now)
	case l.duty == parking && m.needed(g) && m.void(f):
		m.note(f, Parked) // rescued: the source has nothing left to settle
	case l.duty == parking:
		m.settle(f, Parked)
	case l.duty == requeuing && e.Outcome == Confirmed:
		m.settle(f, Requeued)
	case m.void(f), f.parking:
	case narrow:
		m.strike(g, now)
	case l.duty == publishing:
		m.finish(g, failure)
	case l.duty == requeuing:
		m.requeueRefused(f)
	case failure != nil:
		m.overrule(f, "it cannot be retried", failure.Detail)
	case m.expiresTooSoon(f):
		m.overrule(f, expiresFirst, "")
	default:
		m.settle(f, Retried)
	}
}

// strike keeps a hold from hiding a bad message: one that fails three times
// alone, although something sent after it was confirmed, is the message's fault.
func (m *machine) strike(g *leg, now time.Time) {
	m.trust(g.flight)
	if g.alone {
		g.strikes++
	}
	g.alone = true
	switch {
	case g.strikes >= 3 && g.lane.overtaken(g):
		m.finish(g, Fail(g.evidence.Narrow, g.evidence.Detail))
	case g.flight.worn():
		m.giveUp(g, g.evidence.Cause, g.evidence.Detail)
	default:
		g.lane.setAside(g, now)
	}
}

// hold keeps a leg whose destination failed. It will be sent again unchanged.
func (m *machine) hold(g *leg, now time.Time) {
	l, f, e := g.lane, g.flight, g.evidence
	if e.Cause == Suspect {
		g.alone = true
	} else {
		g.firstSend = 0 // what overtook it before this outage says nothing about it
	}
	if l.duty == publishing && (e.Outcome == Ambiguous || e.Partial) {
		m.tally.MaybeDuplicated++
	}
	if g.lastSend > l.closedAt || l.hold == nil {
		m.close(l, e, now)
	}
	if l.duty == parking && f.worn() && !m.canRequeue(f) {
		l.stopsIntake = true // the route can neither deliver nor park
	}
	if m.needed(g) || l.idle() {
		m.enqueue(g) // at the back, so that the probes take turns
	}
}

func (m *machine) close(l *lane, e Evidence, now time.Time) {
	if l.hold == nil {
		m.tally.Holds++
	}
	l.close(e, now)
	for _, g := range l.remove(func(g *leg) bool { return m.mustRequeue(g) || m.cannotWait(g) }) {
		m.enqueue(g) // which sends it another way
	}
}

// inspected takes in the result of an inspection.
func (m *machine) inspected(l *lane, err error, now time.Time) {
	l.inspecting = false
	if err != nil {
		m.close(l, Unavailable(err), now)
		return
	}
	// A full queue passes inspection, so risk one delivery on it and no more.
	l.width, m.trusted = 1, false
}

// finish ends a publishing leg, with the message's failure if there was one.
func (m *machine) finish(g *leg, failure *Failure) {
	if failure != nil {
		g.flight.blame(failure.at(g.lane.name))
	}
	m.conclude(g.flight)
}

func (m *machine) conclude(f *flight) {
	if f.open--; f.open > 0 || f.parking {
		return
	}
	switch {
	case len(f.withdrawn) > 0:
		m.requeue(f)
	case f.failure != nil:
		m.failed(f)
	default:
		m.settle(f, Delivered)
	}
}

// settle is the only place where a source message is settled.
func (m *machine) settle(f *flight, fate Fate) {
	if m.void(f) {
		return
	}
	f.settled = true
	s := Settlement{Tag: f.Tag, Disposal: Ack, Fate: fate}
	switch {
	case fate == DeadLettered:
		s.Disposal = Reject
	case fate == Retried && f.ledgered():
		s.Disposal, s.Delay = Later, f.delay
	case f.ledgered() && (f.Progress.Attempts > 0 || f.progressUnknown):
		m.finished = append(m.finished, f.LedgerKey)
	}
	m.settlements = append(m.settlements, s)
	m.live--
	if f.Limited {
		delete(m.limited, f.Tag)
	}
	m.note(f, fate)
	m.progressed(f)
}

func (m *machine) note(f *flight, fate Fate) {
	m.tally.Settled[fate]++
	if f.failure != nil && fate != Requeued {
		m.mishaps = append(m.mishaps, mishap{flight: f, fate: fate})
	}
}

// advance sends what may be sent, and returns when to call it again if nothing
// else happens first. The zero time means never.
func (m *machine) advance(now time.Time) (wake time.Time) {
	m.now = now
	wake = m.guardLastChances(now)
	for _, l := range m.lanes {
		l.recall(now)
		if l.asideHold != nil {
			wake = earliest(wake, l.asideAt)
		}
		for g := l.next(now); g != nil; g = l.next(now) {
			m.sends = append(m.sends, g)
		}
		if l.hold == nil {
			continue
		}
		switch {
		case l.idle() && (l.width > 0 || l.duty != publishing):
			l.hold, l.stopsIntake, l.width = nil, false, max(l.width, 1)
		case l.idle() && !now.Before(l.probeAt):
			l.inspecting = true
			m.inspections = append(m.inspections, l)
		case l.width == 0 && l.out == 0 && !l.inspecting:
			wake = earliest(wake, l.probeAt)
		}
	}
	return wake
}
