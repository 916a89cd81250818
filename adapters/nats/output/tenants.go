package output

import (
	"fmt"
	"slices"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// Under hold = "address", a stream that takes only some of the output's subjects is a tenant's. Its faults are
// reported as those of one address, and cost a look-up of that stream, where others cost a survey of all.

// takesEverySubject reports whether the filters leave no subject of the output for another stream.
func (o *Output) takesEverySubject(filters []string) bool {
	return !slices.ContainsFunc(o.patterns, func(pattern string) bool { return !natsconn.AnyCovers(filters, pattern) })
}

// servesWholeOutput reports whether the output has no other stream, and can get none.
func (o *Output) servesWholeOutput(t *target) bool {
	return o.hasOneStream() || o.takesEverySubject(t.conf.Subjects)
}

func (o *Output) isTenant(t *target) bool { return o.holdsAddresses && !o.servesWholeOutput(t) }

// markStale has a stream looked at again soon, since what was seen of it may be why a message was refused.
func (p *publisher) markStale(t *target) {
	if p.isTenant(t) {
		t.stale = true
	} else {
		p.streamsStale = true
	}
}

// onRefusal completes the evidence of a publish that was not confirmed, and notes what must be looked up again.
func (p *publisher) onRefusal(sent publish, e broker.Evidence) broker.Evidence {
	switch t := sent.target; {
	case e.Cause == broker.Nacked:
		p.markStale(t) // max_bytes may have been lowered
		e.WholeOutput = e.WholeOutput || p.servesWholeOutput(t)
	case e.Cause == broker.Missing && p.isTenant(t):
		if p.streams != nil {
			p.streams.targets = slices.DeleteFunc(p.streams.targets, func(other *target) bool { return other == t })
		}
		return p.maybeSubjectFault(e)
	case e.Cause == broker.Missing, e.Cause == broker.Unfit:
		p.streams, e.WholeOutput = nil, p.servesWholeOutput(t)
	}
	return e
}

// streamGone is the evidence for a subject that had a stream, and has none.
func (p *publisher) streamGone(subject string) broker.Evidence {
	e := p.maybeSubjectFault(broker.Unsent(broker.Missing, fmt.Sprintf("the stream that took %q is gone", subject)))
	if p.holdsAddresses && len(p.streams.targets) == 0 && p.takesEverySubject(p.knownFilters) {
		e.WholeOutput, p.streamsStale = true, true
	}
	return e
}

// noConsumer is the evidence for a subject that an interest stream would not keep.
// A consumer is a tenant too, even of the only stream, unless that has no consumer for the output at all.
func (p *publisher) noConsumer(t *target, subject string) broker.Evidence {
	p.markStale(t)
	cause := broker.Unfit
	if p.isTenant(t) || p.holdsAddresses && p.isUsable(t) {
		cause = broker.Missing
	}
	return p.maybeSubjectFault(broker.Unsent(cause, noConsumerText(t.conf.Name, subject)))
}
