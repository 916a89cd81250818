package engine

import (
	"encoding/binary"
)

// A queue gives its messages no position, so their identity is a hash of their
// content. Two separate publishes that agree in everything then have one duplicate
// key, and a stream would store only the first. This file tells such a message from a resend.

// maxKeyUses bounds duplicateKeys.uses.
const maxKeyUses = 1 << 17

// duplicateKeys is the machine's record of the content keys that resends have used in this session.
type duplicateKeys struct {
	uses map[laneKey]keyUse
	// random and serial make identities that no other message has.
	random [8]byte
	serial uint64
}

type laneKey struct {
	lane     *lane
	identity Identity
}

// keyUse is how a message that may have been sent before was confirmed under its content key.
type keyUse uint8

const (
	keyUnused keyUse = iota
	// keyStored means that the stream stored a copy for it.
	keyStored
	// keyAssumed means that it got a duplicate ack, which was taken to be about its own earlier copy.
	keyAssumed
)

// mustSendAgain takes in a confirm, and reports whether the stream is still a copy short.
func (k *duplicateKeys) mustSendAgain(g *leg, duplicate bool) bool {
	key := laneKey{g.lane, g.flight.Identity}
	hasOwnKey := g.job.Identity != g.flight.Identity
	switch {
	case !g.flight.IdentityIsContent:
		return false
	case hasOwnKey && k.uses[key] == keyAssumed:
		// There are identical messages after all, so that duplicate ack may have been about
		// another of them. This one stands in for the message that was acked on the strength of it.
		k.uses[key] = keyStored
		return true
	case hasOwnKey:
		return false
	case !g.maybeSent, k.uses[key] != keyUnused:
		// The stream's copy cannot be this message, or already counts for another delivery.
		return duplicate
	}
	if len(k.uses) >= maxKeyUses {
		clear(k.uses)
	}
	k.uses[key] = keyStored
	if duplicate {
		k.uses[key] = keyAssumed
	}
	return false
}

func (k *duplicateKeys) newIdentity() (id Identity) {
	k.serial++
	copy(id[:], k.random[:])
	binary.BigEndian.PutUint64(id[len(k.random):], k.serial)
	return id
}

// sendAgain queues a leg under a duplicate key of its own.
func (m *machine) sendAgain(g *leg) {
	g.job.Identity, g.evidence = m.keys.newIdentity(), Evidence{}
	g.flight.recorded = false
	m.enqueue(g)
}
