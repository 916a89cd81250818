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
	// keyOfRetryCopy means that a retry copy is using the key. It can overtake the copy that it repeats.
	keyOfRetryCopy
	// keyStored means that the stream stored a copy for it.
	keyStored
	// keyAcceptedAsDuplicate means that it got a duplicate ack, which was taken to be about its own earlier copy.
	keyAcceptedAsDuplicate
)

func keyOf(s *send) destinationKey { return destinationKey{s.destination, s.delivery.Identity} }

func (k *duplicateKeys) note(key destinationKey, use keyUse) {
	if len(k.uses) >= maxKeyUses {
		clear(k.uses)
	}
	k.uses[key] = use
}

// onStart takes in a send that is about to be made.
func (k *duplicateKeys) onStart(s *send) {
	if s.delivery.result.IsRetryCopy && !s.makesRetryCopy() && k.uses[keyOf(s)] == keyUnused {
		k.note(keyOf(s), keyOfRetryCopy)
	}
}

// mustSendAgain takes in a confirmed send, and reports whether the message must be published again under a new key.
func (k *duplicateKeys) mustSendAgain(s *send) bool {
	if !s.delivery.IdentityIsContent || s.delivery.result.IsRetryCopy {
		return false
	}
	key := keyOf(s)
	use := k.uses[key]
	// A retry queue sends no duplicate ack, but a retry copy will be taken for a repeat when it comes back.
	duplicate := s.evidence.Duplicate || s.maybeSent && s.makesRetryCopy()
	switch {
	case s.ownKey && use == keyAcceptedAsDuplicate:
		// There are identical messages after all, so that duplicate ack may have been about
		// another of them. One more copy makes up for the message that was acked because of it.
		k.note(key, keyStored)
		return true
	case s.ownKey:
		return false
	case use == keyStored, use == keyAcceptedAsDuplicate:
		return duplicate // the stream's copy already counts for another delivery
	case !s.maybeSent && use == keyUnused:
		return duplicate // the stream's copy cannot be this message
	case duplicate:
		k.note(key, keyAcceptedAsDuplicate)
	default:
		k.note(key, keyStored)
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
