package source

import (
	"time"

	"wasmrouter/engine/broker"
)

// A server that was killed delivers its latest messages again, to any replica. Only the one that acked a message knows that it is finished.
// So for forgottenFor after it reconnects, a session naks the old messages that it does not know. The server offers them to each replica in turn.
const (
	forgottenFor   = 3 * time.Second
	forgottenDelay = 100 * time.Millisecond
)

// expectForgotten is called when the session has a new connection. Without a gap in its deliveries, there was no other replica.
func (s *session) expectForgotten() {
	if s.gaps > 0 && s.order == nil {
		s.forgottenUntil = time.Now().Add(forgottenFor)
	}
}

// leaveToOtherReplica naks a pending message that another replica may have finished, and reports whether it did.
func (s *session) leaveToOtherReplica(sequence uint64, now time.Time) bool {
	if sequence > s.recentThrough || !now.Before(s.forgottenUntil) || s.consumer.MaxDeliver > 0 {
		return false
	}
	nak := broker.Settlement{Tag: sequence, Action: broker.NakWithDelay, Delay: forgottenDelay}
	s.noteRetry(nak)
	s.settle(s.conn, nak)
	return true
}
