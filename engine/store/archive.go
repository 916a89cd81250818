package store

import (
	"context"
	"iter"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// Archive reads a source's earlier messages again for a replay, without touching the route's consumer.
type Archive interface {
	// Locate narrows a span to a period and to at most limit messages, and counts them. Zero times and a zero limit narrow nothing.
	Locate(ctx context.Context, span Span, since, until time.Time, limit uint64) (Span, uint64, error)
	// Read yields the selected messages in a span, in order, and ends at its first error.
	Read(ctx context.Context, span Span) iter.Seq2[*broker.Delivery, error]
}

// Replayable is a broker.Source that may have an Archive.
type Replayable interface {
	// Archive is as ArchiveOf.
	Archive(where func(*message.Message) bool) Archive
}

// ArchiveOf returns nil for a source that cannot be replayed, such as a queue or dead letters. The
// archive selects the route's messages for which where is true, or all of them if where is nil.
func ArchiveOf(source broker.Source, where func(*message.Message) bool) Archive {
	if replayable, ok := source.(Replayable); ok {
		return replayable.Archive(where)
	}
	return nil
}
