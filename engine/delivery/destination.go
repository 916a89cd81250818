package delivery

import (
	"slices"
	"time"

	"wasmrouter/engine/broker"
)

// The wait between probes doubles from firstBackoff to lastBackoff. lastBackoff is short,
// because it is how long a route may stay idle after its destination is back.
const (
	firstBackoff = 50 * time.Millisecond
	lastBackoff  = 2 * time.Second
)

// destinationKind is what a destination does with a send.
type destinationKind uint8

const (
	toOutput destinationKind = iota
	toPolicy
	toRetry
	toStore
	// toQueueTail requeues or defers a message. See limit.go and deferral.go.
	toQueueTail
	// toPipeline processes an ordered route's message again for its retry.
	toPipeline
)

// destinationState is the state of a destination's circuit breaker. Every state but healthy is a hold.
type destinationState uint8

const (
	// healthy sends as much as the window allows.
	healthy destinationState = iota
	// probing follows a failure. It sends one message at a time, with a growing pause, until one is answered.
	probing
	// checking is an output that has no message to probe with, and waits for CheckOutput.
	checking
	// recovering has been answered again, and sends what was held. Each answer widens the window
	// by one, so that a destination with little room is not sent the whole window again.
	recovering
)

// destination is an output, the policy, the retries, the requeues, the pipeline or the store. It decides how much may be in flight there.
type destination struct {
	kind destinationKind
	name string
	// index is the place in Machine.destinations, which for an output is its place in Rules.Outputs.
	index int

	state destinationState
	// hold is nil while the state is healthy.
	hold    *Hold
	backoff time.Duration
	probeAt time.Time
	// stopsFetching is whether the route takes nothing from its source while the hold lasts.
	stopsFetching bool

	waiting  []*send
	inFlight int
	// isolating means that the one send in flight must stay alone.
	isolating         bool
	window, maxWindow int
	// quickestConfirm is 0 until an output has confirmed.
	quickestConfirm time.Duration

	// tries counts what was sent. failedAt is that count at the last failure, and lastConfirmed the highest that was confirmed.
	tries, failedAt, lastConfirmed uint64

	quarantine quarantine
	addresses  addressHolds
	pacer      pacer
}

// isDown reports whether the destination has failed and not answered since.
func (d *destination) isDown() bool { return d.state == probing || d.state == checking }

func (d *destination) isIdle() bool {
	return d.inFlight == 0 && len(d.waiting) == 0 && d.state != checking
}

// next returns the send to start now, if any.
func (d *destination) next(now time.Time) *send {
	if !d.canStart(now) {
		d.pacer.rest()
		return nil
	}
	if !d.pacer.take(now, 1) {
		return nil
	}
	s := d.waiting[0]
	d.waiting[0] = nil
	d.waiting = d.waiting[1:]
	d.inFlight++
	d.tries++
	d.isolating = s.isolated
	s.lastTry = d.tries
	if s.firstTry == 0 {
		s.firstTry = d.tries
	}
	return s
}

// canStart reports whether a send waits for nothing but a rate.
func (d *destination) canStart(now time.Time) bool {
	return len(d.waiting) > 0 && d.hasRoomFor(d.waiting[0], now)
}

func (d *destination) hasRoomFor(s *send, now time.Time) bool {
	switch {
	case d.state == checking, d.isolating:
		return false
	case d.state == probing:
		return d.inFlight == 0 && !now.Before(d.probeAt)
	case s.isolated:
		return d.inFlight == 0
	default:
		return d.inFlight < d.window
	}
}

// sentSinceFailure reports whether the answer to s says anything about the destination as it is now.
func (d *destination) sentSinceFailure(s *send) bool { return s.lastTry > d.failedAt }

// onAnswer takes a send out of flight. works is whether the answer shows that the destination works.
func (d *destination) onAnswer(s *send, works bool) {
	d.inFlight--
	d.isolating = false
	if s.evidence.Outcome == broker.Confirmed {
		d.lastConfirmed = max(d.lastConfirmed, s.lastTry)
	}
	if s.evidence.Outcome == broker.Rejected && !s.evidence.Partial && s.lastTry == d.tries {
		d.pacer.giveBack(1)
	}
	if !works || !d.sentSinceFailure(s) {
		return
	}
	d.window, d.backoff = min(d.window+1, d.maxWindow), 0
	if d.state == probing {
		d.state = recovering
	}
}

// startHold begins a hold, or prolongs it.
func (d *destination) startHold(cause broker.Evidence, now time.Time) {
	if d.state != checking {
		d.state = probing
	}
	d.window, d.failedAt = 0, d.tries
	d.backoff = min(max(2*d.backoff, firstBackoff), lastBackoff)
	d.probeAt = now.Add(d.backoff)
	d.hold = continueHold(d.hold, d.name, cause, now)
	if d.kind == toOutput {
		d.stopsFetching = true
	}
}

// holdIsOver reports whether all that was held has gone through. An output must also have been seen to work again.
func (d *destination) holdIsOver() bool {
	return d.isIdle() && (d.state == recovering || d.state == probing && d.kind != toOutput)
}

func (d *destination) endHold() {
	d.state, d.hold, d.stopsFetching, d.window = healthy, nil, false, max(d.window, 1)
}

// needsCheck reports whether a probe is due, and there is no message to send as one.
func (d *destination) needsCheck(now time.Time) bool {
	return d.state == probing && d.isIdle() && !now.Before(d.probeAt)
}

// wakeAt returns when the destination has something to do without an event, or the zero time.
func (d *destination) wakeAt() (at time.Time) {
	if d.quarantine.hold != nil {
		at = d.quarantine.releaseAt
	}
	if d.state == probing && d.inFlight == 0 && !d.pacer.backlogged {
		at = earliest(at, d.probeAt)
	}
	return at
}

// remove takes the sends that match out of the queue and returns them.
func (d *destination) remove(match func(*send) bool) []*send {
	var removed []*send
	d.waiting = slices.DeleteFunc(d.waiting, func(s *send) bool {
		if !match(s) {
			return false
		}
		removed = append(removed, s)
		return true
	})
	return removed
}
