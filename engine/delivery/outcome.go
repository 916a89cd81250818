package delivery

import (
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// maxOutcomeSends bounds the Sends of an Outcome, since a message may have thousands of parts.
const maxOutcomeSends = 16

// Outcome is what became of one delivery, or of one request. Nothing changes it once it is made.
type Outcome struct {
	At time.Time
	// Message is as it came from the source. Sequence is its place in its stream, or 0.
	Message  *message.Message
	Death    *message.Death
	Sequence uint64
	// Disposition is set for a delivery, and Request for a request.
	Disposition broker.Disposition
	Request     broker.RequestOutcome
	// Sends are this attempt's publishes, and MoreSends counts those that are left out.
	Sends     []OutcomeSend
	MoreSends int
	// Failure is nil unless the message failed. Attempts counts its failures so far.
	Failure  *message.Failure
	Attempts int
	// Delay goes with Retried and Deferred, RecordID with Parked, and Took with a request.
	Delay    time.Duration
	RecordID uint64
	Took     time.Duration
	// Trace is nil unless the attempt is traced. TracedSends then has all its publishes.
	Trace       broker.Trace
	TracedSends []TracedSend
}

// OutcomeSend is one publish. Exchange is set if the output's exchange is a template.
type OutcomeSend struct {
	Output, Exchange, Address string
	// Evidence is zero for a request, and for a publish that was never tried.
	Evidence broker.Evidence
}

// WantOutcomes says whether the following steps put every message in Effects.Outcomes. It changes nothing else that they do.
func (m *Machine) WantOutcomes(wanted bool) { m.wantsOutcomes = wanted }

func (v *delivery) outcome(how broker.Disposition, now time.Time) *Outcome {
	o := &Outcome{
		At: now, Message: v.Message, Death: v.Death, Sequence: v.Sequence, Disposition: how,
		Failure: v.failure, Attempts: v.attempts, RecordID: v.recordID, MoreSends: max(len(v.publishes)-maxOutcomeSends, 0),
	}
	if v.result.Trace != nil {
		o.Trace, o.TracedSends = v.result.Trace, v.tracedSends()
	}
	if how == broker.Retried || how == broker.Deferred {
		o.Delay = v.retryDelay
	}
	for _, s := range v.publishes[:len(v.publishes)-o.MoreSends] {
		o.Sends = append(o.Sends, OutcomeSend{Output: s.destination.name, Exchange: s.job.Exchange, Address: s.job.Address, Evidence: s.evidence})
	}
	return o
}
