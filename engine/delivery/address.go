package delivery

import (
	"cmp"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/pipeline"
)

// An output with hold = "address" holds one address that is full or missing, and goes on with the others.
// The messages for that address leave the window if they can. See deferral.go.

const (
	// maxAddressHolds bounds an output's table, apart from the holds that have sends in the window.
	maxAddressHolds = 1024
	// forgetAddressAfter is longer than any deferral, so a hold that has seen no message for that long has none left.
	forgetAddressAfter = 2 * config.LongestDeferral
	// recentConfirm is how long a confirm shows that an output works for some address.
	recentConfirm = time.Second
)

type address struct{ exchange, name string }

func addressOf(s *send) address { return address{s.job.Exchange, s.job.Address} }

// addressHold is the circuit breaker of one address.
type addressHold struct {
	address address
	hold    *Hold
	seenAt  time.Time
	// waiting are its sends in the window. probe is the one that is being tried, if any.
	waiting []*send
	probe   *send
	probeAt time.Time
	backoff time.Duration
}

// addressHolds are those of one output.
type addressHolds struct {
	byAddress map[address]*addressHold
	// active are those with waiting sends.
	active []*addressHold
	// oldest is nil if there is no hold.
	oldest *addressHold
	// confirmedAt is when the output last confirmed a message, and sweepAt when forgotten holds are next looked for.
	confirmedAt, sweepAt time.Time
}

// isAddressFault reports whether an answer says that one address is full or missing.
func (m *Machine) isAddressFault(s *send) bool {
	to, e := s.destination, &s.evidence
	if to.kind != toOutput || m.rules.Outputs[to.index].Hold != config.HoldAddress || e.Outcome != broker.Rejected || e.WholeOutput {
		return false
	}
	switch e.Cause {
	case broker.NoRoute:
		return m.rules.Outputs[to.index].WaitsForMissing
	case broker.Missing:
		return m.rules.Outputs[to.index].WaitsForMissing && e.MaybeMessageFault != ""
	case broker.Nacked:
		// When a whole table of addresses is full and none works, it is the output that is full.
		return e.MaybeMessageFault == "" && (len(to.addresses.byAddress) < maxAddressHolds || m.now.Sub(to.addresses.confirmedAt) < recentConfirm)
	default:
		return false
	}
}

// isWhollyHeld reports whether every address that a delivery still has to reach is on hold.
func (m *Machine) isWhollyHeld(v *delivery) bool {
	for _, out := range v.result.Outputs {
		to := m.destinations[out.Index]
		isFree := func(o pipeline.Outgoing) bool {
			return to.addresses.byAddress[address{o.Job.Exchange, o.Job.Address}] == nil && !v.Progress.ConfirmedParts.Has(o.Part.Key)
		}
		if !slices.Contains(v.Progress.Confirmed, to.name) && slices.ContainsFunc(out.Messages, isFree) {
			return false
		}
	}
	return true
}

// onAddressFault begins or prolongs the hold of a send's address.
func (m *Machine) onAddressFault(s *send) {
	to := s.destination
	h := to.addresses.byAddress[addressOf(s)]
	if h == nil {
		h = m.startAddressHold(s)
	}
	if h.probe == s || h.backoff == 0 {
		h.probe, h.backoff = nil, min(max(2*h.backoff, firstBackoff), lastBackoff)
		h.probeAt = m.now.Add(h.backoff)
		h.hold = continueHold(h.hold, to.name, s.evidence, m.now)
	}
	if s.evidence.Partial {
		m.stats.MaybeDuplicated++
	}
	s.probes = nil
	if m.isRouting(s.delivery) {
		m.source.openWindow(s.delivery)
		to.addresses.add(h, s, m.now)
	}
}

func (m *Machine) startAddressHold(s *send) *addressHold {
	to := s.destination
	a := &to.addresses
	a.makeRoom()
	h := &addressHold{address: addressOf(s), hold: continueHold(nil, to.name, s.evidence, m.now), seenAt: m.now}
	if a.oldest == nil {
		a.byAddress, a.oldest, a.sweepAt = map[address]*addressHold{}, h, m.now.Add(forgetAddressAfter)
	}
	a.byAddress[h.address] = h
	for _, other := range to.remove(func(other *send) bool { return addressOf(other) == h.address && m.isRouting(other.delivery) }) {
		a.add(h, other, m.now)
	}
	return h
}

// makeRoom forgets an idle hold if the table is full. That costs one publish, when a message for its address next comes.
func (a *addressHolds) makeRoom() {
	if len(a.byAddress) < maxAddressHolds {
		return
	}
	for _, h := range a.byAddress {
		if h.isIdle() && h != a.oldest {
			delete(a.byAddress, h.address)
			return
		}
	}
}

