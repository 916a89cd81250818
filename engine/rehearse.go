package engine

import (
	"context"
	"errors"
	"slices"
	"time"
)

// maxRehearsed bounds the attempts that a rehearsal plays through.
const maxRehearsed = 100

// Rehearsal is what a route would do with a message.
type Rehearsal struct {
	Fate Fate
	// Sent are the publishes that were confirmed, in every attempt.
	Sent []Sending
	// Failure is the last, if the message did not end well.
	Failure  *Failure
	Attempts int
}

// Sending is one message on its way to one output.
type Sending struct {
	Output  string
	Address string
	Message *Envelope
}

// Rehearse takes a delivery through the route's real rules, guests and machine,
// with no broker. Every output confirms at once, except that those named in
// unroutable return the message, and retries do not wait. It fails if ctx ends, or a guest cannot be started.
func (r *Route) Rehearse(ctx context.Context, d Delivery, unroutable []string) (Rehearsal, error) {
	var result Rehearsal
	for range maxRehearsed {
		f, err := r.decide(ctx, new(d))
		if err != nil {
			return result, err
		}
		m := newMachine(r.Rules, r.Policy != nil)
		m.arrived(f)
		for m.advance(time.Time{}); len(m.sends) > 0; m.advance(time.Time{}) {
			legs := m.sends
			m.sends = nil
			for _, g := range legs {
				r.play(ctx, m, g, unroutable, &result)
			}
		}
		if hold := m.policy.hold; hold != nil {
			return result, errors.New(hold.Detail)
		}
		result.Fate = Fate(slices.Index(m.tally.Settled[:], 1))
		result.Failure, result.Attempts = f.failure, f.attempts
		if d.Progress = f.progress(); result.Fate != Retried {
			break
		}
	}
	return result, ctx.Err()
}

func (r *Route) play(ctx context.Context, m *machine, g *leg, unroutable []string, result *Rehearsal) {
	e := Evidence{Outcome: Confirmed}
	switch {
	case g.lane.duty == ruling:
		ruling, err := r.rule(ctx, r.caseOf(g.flight))
		m.ruled(g, ruling, err)
		return
	case g.lane.duty != publishing:
	case slices.Contains(unroutable, g.lane.name):
		e = Declined(NoRoute, "the output returns it")
	default:
		result.Sent = append(result.Sent, Sending{g.lane.name, g.job.Address, g.job.Message})
	}
	m.answered(g, e, time.Time{})
}
