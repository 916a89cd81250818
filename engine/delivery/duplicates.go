package delivery

import (
	"encoding/binary"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// A queue gives its messages no position, so their identity is a hash of their
// content. Two separate publishes that agree in everything then have one duplicate
// key, and a stream would store only the first. This file tells such a message from a resend.

// maxKeyUses bounds duplicateKeys.uses.
const maxKeyUses = 1 << 17

// A replica that wakes from a freeze still has first deliveries that the broker has since given to another. Their duplicate
// acks look like those of identical messages. So such acks wait for sessionEndWait, in which the replica learns that its
// session has ended. While they keep coming less than longestAwakeGap apart, only the first wait.
const (
	sessionEndWait  = time.Second
	longestAwakeGap = 3 * time.Second
)

// duplicateKeys is the machine's record of the content keys that resends have used in this session.
type duplicateKeys struct {
	uses map[destinationKey]keyUse
	// random and serial make identities that no other message has.
	random [8]byte
	serial uint64
	// unexpected are duplicate acks of first deliveries, which wait until unexpectedUntil. lastUnexpectedAt is when the last came.
	unexpected                        []waitingAnswer
	unexpectedUntil, lastUnexpectedAt time.Time
}

type destinationKey struct {
	destination *destination
	identity    message.Identity
}

// keyUse is how a message that may have been sent before was confirmed under its content key.
type keyUse uint8

const (
	keyUnused keyUse = iota
	// keyStored means that the stream stored a copy for it.
	keyStored
	// keyAcceptedAsDuplicate means that it got a duplicate ack, which was taken to be about its own earlier copy.
	keyAcceptedAsDuplicate
)

// onConfirmed notes how a send was confirmed, and reports whether the message must be published again under a new key.
func (k *duplicateKeys) onConfirmed(s *send) (sendAgain bool) {
	key, duplicate := destinationKey{s.destination, s.delivery.Identity}, s.evidence.Duplicate
	if s.outgoing != nil {
		key.identity = s.outgoing.Job.Identity // each part has its own
	}
	switch {
	case !s.delivery.IdentityIsContent, s.outgoing != nil && s.outgoing.MergesRepeats:
		return false
	case s.ownKey && k.uses[key] == keyAcceptedAsDuplicate:
		// There are identical messages after all, so that duplicate ack may have been about
		// another of them. One more copy makes up for the message that was acked because of it.
		k.uses[key] = keyStored
		return true
	case s.ownKey:
		return false
	case !s.maybeSent, k.uses[key] != keyUnused:
		// The stream's copy cannot be this message, or already counts for another delivery.
		return duplicate
	}
	if len(k.uses) >= maxKeyUses {
		clear(k.uses)
	}
	k.uses[key] = keyStored
	if duplicate {
		k.uses[key] = keyAcceptedAsDuplicate
	}
	return false
}

func (k *duplicateKeys) newIdentity() (id message.Identity) {
	k.serial++
	copy(id[:], k.random[:])
	binary.BigEndian.PutUint64(id[len(k.random):], k.serial)
	return id
}

func (m *Machine) sendUnderOwnKey(s *send) {
	s.job.Identity, s.ownKey, s.evidence = m.keys.newIdentity(), true, broker.Evidence{}
	m.enqueue(s)
}

// onAnswer passes an answer on to onResult, unless it is a duplicate ack that must wait. Its send then stays in flight.
func (m *Machine) onAnswer(id uint64, e *broker.Evidence) {
	if e.Duplicate && !e.Resent && m.keys.mustWait(m.inFlight[id], m.now) {
		m.keys.unexpected = append(m.keys.unexpected, waitingAnswer{id, *e})
		return
	}
	m.onResult(m.takeInFlight(id), *e)
}

type waitingAnswer struct {
	id       uint64
	evidence broker.Evidence
}

func (k *duplicateKeys) mustWait(s *send, now time.Time) bool {
	if !s.delivery.IdentityIsContent || s.delivery.IsFinal() || s.maybeSent || s.ownKey || s.outgoing != nil && s.outgoing.MergesRepeats {
		return false
	}
	if now.Sub(k.lastUnexpectedAt) > longestAwakeGap {
		k.unexpectedUntil = now.Add(sessionEndWait)
	}
	k.lastUnexpectedAt = now
	return now.Before(k.unexpectedUntil)
}

// takeInUnexpected passes on the duplicate acks that have waited long enough, and returns when the others have.
func (m *Machine) takeInUnexpected() (wakeAt time.Time) {
	k := &m.keys
	if len(k.unexpected) > 0 && m.now.Before(k.unexpectedUntil) {
		return k.unexpectedUntil
	}
	for _, answer := range k.unexpected {
		m.onResult(m.takeInFlight(answer.id), answer.evidence)
	}
	k.unexpected = nil
	return time.Time{}
}
