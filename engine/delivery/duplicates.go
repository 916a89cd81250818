package delivery

import (
	"encoding/binary"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// A queue gives its messages no position, so their identity is a hash of their
// content. Two separate publishes that agree in everything then have one duplicate
// key, and a stream would store only the first. This file tells such a message from a resend.

// maxKeyUses bounds duplicateKeys.uses.
const maxKeyUses = 1 << 17

// duplicateKeys is the machine's record of the content keys that resends have used in this session.
type duplicateKeys struct {
	uses map[destinationKey]keyUse
	// random and serial make identities that no other message has.
	random [8]byte
	serial uint64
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

// mayHaveIdentical reports whether a separate message that must also be stored can have the send's content key.
func (s *send) mayHaveIdentical() bool {
	return s.delivery.IdentityIsContent && (s.outgoing == nil || !s.outgoing.MergesRepeats)
}

func (s *send) contentKey() destinationKey {
	if s.outgoing != nil {
		return destinationKey{s.destination, s.outgoing.Job.Identity} // each part has its own
	}
	return destinationKey{s.destination, s.delivery.Identity}
}

// onConfirmed notes how a send was confirmed, and reports whether the message must be published again under a new key.
func (k *duplicateKeys) onConfirmed(s *send) (sendAgain bool) {
	key, duplicate := s.contentKey(), s.evidence.Duplicate
	switch {
	case !s.mayHaveIdentical():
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
