package delivery

import (
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// TracedSend is what the span of one publish needs.
type TracedSend struct {
	// Output is a place in Rules.Outputs. Part is 0 for a whole message.
	Output int
	Part   broker.PartKey
	// Began is the start of the first try, and Ended the answer to the last, whose Evidence this is. A request has no Evidence.
	Began, Ended time.Time
	Tries        int
	Evidence     broker.Evidence
	// Propagated means that the last try had the headers from Trace.Propagate.
	Propagated bool
	// MayHaveArrived means that a consumer may get the message from one of the tries.
	MayHaveArrived bool
}

// propagateTrace gives the send of a sampled message the headers of its span.
func (s *send) propagateTrace() {
	trace := s.delivery.result.Trace
	if trace == nil {
		return
	}
	s.traced = &TracedSend{Output: s.destination.index, Part: s.outgoing.Part.Key}
	s.job.Message = trace.Propagate(s.traced.Output, s.traced.Part, s.job.Message)
	s.traced.Propagated = s.job.Message != s.outgoing.Job.Message
}

func (t *TracedSend) onTry(now time.Time) {
	if t.Tries == 0 {
		t.Began = now
	}
	t.Tries++
}

func (t *TracedSend) onAnswer(e *broker.Evidence, now time.Time) {
	t.Ended, t.Evidence = now, *e
	t.MayHaveArrived = t.MayHaveArrived || e.Outcome != broker.Rejected || e.Partial || e.Resent
}

// mayFitWithoutTrace reports whether the last try was too large, perhaps only because of the headers of its span.
func (s *send) mayFitWithoutTrace() bool {
	e := &s.evidence
	tooLarge := e.Cause == broker.Oversized && !e.BodyAlone || e.MaybeMessageFault == message.TooLarge
	return s.traced != nil && s.traced.Propagated && e.Outcome == broker.Rejected && tooLarge
}

// sendWithoutTrace sends the message again with the headers that it has when nothing is traced.
func (m *Machine) sendWithoutTrace(s *send) {
	plain := *s.job.Message
	plain.Headers = s.outgoing.Job.Message.Headers
	s.job.Message, s.traced.Propagated = &plain, false
	if m.isRouting(s.delivery) {
		m.enqueue(s)
	}
}

// tracedSends returns the attempt's publishes that have been answered.
func (v *delivery) tracedSends() []TracedSend {
	sends := make([]TracedSend, 0, len(v.publishes))
	for _, s := range v.publishes {
		if s.traced != nil && !s.traced.Ended.IsZero() {
			sends = append(sends, *s.traced)
		}
	}
	return sends
}
