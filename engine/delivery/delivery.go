package delivery

import (
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// phase is how far a delivery has come.
type phase uint8

const (
	// routing lasts while the outputs, the policy or a retry can still settle the delivery.
	routing phase = iota
	// parking means that only the store can settle it. Late answers from anywhere else are ignored.
	parking
	// parkedAfterSession means that the store has it, and that its session had ended by then.
	parkedAfterSession
	settled
)

// delivery is one source delivery on its way to being settled.
type delivery struct {
	*broker.Delivery
	attempt
	phase phase
	// session is source.endedSessions as it was when the delivery arrived.
	session int
	// size is the memory that it takes, with all that the pipeline has made of it.
	size broker.Window
	// turn is nil unless the delivery has a place in an ordered route's order.
	turn *turn
	// recordID is set once it is parked, and keptRecord if that is the record from which it was redriven.
	recordID   uint64
	keptRecord bool
}

// attempt is one try at a delivery. Only an ordered route makes several at one delivery.
type attempt struct {
	result *pipeline.Result
	// publishes are the sends to outputs, and unfinished counts those that have not ended.
	publishes  []*send
	unfinished int
	// failure is the worst so far in this attempt, and attempts counts the message's failures in all.
	failure  *message.Failure
	attempts int

	// pacedUntil is when the route's rate allowed the next message, once it had let this one go.
	pacedUntil time.Time

	askedPolicy bool
	diverted    bool
	// retryDelay is also the delay of a deferral.
	retryDelay time.Duration
	// withdrawn are the sends that left their destinations so that the message can be requeued, or with deferred so that it can be deferred.
	withdrawn      []*send
	deferred       bool
	requeueRefused bool
}

// send is one piece of a delivery's work at one destination. It can be tried many times.
type send struct {
	// job has only an ID and an Identity unless the destination is an output.
	job      broker.Job
	delivery *delivery
	// outgoing is what the pipeline made for an output. It is nil for any other destination.
	outgoing *pipeline.Outgoing
	// probes is the hold of its address, if it is that hold's probe. With holdsOutput, a fault of its address counts as the output's.
	probes      *addressHold
	holdsOutput bool
	// later are the parts with the same key that must wait for this one's confirm, on an ordered route.
	later       []pipeline.Outgoing
	destination *destination
	// evidence is from the last try.
	evidence broker.Evidence
	// firstTry and lastTry are the destination's count of sends at those tries.
	firstTry, lastTry uint64
	// maybeSent means that the destination may have the message from an earlier try or delivery.
	maybeSent bool
	// ownKey means that the job has a random identity, because another message has its content.
	ownKey bool
	// isolated means that nothing else may be in flight beside it. failuresAlone counts its failures while it was isolated.
	isolated      bool
	failuresAlone int
	// traced is nil unless the send is a publish of a traced attempt.
	traced *TracedSend
}

func (v *delivery) newSend(to *destination, job broker.Job) *send {
	return &send{job: job, delivery: v, destination: to, maybeSent: v.result.MaybeSent}
}

// newTask returns a send to a destination that is not an output.
func (v *delivery) newTask(to *destination) *send {
	return v.newSend(to, broker.Job{Identity: v.Identity})
}

// markMaybeSent notes that the destination may have the message already. The next copy then says so.
func (s *send) markMaybeSent() {
	if !s.maybeSent && s.job.Message != nil {
		s.job.Message = s.job.Message.MarkedResent()
	}
	s.maybeSent = true
}

// copyToRetry returns the delivery that s puts in a retry queue.
func (s *send) copyToRetry() *broker.Delivery {
	d := *s.delivery.Delivery
	if s.maybeSent {
		d.Message = d.Message.MarkedResent()
	}
	if s.destination.kind == toQueueTail {
		d.Deferred = s.delivery.deferred // a requeue goes to the source queue, and a retry to where the message came from
	}
	return &d
}

// addFailure records a failure. A permanent one replaces a retryable one.
func (v *delivery) addFailure(failure *message.Failure) {
	if v.failure == nil || v.failure.Reason.IsRetryable() && !failure.Reason.IsRetryable() {
		v.failure = failure
	}
}

// progress returns what the next attempt needs to know.
func (v *delivery) progress() broker.Progress {
	p := broker.Progress{Attempts: v.attempts, Confirmed: slices.Clone(v.Progress.Confirmed)}
	var parts []broker.PartKey
	for _, s := range v.publishes {
		switch key := s.outgoing.Part.Key; {
		case s.evidence.Outcome != broker.Confirmed:
		case key != 0:
			parts = append(parts, key)
		case !slices.Contains(p.Confirmed, s.destination.name):
			p.Confirmed = append(p.Confirmed, s.destination.name)
		}
	}
	p.ConfirmedParts = v.Progress.ConfirmedParts.With(parts...)
	return p
}

// evidence returns an answer of each output that gave one. Of several parts, it is that of the first that was not confirmed, or else the last.
func (v *delivery) evidence() map[string]broker.Evidence {
	all := map[string]broker.Evidence{}
	for _, s := range v.publishes {
		earlier, found := all[s.destination.name]
		if s.evidence.Outcome != "" && (!found || earlier.Outcome == broker.Confirmed) {
			all[s.destination.name] = s.evidence
		}
	}
	return all
}
