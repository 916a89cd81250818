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
	// Limited is Flowing, with messages that wait for a rate.
	Limited  State = "limited"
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
	// LongestWait is zero unless the route is ordered and has a message in flight.
	LongestWait KeyWait
	Addresses   AddressWait
}

// KeyWait describes the oldest unsettled message of an ordered route. It leaves out the key, which is the user's data.
type KeyWait struct {
	// Sequence is the message's place in its stream, or 0 on RabbitMQ.
	Sequence  uint64 `json:"sequence,omitempty"`
	MessageID string `json:"message_id"`
	// Since is when the route got it.
	Since    time.Time `json:"since"`
	Attempts int       `json:"attempts,omitempty"`
	// Behind counts the messages in the window that wait for it.
	Behind int `json:"behind"`
}

// AddressWait describes the addresses that are on hold.
type AddressWait struct {
	// Messages counts those in the window, and those that this machine has deferred and that are not due yet.
	Messages  int `json:"messages"`
	Addresses int `json:"addresses"`
	// Oldest is the hold that began first, if there is one. Address and Exchange are its own.
	Oldest   *Hold  `json:"oldest,omitempty"`
	Address  string `json:"address,omitempty"`
	Exchange string `json:"exchange,omitempty"`
}

func (m *Machine) addressWait() AddressWait {
	wait := AddressWait{Messages: m.deferred.total}
	for _, d := range m.destinations {
		wait.Messages += d.addresses.held()
		wait.Addresses += len(d.addresses.byAddress)
		if h := d.addresses.oldest; h != nil && (wait.Oldest == nil || h.hold.Since.Before(wait.Oldest.Since)) {
			wait.Oldest, wait.Address, wait.Exchange = h.hold, h.address.name, h.address.exchange
		}
	}
	return wait
}

// fullWindowHold returns the hold of an address if the window is full, has messages for it, and has not moved for a while.
func (m *Machine) fullWindowHold() *Hold {
	if m.source.unsettled < m.fullAt() || m.now.Sub(m.source.movedAt) < time.Second {
		return nil
	}
	for _, d := range m.destinations {
		for _, h := range d.addresses.byAddress {
			if !h.isIdle() {
				return h.hold
			}
		}
	}
	return nil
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
	s.LongestWait, s.Addresses = m.order.longestWait(), m.addressWait()
	for _, d := range m.destinations {
		s.Hold = cmp.Or(s.Hold, d.hold, d.quarantine.hold)
	}
	if m.now.Before(m.source.resumeAt) {
		s.Hold = cmp.Or(s.Hold, m.source.resumeHold)
	}
	s.Hold = cmp.Or(s.Hold, m.fullWindowHold())
	switch {
	case m.source.isDraining():
		s.State = Draining
	case m.source.halt != nil:
		s.State, s.Hold = Halted, m.source.halt
	case s.Hold != nil:
		s.State = Holding
	case m.source.session == sessionNone:
		s.State = Starting
	case m.rates.limitedUntil().After(m.now):
		s.State = Limited
	}
	return s
}
