package delivery

import (
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// Event is something that happened outside the machine. It is one of the types in this file.
type Event interface{ event() }

// Events from the source.
type (
	// SessionOpened says that the source has a new session.
	SessionOpened struct{}
	// Received has deliveries that have been through the pipeline, in the source's order.
	Received struct{ Results []*pipeline.Result }
	// DeliveredAgain says that an unsettled message has used up another delivery.
	DeliveredAgain broker.DeliveredAgain
	// SourceInterrupted says that no deliveries can come for now. On is "source" or "guest".
	SourceInterrupted struct {
		On  string
		Err error
	}
	// SourceRecovered follows SourceInterrupted.
	SourceRecovered struct{}
	// SourceExhausted says that the session has no more deliveries.
	SourceExhausted struct{}
	// SessionEnded says that the broker has taken back every unsettled delivery.
	SessionEnded struct{ Err error }
)

// Events that answer effects.
type (
	// Published answers Publish.
	Published struct{ Results []broker.Result }
	// OutputBlocked says that a broker has stopped taking publishes. Those in flight are still to be answered.
	OutputBlocked struct {
		Output int
		Cause  broker.Evidence
	}
	// OutputChecked answers CheckOutput.
	OutputChecked struct {
		Output int
		Err    error
	}
	// TaskAnswered answers Park and ScheduleRetry. It also answers AskPolicy, LoadProgress and Reprocess after an outage.
	TaskAnswered struct {
		ID       uint64
		Evidence broker.Evidence
	}
	// PolicyAnswered answers AskPolicy.
	PolicyAnswered struct {
		ID     uint64
		Advice pipeline.Advice
	}
	// Reprocessed answers Reprocess.
	Reprocessed struct {
		ID     uint64
		Result *pipeline.Result
	}
	// ProgressLoaded answers LoadProgress. Failure is set if the store's entry cannot be read.
	ProgressLoaded struct {
		ID       uint64
		Progress broker.Progress
		Failure  *message.Failure
	}
)

// ReplicasCounted says how many replicas share the route's rates, this one included. Until then the machine has them to itself.
type ReplicasCounted struct{ Replicas int }

// ShareChanged gives the route's share of the memory budget. Until then the machine has the budget to itself.
type ShareChanged struct{ Share broker.Window }

// ProcessWoke says when the whole process last went on after it had been frozen, as by SIGSTOP.
type ProcessWoke struct{ At time.Time }

// DrainRequested asks the route to finish the messages in flight and stop.
type DrainRequested struct{}

func (SessionOpened) event()     {}
func (Received) event()          {}
func (DeliveredAgain) event()    {}
func (SourceInterrupted) event() {}
func (SourceRecovered) event()   {}
func (SourceExhausted) event()   {}
func (SessionEnded) event()      {}
func (Published) event()         {}
func (OutputBlocked) event()     {}
func (OutputChecked) event()     {}
func (TaskAnswered) event()      {}
func (PolicyAnswered) event()    {}
func (ProgressLoaded) event()    {}
func (Reprocessed) event()       {}
func (ReplicasCounted) event()   {}
func (ShareChanged) event()      {}
func (ProcessWoke) event()       {}
func (DrainRequested) event()    {}
