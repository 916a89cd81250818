package route

import (
	"context"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/pipeline"
	"wasmrouter/internal/mailbox"
	"wasmrouter/internal/wait"
)

const (
	// retryWait is the pause before the source, or a guest that did not start, is tried again.
	retryWait = 500 * time.Millisecond
	// closeTimeout bounds a session's last settlements.
	closeTimeout = 3 * time.Second
)

// receiver keeps a session open, and passes its deliveries through the pipeline to the loop.
// The guests run here, so a slow one never keeps the loop from settling or draining.
type receiver struct {
	rules    *config.Rules
	source   Source
	pipeline *pipeline.Pipeline
	progress *progressLoader
	inbox    *mailbox.Box[input]
}

func (r *receiver) send(event delivery.Event) { r.inbox.Put(input{event: event}) }

func (r *receiver) run(ctx context.Context) {
	for {
		opened, err := r.source.Open(ctx)
		if err != nil {
			r.send(delivery.SourceInterrupted{On: "source", Err: err})
		} else {
			session := broker.NewGatedSession(r.progress.wrap(ctx, opened), r.rules.DrainTimeout/2)
			r.inbox.Put(input{event: delivery.SessionOpened{}, session: session})
			r.send(delivery.SessionEnded{Err: r.receiveAll(ctx, session)})
			closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
			session.Close(closing)
			cancel()
		}
		if !wait.Sleep(ctx, retryWait) {
			return
		}
	}
}

// receiveAll returns why the session ended.
func (r *receiver) receiveAll(ctx context.Context, session *broker.GatedSession) error {
	for {
		event, err := session.Receive(ctx)
		switch event := event.(type) {
		case broker.Received:
			session.Remove(r.process(ctx, session, event.Deliveries))
		case broker.DeliveredAgain:
			r.send(delivery.DeliveredAgain(event))
		case broker.Interrupted:
			r.send(delivery.SourceInterrupted{On: "source", Err: event.Err})
		case broker.Recovered:
			r.send(delivery.SourceRecovered{})
		case broker.Exhausted:
			r.send(delivery.SourceExhausted{})
		case broker.Ended:
			err = event.Err
		}
		if err != nil {
			return err
		}
	}
}
