package broker

import (
	"context"
	"math"
	"slices"
	"time"

	"wasmrouter/internal/wait"
)

// enrichRetryWait is the pause after an Enricher has failed.
const enrichRetryWait = 500 * time.Millisecond

// Enricher changes the first few deliveries of a list, and returns how many it has done.
// After an error it is called again with the same deliveries.
type Enricher func(ctx context.Context, deliveries []*Delivery) (done int, err error)

// Enrich returns a session whose deliveries first pass through enrich. This is how a source
// of dead letters is made from an ordinary one. What enrich adds to the size of the messages has a byte window of its own.
func Enrich(s Session, enrich Enricher) Session {
	return &enrichedSession{GatedSession: NewGatedSession(s, math.MaxInt64), enrich: enrich}
}

type enrichedSession struct {
	*GatedSession
	enrich Enricher
	// failed means that the last call of enrich failed. enriched is the batch that follows the Recovered after that.
	failed   bool
	enriched []*Delivery
}

func (e *enrichedSession) Receive(ctx context.Context) (SessionEvent, error) {
	for len(e.enriched) == 0 {
		event, err := e.GatedSession.Receive(ctx)
		if received, ok := event.(Received); ok {
			event, err = e.enrichWaiting(ctx, received.Deliveries)
		}
		if event != nil || err != nil {
			return event, err
		}
	}
	batch := e.enriched
	e.enriched = nil
	return Received{Deliveries: batch}, nil
}

// enrichWaiting returns an event to pass on before the deliveries that it has enriched, or nil.
func (e *enrichedSession) enrichWaiting(ctx context.Context, waiting []*Delivery) (SessionEvent, error) {
	if e.failed && !wait.Sleep(ctx, enrichRetryWait) {
		return nil, ctx.Err()
	}
	sizes := make([]int, len(waiting))
	for i, d := range waiting {
		sizes[i] = d.Message.Size()
	}
	done, err := e.enrich(ctx, waiting)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		e.failed = true
		return Interrupted{Err: err}, nil
	}
	e.enriched = slices.Clone(waiting[:done])
	for i, d := range e.enriched {
		e.Passed(d.Tag, Growth{Bytes: max(d.Message.Size()-sizes[i], 0)})
	}
	e.Remove(done)
	if e.failed {
		e.failed = false
		return Recovered{}, nil
	}
	return nil, nil
}