func (h *addressHold) isIdle() bool { return len(h.waiting) == 0 && h.probe == nil }

func (a *addressHolds) add(h *addressHold, s *send, now time.Time) {
	if len(h.waiting) == 0 {
		a.active = append(a.active, h)
	}
	h.waiting, h.seenAt = append(h.waiting, s), now
}

func (a *addressHolds) remove(h *addressHold) {
	delete(a.byAddress, h.address)
	if h != a.oldest {
		return
	}
	a.oldest = nil
	for _, other := range a.byAddress {
		if a.oldest == nil || other.hold.Since.Before(a.oldest.hold.Since) {
			a.oldest = other
		}
	}
}

// endProbe follows any end of a probe but an address fault. It does nothing for another send. Only a confirm ends the hold.
func (m *Machine) endProbe(s *send) {
	h := s.probes
	if h == nil {
		return
	}
	s.probes, h.probe = nil, nil
	if s.evidence.Outcome == broker.Confirmed {
		s.destination.addresses.remove(h)
		m.releaseAddress(s.destination, h)
	}
}

// releaseAddress gives a hold's sends back to their output.
func (m *Machine) releaseAddress(to *destination, h *addressHold) {
	waiting := h.waiting
	h.waiting = nil
	to.addresses.active = slices.DeleteFunc(to.addresses.active, func(other *addressHold) bool { return other == h })
	for _, s := range waiting {
		m.enqueue(s)
	}
}

// advanceAddresses sends the probes that are due, and defers the sends that are not waiting for a probe's answer.
func (m *Machine) advanceAddresses(to *destination) (wakeAt time.Time) {
	a := &to.addresses
	if a.oldest == nil {
		return time.Time{}
	}
	// A send that ends can queue another, so the list may grow meanwhile.
	active := a.active
	a.active = nil
	for _, h := range active {
		waiting := h.waiting
		h.waiting = nil
		for _, s := range waiting {
			m.advanceHeld(h, s)
		}
		if len(h.waiting) > 0 && h.probe == nil {
			wakeAt = earliest(wakeAt, h.probeAt)
		}
	}
	return wakeAt
}

func (m *Machine) advanceHeld(h *addressHold, s *send) {
	to, v := s.destination, s.delivery
	switch {
	case !m.isRouting(v):
	case h.probe == nil && !m.now.Before(h.probeAt):
		h.probe, s.probes = s, h
		m.enqueue(s)
	case h.probe != nil && !v.NearDeliveryLimit():
		to.addresses.add(h, s, m.now)
	case m.canDefer(v):
		m.deferSend(h, s)
	case v.NearDeliveryLimit():
		m.giveUp(s, h.hold.Cause, h.hold.Detail)
	default:
		to.addresses.add(h, s, m.now)
	}
}

// sweep forgets the holds that no message has come for, and returns when to call it again.
func (a *addressHolds) sweep(now time.Time) (wakeAt time.Time) {
	if a.oldest != nil && !now.Before(a.sweepAt) {
		a.sweepAt = now.Add(forgetAddressAfter / 8)
		for _, h := range a.byAddress {
			if h.isIdle() && now.Sub(h.seenAt) >= forgetAddressAfter {
				a.remove(h)
			}
		}
	}
	if a.oldest == nil {
		return time.Time{}
	}
	return a.sweepAt
}

// dropHeldSends follows the end of a session. It returns the first send of each address that had any, oldest first.
func (m *Machine) dropHeldSends(to *destination) (held []*send) {
	a := &to.addresses
	for _, h := range a.byAddress {
		if h.probe != nil {
			h.waiting = append(h.waiting, h.probe)
			h.probe.probes, h.probe = nil, nil
		}
		if len(h.waiting) > 0 {
			held = append(held, h.waiting[0])
		}
		h.waiting = nil
	}
	a.active = nil
	if len(held) > 0 {
		m.source.activity = madeProgress // they went back for being held long, and not for a failing connection
	}
	slices.SortFunc(held, func(a, b *send) int { return cmp.Compare(a.delivery.Tag, b.delivery.Tag) })
	return held
}

// holdOutputFor holds a whole output until the address of a dropped send works, so that no deliveries are used up meanwhile.
func (m *Machine) holdOutputFor(s *send) {
	to := s.destination
	cause := to.addresses.byAddress[addressOf(s)].hold
	// The probe is a new send, since the old one may still be in flight.
	probe := s.delivery.newSend(to, s.job)
	probe.outgoing, probe.holdsOutput = s.outgoing, true
	m.startHold(to, broker.Declined(cause.Cause, cause.Detail))
	to.waiting = slices.Insert(to.waiting, 0, probe)
}

// held counts the sends that wait in the window, without the probes.
func (a *addressHolds) held() (n int) {
	for _, h := range a.active {
		n += len(h.waiting)
	}
	return n
}
