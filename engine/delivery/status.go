package delivery

import (
	"cmp"
	"time"

	"wasmrouter/engine/broker"
)

// State is what a route is doing, as operators see it.
type State string

// The states that the machine knows.
const (
	Starting State = "starting"
	Flowing  State = "flowing"
	Holding  State = "holding"
	Halted   State = "halted"
	Draining State = "draining"
)

// Status is a route at one moment.
type Status struct {
	State State
	// Hold is set if the route is holding or halted.
	Hold     *Hold
	InFlight int
	Stats    Stats
}

// Hold says why messages are waiting. The machine never changes one that it has given out.
type Hold struct {
	// On is an output's name, "source", "store", "retry" or "guest".
	On     string       `json:"on"`
	Cause  broker.Cause `json:"cause"`
	Detail string       `json:"detail"`
	Since  time.Time    `json:"since"`
}

// continueHold returns a hold with the latest cause. It began when earlier did, or now if that is nil.
func continueHold(earlier *Hold, on string, cause broker.Evidence, now time.Time) *Hold {
	hold := &Hold{On: on, Cause: cause.Cause, Detail: cause.Detail, Since: now}
	if earlier != nil {
		hold.Since = earlier.Since
	}
	return hold
}

// Stats counts what a route has done.
type Stats struct {
	// Settled is indexed by broker.Disposition.
	Settled [broker.DispositionCount]uint64
	// Parts counts the parts of the messages that were delivered or dropped, and DroppedParts those among them that no output got.
	Parts, DroppedParts uint64
	// Returned counts deliveries that went back to the source unsettled.
	Returned uint64
	// PastLimit counts deliveries after the one that was thought to be the broker's last.
	PastLimit uint64
	Holds     uint64
	// Deduplicated counts resends that a stream already had.
	Deduplicated uint64
	// MaybeDuplicated counts publishes that were sent again although the broker may have kept them.
	MaybeDuplicated uint64
}

// Status returns the route's status after the last Step.
func (m *Machine) Status() Status {
	s := Status{State: Flowing, Hold: m.source.interruption, InFlight: m.source.unsettled, Stats: m.stats}
	for _, d := range m.destinations {
		s.Hold = cmp.Or(s.Hold, d.hold, d.quarantine.hold)
	}
	switch {
	case m.source.isDraining():
		s.State = Draining
	case m.source.halt != nil:
		s.State, s.Hold = Halted, m.source.halt
	case s.Hold != nil:
		s.State = Holding
	case m.source.session == sessionNone:
		s.State = Starting
	}
	return s
}
