package engine

import (
	"errors"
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
	case f.progressUnknown:
		m.trust(f)
		m.enqueue(f.newErrand(m.retry)) // to read its attempts
		return
	}
	f.attempts++
	m.trust(f)
	switch {
	case f.Failure != nil:
		m.park(f) // the source could not read it: its attempts may be unknown, so a retry could go round for ever
	case f.Death != nil && f.Death.Gone:
		m.park(f) // there is no body to send
	case m.hasPolicy:
		f.ruled = true
		m.enqueue(f.newErrand(m.policy))
	case f.failure.Reason.mayHeal():
		m.retryOrPark(f, 0)
	default:
		m.park(f)
	}
}

// ruled takes in the policy's answer. The policy advises: the host parks
// wherever the advice cannot be followed safely.
func (m *machine) ruled(g *leg, r Ruling, err error) {
	if _, ok := errors.AsType[*Outage](err); ok {
		m.answered(g, Unsent(Unreachable, err.Error()), m.now)
		return
	}
	g.lane.landed(g, true)
	f := g.flight
	switch {
	case m.void(f), f.parking:
	case err != nil:
		m.overrule(f, "the policy failed", asFailure(err, GuestFailed).Detail)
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

// overrule parks f in place of a retry or a policy's ruling. why is logged, and detail, which may quote the message, is not.
func (m *machine) overrule(f *flight, why, detail string) {
	summary := m.rules.failureSummary(f) + "; " + why
	if detail != "" {
		why += ": " + detail
	}
	f.failure = Fail(f.failure.Reason, Clip(f.failure.Detail, maxDetail/2)+"; "+why).at(f.failure.Output)
	f.failure.Summary = summary
	m.park(f)
}

func (m *machine) divert(f *flight, name string) {
	output := m.rules.output(name)
	if output < 0 {
		m.overrule(f, "the policy named an unknown output", fmt.Sprintf("it diverted the message to %q, which is not an output", name))
		return
	}
	if f.Death != nil && f.attempts > m.rules.Attempts {
		m.overrule(f, "the policy keeps diverting it to where it dies", "")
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
	f.delay = m.rules.delay(f.attempts, wanted)
	switch {
	case f.attempts >= m.rules.Attempts:
		m.park(f)
	case f.worn():
		f.failure = Fail(DeliveryLimit, "the source has no delivery to spare for a retry after "+f.failure.Error()).at(f.failure.Output)
		m.park(f)
	case m.expiresTooSoon(f):
		m.overrule(f, expiresFirst, "")
	default:
		m.enqueue(f.newErrand(m.retry))
	}
}

const expiresFirst = "it was not retried, because its source could discard it before the retry"

// expiresTooSoon reports whether f may be gone when its retry comes. The retry
// must be due within half of the time that is left, since it can come late.
func (m *machine) expiresTooSoon(f *flight) bool {
	return !f.Expires.IsZero() && f.Expires.Sub(m.now) < 2*f.delay+time.Second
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
	if f.worn() && m.store.width == 0 && !m.canRequeue(f) {
		m.store.stopsIntake = true
	}
	m.enqueue(f.newErrand(m.store))
}
