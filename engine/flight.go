package engine

import (
	"slices"
	"time"
)

// flight is one delivery on its way to being settled.
type flight struct {
	*Delivery
	decision Decision
	// payload is the hash of the message's id and body, for marks.
	payload uint64
	// maybeSent means that the message may have been published before this delivery, by this route or by the one before it.
	maybeSent bool
	// attemptsAtSource is Progress.Attempts as the source gave it.
	attemptsAtSource int
	// session is the machine's count of sessions when the delivery arrived.
	session int
	// legs are the publishes to outputs, and open counts those not yet finished.
	legs []*leg
	open int
	// failure is the worst so far in this delivery.
	failure  *Failure
	attempts int
	ruled    bool // the policy has been asked
	diverted bool
	delay    time.Duration
	settled  bool
	// parking means that it has gone to the store's lane, and recorded that the store has it.
	parking, recorded bool
	record            uint64
	// withdrawn are the legs that left their lanes so that the message can be requeued.
	withdrawn      []*leg
	requeueRefused bool

	first    leg // backs legs in the usual case
	firstRef [1]*leg
}

// leg is one piece of a flight's work in one lane.
type leg struct {
	job Job
	// message backs job.Message.
	message Envelope
	flight  *flight
	lane    *lane
	// maybeSent means that the destination may have the message from an earlier try or delivery.
	maybeSent bool
	// evidence is from the last try.
	evidence Evidence
	// firstSend and lastSend are the lane's count of sends at those tries.
	firstSend, lastSend uint64
	// alone means that nothing else may be in flight beside it.
	alone   bool
	strikes int
}

func (f *flight) newLeg(l *lane) *leg {
	g := &f.first
	if len(f.legs) == 0 {
		f.legs = f.firstRef[:0]
	} else {
		g = new(leg)
	}
	g.flight, g.lane, g.maybeSent = f, l, f.maybeSent
	f.legs = append(f.legs, g)
	return g
}

// newErrand returns a leg for a lane that is not an output's.
func (f *flight) newErrand(l *lane) *leg {
	return &leg{job: Job{Identity: f.Identity}, flight: f, lane: l, maybeSent: f.maybeSent}
}

// blame records a failure. One that is for good outranks one that may heal.
func (f *flight) blame(failure *Failure) {
	if f.failure == nil || f.failure.Reason.mayHeal() && !failure.Reason.mayHeal() {
		f.failure = failure
	}
}

func (f *flight) progress() Progress {
	p := Progress{Attempts: f.attempts, Confirmed: slices.Clone(f.Progress.Confirmed)}
	for _, g := range f.legs {
		if g.evidence.Outcome == Confirmed {
			p.Confirmed = append(p.Confirmed, g.lane.name)
		}
	}
	return p
}

func (f *flight) evidence() map[string]Evidence {
	all := make(map[string]Evidence, len(f.legs))
	for _, g := range f.legs {
		if g.evidence.Outcome != "" {
			all[g.lane.name] = g.evidence
		}
	}
	return all
}

// Fate is how a delivery was settled.
type Fate uint8

// The fates. The zero Fate is none of them.
const (
	Delivered Fate = iota + 1
	Parked
	Retried
	// Dropped is by the classifier or `unmatched`, Ignored by `ignore_from`, Discarded by the policy.
	Dropped
	Ignored
	Discarded
	// DeadLettered is by `native_dead_letter`.
	DeadLettered
	// Requeued is copied to the tail of its queue, to keep it from the queue's delivery limit.
	Requeued
	fates
)

func (f Fate) String() string {
	return [fates]string{"", "delivered", "parked", "retried", "dropped", "ignored", "discarded", "dead_lettered", "requeued"}[f]
}

// Tally counts what a route has done.
type Tally struct {
	// Settled is indexed by Fate.
	Settled [fates]uint64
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
