package broker

import (
	"context"

	"wasmrouter/engine/message"
)

// EditFunc returns the messages that go through a route in place of m, which it leaves alone. It is safe for concurrent use.
// Unless ctx ended, an error is a *message.Failure, or an *OutageError if a guest could not be started.
type EditFunc func(ctx context.Context, m *message.Message, death *message.Death) ([]*message.Message, error)

// Repair is what an operator changes about one redriven delivery. The delivery keeps the original message.
type Repair struct {
	// Edit may be nil.
	Edit EditFunc
	// Output, if set, is the only output that gets the message, whatever its condition and the classifier say.
	Output string

	// With Output, the pipeline fills these in. Lacking names the other outputs that
	// may still need the message, and After is its progress once Output has confirmed.
	Lacking []string
	After   Progress
}
