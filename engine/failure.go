package engine

import (
	"fmt"
	"slices"
	"time"
)

// failed handles a flight whose message is at fault, once its legs have all ended.
func (m *machine) failed(f *flight) {
	switch {
	case f.failure.Reason == DeliveryLimit, f.diverted:
		// The first is not the message's failure, and the second has had its ruling.
		m.park(f)
		return
	case f.Failure != nil && f.Failure.Reason == Malformed, f.Death != nil && f.Death.Gone:
		// The first's attempts may be unknown, so a retry could go round for ever. The second has nothing to send.
		f.attempts++
		m.park(f)
		return
	}
	f.attempts++
	m.trust(f)
	switch {
	case m.hasPolicy:
		f.ruled = true
		m.enqueue(&leg{flight: f, lane: m.policy})
	case f.failure.Reason.mayHeal():
		m.retryOrPark(f, 0)
	default:
		m.park(f)
	}
}

// ruled takes in the policy's answer. The policy advises: the host parks
// wherever the advice cannot be followed safely.
func (m *machine) ruled(g *leg, r Ruling, err error) {
	g.lane.landed(g, true)
	f := g.flight
	switch {
	case m.void(f), f.parking:
	case err != nil:
		m.overrule(f, "the policy failed: "+asFailure(err, GuestFailed).Detail)
	case r.Action == Retry:
		m.retryOrPark(f, r.Delay)
	case r.Action == Discard:
		m.settle(f, Discarded)
	case r.Action == Divert:
		m.divert(f, r.Output)
	default:
		m.park(f)
	}
}

func (m *machine) overrule(f *flight, why string) {
	f.failure = Fail(f.failure.Reason, Clip(f.failure.Detail, maxDetail/2)+"; "+why).at(f.failure.Output)
	m.park(f)
}

func (m *machine) divert(f *flight, name string) {
	output := m.rules.output(name)
	if output < 0 {
		m.overrule(f, fmt.Sprintf("the policy diverted it to %q, which is not an output", name))
		return
	}
	if f.Death != nil && f.attempts > m.rules.Attempts {
		m.overrule(f, "the policy keeps diverting it to where it dies")
		return
	}
	f.diverted, f.failure = true, nil
	if slices.Contains(f.progress().Confirmed, name) {
		m.settle(f, Delivered)
		return
	}
	m.dispatch(f, []Target{m.rules.target(output, &f.decision.Message)})
}

func (m *machine) retryOrPark(f *flight, wanted time.Duration) {
	switch {
	case f.attempts >= m.rules.Attempts:
		m.park(f)
	case f.worn():
		f.failure = Fail(DeliveryLimit, "the source has no delivery to spare for a retry after "+f.failure.Error()).at(f.failure.Output)
		m.park(f)
	default:
		f.delay = m.rules.delay(f.attempts, wanted)
		m.enqueue(&leg{flight: f, lane: m.retry})
	}
}

// delay returns the wait after a failure. A policy's wish rounds up to a
// declared delay, or down to the longest, as only those have retry queues.
func (r *Rules) delay(attempts int, wanted time.Duration) time.Duration {
	if wanted <= 0 {
		return r.Delays[min(attempts, len(r.Delays))-1]
	}
	best := slices.Max(r.Delays)
	for _, d := range r.Delays {
		if d >= wanted {
			best = min(best, d)
		}
	}
	return best
}

func (m *machine) park(f *flight) {
	if f.parking {
		return
	}
	f.parking = true
	if m.rules.NativeDeadLetter {
		m.settle(f, DeadLettered)
		return
	}
	if f.worn() && m.store.width == 0 {
		m.store.stopsIntake = true
	}
	m.enqueue(&leg{flight: f, lane: m.store})
}
