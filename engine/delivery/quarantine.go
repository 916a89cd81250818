package delivery

import (
	"slices"
	"time"
)

// quarantineWait is the pause between tries at quarantined sends.
const quarantineWait = 500 * time.Millisecond

// quarantine has the sends of one output whose fault is unclear, such as a subject that is denied.
// They wait without stopping the output, since it takes other messages to tell a bad message from an outage.
type quarantine struct {
	sends []*send
	// hold is set for as long as such a send is waiting or being tried.
	hold      *Hold
	releaseAt time.Time
}

func (d *destination) quarantineSend(s *send, now time.Time) {
	q := &d.quarantine
	if q.hold == nil {
		q.hold, q.releaseAt = continueHold(nil, d.name, s.evidence, now), now.Add(quarantineWait)
	}
	q.sends = append(q.sends, s)
}

// confirmedLaterThan reports whether something that was sent after s has been confirmed.
func (d *destination) confirmedLaterThan(s *send) bool { return d.lastConfirmed > s.firstTry }

// releaseQuarantined queues each send after which the output has confirmed another, because
// its message is then the likely cause. Unless the output is down, it queues at least one send, as a probe.
func (d *destination) releaseQuarantined(now time.Time) {
	q := &d.quarantine
	if q.hold == nil || now.Before(q.releaseAt) {
		return
	}
	q.releaseAt = now.Add(quarantineWait)
	if len(q.sends) == 0 && !d.isolating && !slices.ContainsFunc(d.waiting, func(s *send) bool { return s.isolated }) {
		q.hold = nil
	}
	needsProbe := !d.isDown()
	q.sends = slices.DeleteFunc(q.sends, func(s *send) bool {
		if !needsProbe && !d.confirmedLaterThan(s) {
			return false
		}
		d.waiting, needsProbe = append(d.waiting, s), false
		return true
	})
}
