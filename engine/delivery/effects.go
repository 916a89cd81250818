package delivery

import (
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// Effects is what one Step asks for.
type Effects struct {
	// Demand must reach the session before Settlements do. Otherwise the room that they make would be refilled during a hold.
	Demand      broker.Demand
	Settlements []broker.Settlement
	Publishes   []Publish
	// Tasks may run side by side. Each is answered by one event.
	Tasks []Task
	// Forget has the progress keys of settled messages, whose entries in the store are no longer needed.
	Forget []message.Identity
	// Failures are the messages that were settled after a failure, for the log.
	Failures []Failure
	// Outcomes has every message that was settled, after WantOutcomes. Otherwise it has only those that are traced.
	Outcomes []*Outcome

	// WakeAt is when to call Step again if nothing else happens first. The zero time means never.
	WakeAt time.Time
	// Done means that the route has nothing more to do. Abandoned then has the
	// messages that were neither delivered nor parked on their final delivery.
	Done      bool
	Abandoned []*broker.Delivery
}

func (e *Effects) reset() {
	clear(e.Publishes)
	clear(e.Tasks)
	clear(e.Failures)
	clear(e.Outcomes)
	*e = Effects{
		Settlements: e.Settlements[:0], Publishes: e.Publishes[:0], Tasks: e.Tasks[:0], Forget: e.Forget[:0], Failures: e.Failures[:0],
		Outcomes: e.Outcomes[:0],
	}
}

// Publish sends one message to the output at that place in Rules.Outputs.
type Publish struct {
	Output int
	Job    *broker.Job
}

// Task is one of AskPolicy, ScheduleRetry, LoadProgress, Reprocess, Park and CheckOutput.
type Task interface{ task() }

type (
	// AskPolicy asks the dead-letter policy about a failure.
	AskPolicy struct {
		ID       uint64
		Result   *pipeline.Result
		Failure  message.Failure
		Attempts int
	}
	// ScheduleRetry saves a message's progress. If Copy is set, it publishes a copy of the message
	// with that progress to a retry queue. Otherwise it writes the progress to the store.
	ScheduleRetry struct {
		ID       uint64
		Copy     bool
		Delivery *broker.Delivery
		Progress broker.Progress
		Delay    time.Duration
	}
	// LoadProgress reads from the store the progress of a message that failed before it was known.
	LoadProgress struct {
		ID       uint64
		Delivery *broker.Delivery
	}
	// Reprocess takes a delivery through the pipeline again, for a retry on an ordered route.
	Reprocess struct {
		ID       uint64
		Delivery *broker.Delivery
	}
	// Park stores a message that cannot be delivered. The flags say which guests saw it.
	Park struct {
		ID                      uint64
		Message                 *Undelivered
		Classified, AskedPolicy bool
	}
	// CheckOutput prepares an output that is on hold, and has no message to be probed with.
	CheckOutput struct{ Output int }
)

func (AskPolicy) task()     {}
func (ScheduleRetry) task() {}
func (LoadProgress) task()  {}
func (Reprocess) task()     {}
func (Park) task()          {}
func (CheckOutput) task()   {}

// Undelivered is a message to park, and all that is known about why.
type Undelivered struct {
	Route    string
	Delivery *broker.Delivery
	// Key is the duplicate key for the record.
	Key      string
	Failure  message.Failure
	Progress broker.Progress
	// Evidence has the last publish to each output that this delivery tried.
	Evidence map[string]broker.Evidence
	// Guests has the digest of each guest that saw the message, by its role. The route fills it in.
	Guests map[string]string
}

// Failure is how a message that failed was settled.
type Failure struct {
	message.Failure
	Disposition broker.Disposition
	MessageID   string
	// Progress includes this delivery's attempt and confirms.
	Progress broker.Progress
	// Evidence is from the output that is to blame, if one is.
	Evidence broker.Evidence
	// RetryDelay goes with Retried, and RecordID with Parked.
	RetryDelay time.Duration
	RecordID   uint64
	// KeptRecord means that a redriven message still has its old record, which does not have this failure.
	KeptRecord bool
}
