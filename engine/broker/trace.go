package broker

import "wasmrouter/engine/message"

// Tracer begins the traces of one route's messages. It is safe for concurrent use, and never waits.
type Tracer interface {
	// Begin starts the span of one attempt at a delivery, or of one request. It returns nil if that is not sampled.
	Begin(d *Delivery) Trace
}

// Trace is the span of one attempt. It ends with the attempt's outcome.
type Trace interface {
	// Propagate returns a copy of m whose headers name the span of its publish to that output, or m itself if they must not change.
	// It does no I/O, and gives the same headers at every delivery of a message, so that a resend has the content of the first copy.
	Propagate(output int, part PartKey, m *message.Message) *message.Message
}
