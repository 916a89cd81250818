package engine

import (
	"slices"
	"time"
)

// The wait between probes doubles from the first to the last. The last is short
// because it is how long a route may lag behind its destination's return.
const (
	firstBackoff = 50 * time.Millisecond
	lastBackoff  = 2 * time.Second
)

// asideWait is the pause between tries at legs that were set aside.
const asideWait = 500 * time.Millisecond

// duty is what a lane does with a leg.
type duty uint8

const (
	publishing duty = iota
	ruling
	delaying
	parking
	requeuing
)

// lane is the way to one destination: an output, the policy, the retry queues
// or the store. It decides how much may be in flight there.
//
// A failure of the destination closes the lane. It then lets one probe through
// at a time, under backoff. Each answer after that widens it by one, so that a
// destination with little room is not sent the whole window again.
type lane struct {
	duty duty
	// name, output and scope describe a publishing lane.
	name   string
	output int
	scope  string

	waiting []*leg
	out     int  // legs in flight
	solo    bool // the leg in flight must stay alone
	width   int  // 0 while closed
	widest  int

	// sends counts legs sent. closedAt is the count at the last closing, and
	// confirmed the highest count that was confirmed.
	sends, closedAt, confirmed uint64

	// hold is set from a closing until all that was held has gone through.
	hold       *Hold
	backoff    time.Duration
	probeAt    time.Time
	inspecting bool
	// stopsIntake is whether the route fetches nothing while the hold lasts.
	stopsIntake bool

	// aside are legs that may be failing for a reason of their own. They wait without closing the lane,
	// as it takes other messages to tell a bad message from an outage.
	aside     []*leg
	asideHold *Hold
	asideAt   time.Time
}

// Hold says why messages are waiting for a destination.
type Hold struct {
	// On is an output's name, "source", "store", "retry" or "guest".
	On     string    `json:"on"`
	Cause  Cause     `json:"cause"`
	Detail string    `json:"detail"`
	Since  time.Time `json:"since"`
}

// next returns the leg to send now, if any.
func (l *lane) next(now time.Time) *leg {
	if len(l.waiting) == 0 || l.solo || l.inspecting {
		return nil
	}
	g := l.waiting[0]
	switch {
	case l.width == 0 && (l.out > 0 || now.Before(l.probeAt)):
		return nil
	case l.width > 0 && (l.out >= l.width || g.alone && l.out > 0):
		return nil
	}
	l.waiting[0] = nil
	l.waiting = l.waiting[1:]
	l.out++
	l.sends++
	l.solo = g.alone
	if g.lastSend = l.sends; g.firstSend == 0 {
		g.firstSend = l.sends
	}
	return g
}

// landed takes a leg out of flight. answered is whether the destination showed
// that it works.
func (l *lane) landed(g *leg, answered bool) {
	l.out--
	l.solo = false
	if g.evidence.Outcome == Confirmed {
		l.confirmed = max(l.confirmed, g.lastSend)
	}
	// An answer to something sent before the closing says nothing about now.
	if answered && g.lastSend > l.closedAt {
		l.width = min(l.width+1, l.widest)
		l.backoff = 0
	}
}

// close starts a hold, or prolongs it.
func (l *lane) close(e Evidence, now time.Time) {
	l.backoff = min(max(2*l.backoff, firstBackoff), lastBackoff)
	l.probeAt = now.Add(l.backoff)
	l.width, l.closedAt = 0, l.sends
	hold := Hold{On: l.name, Cause: e.Cause, Detail: e.Detail, Since: now}
	if l.hold != nil {
		hold.Since = l.hold.Since
	}
	l.hold = &hold
	l.stopsIntake = l.stopsIntake || l.duty == publishing
}

func (l *lane) setAside(g *leg, now time.Time) {
	if l.asideHold == nil {
		l.asideHold = &Hold{On: l.name, Cause: g.evidence.Cause, Detail: g.evidence.Detail, Since: now}
		l.asideAt = now.Add(asideWait)
	}
	l.aside = append(l.aside, g)
}

// overtaken reports whether something sent after g was confirmed.
func (l *lane) overtaken(g *leg) bool { return l.confirmed > g.firstSend }

// recall queues the legs that were set aside and have been overtaken, and one more as a probe.
func (l *lane) recall(now time.Time) {
	if l.asideHold == nil || now.Before(l.asideAt) {
		return
	}
	l.asideAt = now.Add(asideWait)
	if len(l.aside) == 0 && !slices.ContainsFunc(l.waiting, func(g *leg) bool { return g.alone }) && !l.solo {
		l.asideHold = nil
	}
	probe := l.width > 0
	l.aside = slices.DeleteFunc(l.aside, func(g *leg) bool {
		if !probe && !l.overtaken(g) {
			return false
		}
		l.waiting, probe = append(l.waiting, g), false
		return true
	})
}

func (l *lane) idle() bool { return l.out == 0 && len(l.waiting) == 0 && !l.inspecting }

// remove takes the legs that match out of the queue and returns them.
func (l *lane) remove(match func(*leg) bool) []*leg {
	var removed []*leg
	l.waiting = slices.DeleteFunc(l.waiting, func(g *leg) bool {
		if !match(g) {
			return false
		}
		removed = append(removed, g)
		return true
	})
	return removed
}
