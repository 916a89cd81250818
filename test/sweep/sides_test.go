//go:build chaos

package sweep

import (
	"testing"

	"wasmrouter/test/rig"
)

type idSet map[string]bool

// side is what a source and a destination have in common.
type side interface {
	// brokerTable returns the keys of the side's own broker, or "" if it uses the store's NATS server.
	brokerTable() string
	// label is how the router's reports name the queue or stream.
	label() string
	// routerStarted is called once, when the router has created what it creates.
	routerStarted()
	// discarded returns the messages that the user's limit has removed from the user's queue or stream.
	discarded() idSet
}

type source interface {
	side
	fromTable() string
	// publish returns the messages that the broker confirmed. A full source refuses the others.
	publish(messages []rig.Message) ([]rig.Message, error)
	// positionExpired reports whether the broker has deleted the stopped router's consumer, or never will.
	positionExpired() bool
	// outliveRouter keeps the source from being deleted when the router ends for the last time.
	outliveRouter()
	// remaining returns what still waits for the router, which has stopped.
	remaining() idSet
}

type destination interface {
	side
	// outputKeys returns the address of the output for good messages, and of the one for all others.
	outputKeys() (main, other string)
	routeLateMessages()
	// read takes what has arrived, as the user's application does.
	read() ([]rig.Message, error)
	// fill makes the empty destination refuse messages until it is read. It returns how many that took.
	fill() int
	// addFiller publishes one message of the test's own, and reports whether there was room.
	addFiller() bool
	// restoreLimit gives the destination the case's limit again.
	restoreLimit()
	// limitReached reports whether the case's limit has discarded a message, or is refusing them.
	limitReached() bool
}

// fillUp adds filler until the destination refuses it, and returns how much it took.
func fillUp(t *testing.T, d destination) (count int) {
	for d.addFiller() {
		count++
		if count > overflowBatch {
			t.Fatalf("%s does not fill", d.label())
		}
	}
	return count
}
