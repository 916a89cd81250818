package telemetry

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"
	"go.opentelemetry.io/otel/trace"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// The keys under which a context has the id for the span that is started with it.
type (
	traceIDKey struct{}
	spanIDKey  struct{}
)

// idGenerator gives a span the ids in its context, and otherwise random ones.
type idGenerator struct{}

func (idGenerator) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id, ok := ctx.Value(traceIDKey{}).(trace.TraceID)
	if !ok {
		first, second := randomID(), randomID()
		id = trace.TraceID(append(first[:], second[:]...))
	}
	return id, randomID()
}

func (idGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	if id, ok := ctx.Value(spanIDKey{}).(trace.SpanID); ok {
		return id
	}
	return randomID()
}

func randomID() (id trace.SpanID) {
	for !id.IsValid() {
		binary.BigEndian.PutUint64(id[:], rand.Uint64()) // an id is no secret
	}
	return id
}

// derivedTraceID is for a message that has no trace. It depends only on what a retry, a parked record and a replay
// all keep, so they share one trace and one sampling decision with nothing stored. The body tells apart messages that share an id.
func derivedTraceID(m *message.Message) trace.TraceID {
	var buf [128]byte
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(buf[:0], xxhash.Sum64(m.Body)), m.ID...))
	return trace.TraceID(sum[:])
}

// publishSpanID is the same at every delivery of a message. A route that reads a queue knows a resend by its
// content, headers included, so a random id in traceparent would make it store both copies.
func publishSpanID(source message.Identity, scope string, part broker.PartKey) trace.SpanID {
	var buf [256]byte
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(append(buf[:0], source[:]...), uint64(part)), scope...))
	return trace.SpanID(sum[:])
}
