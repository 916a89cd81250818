package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// maxHops is how many routes a message may pass before it counts as looping.
const maxHops = 16

// Decision is where one message goes. It is made before anything is published.
type Decision struct {
	// Message is what the outputs get: this route's mark and the guest's headers are on it.
	Message Envelope
	Targets []Target
	// Failure is set if the message can go nowhere.
	Failure *Failure
	// Dropped is set if the user's own rule drops the message.
	Dropped Fate

	classified bool
	one        [1]Target // backs Targets in the usual case
}

// Target is one chosen output.
type Target struct {
	// Output is an index into Rules.Outputs.
	Output  int
	Address string
	// Failure is set if the message has no valid address there.
	Failure *Failure
}

// Decide routes a message into d. classifier may be nil. It fails if ctx ends, or with the classifier's *Outage.
func (r *Rules) Decide(ctx context.Context, classifier Classifier, m *Envelope, d *Decision) error {
	r.mark(m, d)
	switch {
	case m.Hops >= maxHops:
		d.Failure = Fail(Loop, fmt.Sprintf("it has passed %d routes, last %q", m.Hops, m.Route))
		return nil
	case classifier == nil:
		r.choose(d, nil)
		return nil
	}
	d.classified = true
	verdict, err := classifier.Classify(ctx, m)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, ok := errors.AsType[*Outage](err); ok {
		return err
	}
	switch {
	case err != nil:
		d.Failure = asFailure(err, GuestFailed)
	case verdict.Choice == Drop:
		d.Dropped = Dropped
	case verdict.Choice == Refuse:
		d.Failure = Fail(Refused, verdict.Reason)
	default:
		if d.Failure = r.vet(verdict); d.Failure == nil {
			if len(verdict.Headers) > 0 {
				d.Message.Headers = m.Headers.With(verdict.Headers...)
			}
			r.choose(d, &verdict)
		}
	}
	return nil
}

func (r *Rules) mark(m *Envelope, d *Decision) {
	d.Message = *m
	d.Message.Route, d.Message.Hops = r.Name, m.Hops+1
}

// vet refuses a verdict that names what a guest may not.
func (r *Rules) vet(v Verdict) *Failure {
	for _, name := range v.Outputs {
		if r.output(name) < 0 {
			return Fail(GuestFailed, fmt.Sprintf("the guest named output %q, which route %q does not have", name, r.Name))
		}
	}
	for _, h := range v.Headers {
		if failure := VetHeader(h.Name); failure != nil {
			return failure
		}
	}
	return nil
}

// VetHeader refuses a header that a guest may not set.
func VetHeader(name string) *Failure {
	if name == "" || Reserved(name) {
		return Fail(GuestFailed, fmt.Sprintf("the guest set header %q, which is reserved", name))
	}
	return nil
}

func (r *Rules) output(name string) int {
	return slices.IndexFunc(r.Outputs, func(o OutputRule) bool { return o.Name == name })
}

// choose applies `when` and `otherwise`, to the outputs that v names if there is one.
func (r *Rules) choose(d *Decision, v *Verdict) {
	var facts *Facts
	d.Targets = d.one[:0]
	for _, otherwise := range [...]bool{false, true} {
		for i := range r.Outputs {
			out := &r.Outputs[i]
			if out.Otherwise != otherwise || v != nil && !slices.Contains(v.Outputs, out.Name) {
				continue
			}
			if out.When != nil {
				if facts == nil {
					facts = NewFacts(&d.Message)
				}
				holds, err := out.When.Holds(facts)
				if err != nil {
					d.Targets, d.Failure = nil, asFailure(err, ConditionFailed).at(out.Name)
					return
				}
				if !holds {
					continue
				}
			}
			d.Targets = append(d.Targets, r.target(i, &d.Message))
		}
		if len(d.Targets) > 0 {
			return
		}
	}
	if r.DropUnmatched {
		d.Dropped = Dropped
	} else {
		d.Failure = Fail(Unmatched, "no output takes this message")
	}
}

func (r *Rules) target(output int, m *Envelope) Target {
	address, err := r.Outputs[output].Address.Render(m)
	if err != nil {
		return Target{Output: output, Failure: asFailure(err, BadAddress)}
	}
	return Target{Output: output, Address: address}
}

func asFailure(err error, otherwise Reason) *Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f
	}
	return Fail(otherwise, err.Error())
}

// at returns a copy of f that blames an output.
func (f *Failure) at(output string) *Failure {
	return &Failure{Reason: f.Reason, Detail: f.Detail, Summary: f.Summary, Output: output}
}
