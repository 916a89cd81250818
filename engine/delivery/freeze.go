package delivery

import (
	"time"

	"wasmrouter/engine/broker"
)

// A replica that wakes from a freeze may still have first deliveries that the broker has since given to another replica.
// Their duplicate acks look like those of identical messages, which duplicates.go sends again under a new key.

// sessionEndWait is how long after a freeze such acks are kept back, so that the replica can learn that its session has ended.
const sessionEndWait = time.Second

// afterFreeze has the duplicate acks that are kept back. Their sends stay in flight.
type afterFreeze struct {
	until   time.Time
	answers []keptAnswer
}

type keptAnswer struct {
	id       uint64
	evidence broker.Evidence
}

// onAnswer passes an answer on to onResult, or keeps it back.
func (m *Machine) onAnswer(id uint64, e *broker.Evidence) {
	if e.Duplicate && !e.Resent && m.now.Before(m.afterFreeze.until) {
		if s := m.inFlight[id]; s.mayHaveIdentical() && !s.maybeSent && !s.ownKey && !s.delivery.IsFinal() {
			m.afterFreeze.answers = append(m.afterFreeze.answers, keptAnswer{id, *e})
			return
		}
	}
	m.onResult(m.takeInFlight(id), *e)
}

// passOnKeptAnswers gives the kept acks to onResult once their wait is over. Until then it returns the time at which it ends.
func (m *Machine) passOnKeptAnswers() (wakeAt time.Time) {
	kept := &m.afterFreeze
	if len(kept.answers) > 0 && m.now.Before(kept.until) {
		return kept.until
	}
	for _, answer := range kept.answers {
		m.onResult(m.takeInFlight(answer.id), answer.evidence)
	}
	kept.answers = nil
	return time.Time{}
}

// rememberKeptKeys is called when a session has ended. If one of these messages comes here again, no other
// replica has finished it. The stream's copy is then an identical message's, and must not count for it.
func (m *Machine) rememberKeptKeys() {
	for _, answer := range m.afterFreeze.answers {
		m.keys.uses[m.inFlight[answer.id].contentKey()] = keyStored
	}
}
