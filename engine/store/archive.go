package store

import (
	"context"
	"iter"
	"time"

	"wasmrouter/engine/broker"
)

// Archive is a source whose past can be read again, without touching its consumer.
type Archive interface {
	// Locate narrows a span to a period and to at most limit messages, and counts them. Zero times and a zero limit narrow nothing.
	Locate(ctx context.Context, span Span, since, until time.Time, limit uint64) (Span, uint64, error)
	// Read yields the route's messages in a span, in order, and ends at its first error.
	Read(ctx context.Context, span Span) iter.Seq2[*broker.Delivery, error]
}
