package route

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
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
	// maxBatch is how many results are collected before the machine gets them, so
	// that publishing overlaps with the pipeline's work on the rest.
	maxBatch = 64
	// loadTimeout is how long the deliveries behind a redelivered message wait for its attempts to be read.
	loadTimeout = 2 * time.Second
	// loadPause is how long the receiver leaves the store alone after a read has failed.
	loadPause = 10 * time.Second
)

// receiver keeps a session open, and passes its deliveries through the pipeline to the loop.
// The classifier runs here, so a slow one never keeps the loop from settling or draining.
type receiver struct {
	source   Source
	pipeline *pipeline.Pipeline
	attempts AttemptStore
	inbox    *mailbox.Box[input]

	batch        []*pipeline.Result
	loadFailedAt time.Time
}

func (r *receiver) send(event delivery.Event) { r.inbox.Put(input{event: event}) }

func (r *receiver) run(ctx context.Context) {
	for {
		session, err := r.source.Open(ctx)
		if err != nil {
			r.send(delivery.SourceInterrupted{On: "source", Err: err})
		} else {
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
func (r *receiver) receiveAll(ctx context.Context, session broker.Session) error {
	for {
		event, err := session.Receive(ctx)
		switch event := event.(type) {
		case broker.Received:
			err = r.process(ctx, event.Deliveries)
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

// process fails only if ctx ends.
func (r *receiver) process(ctx context.Context, deliveries []*broker.Delivery) error {
	r.loadAttempts(ctx, deliveries)
	defer r.flush()
	for i, d := range deliveries {
		result, err := r.pipeline.Process(ctx, d)
		if err != nil {
			r.flush()
			result, err = r.processOnceGuestStarts(ctx, d, err)
		}
		if err != nil {
			return err
		}
		if r.batch == nil {
			r.batch = make([]*pipeline.Result, 0, min(maxBatch, len(deliveries)-i))
		}
		r.batch = append(r.batch, result)
		// A failure may have taken a guest's whole timeout, and the next may too.
		if len(r.batch) == maxBatch || result.Failure != nil {
			r.flush()
		}
	}
	return nil
}

func (r *receiver) flush() {
	if len(r.batch) > 0 {
		r.send(delivery.Received{Results: r.batch})
		r.batch = nil
	}
}

// processOnceGuestStarts holds the route while its classifier cannot be started, which is no fault of the message.
func (r *receiver) processOnceGuestStarts(ctx context.Context, d *broker.Delivery, err error) (*pipeline.Result, error) {
	for ctx.Err() == nil {
		r.send(delivery.SourceInterrupted{On: "guest", Err: err})
		wait.Sleep(ctx, retryWait)
		var result *pipeline.Result
		result, err = r.pipeline.Process(ctx, d)
		if err == nil {
			r.send(delivery.SourceRecovered{})
			return result, nil
		}
	}
	return nil, ctx.Err()
}

// loadAttempts reads the progress of redelivered messages from the store. If the store does not answer they
// are routed without it, so that nothing waits behind them. The machine then asks for it for those that fail.
func (r *receiver) loadAttempts(ctx context.Context, deliveries []*broker.Delivery) {
	mayHaveEntry := func(d *broker.Delivery) bool { return d.Redelivered && d.RetriesAtSource() }
	if !slices.ContainsFunc(deliveries, mayHaveEntry) {
		return
	}
	paused := time.Since(r.loadFailedAt) < loadPause
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(delivery.MaxTasks)
	for _, d := range deliveries {
		d.ProgressUnknown = mayHaveEntry(d)
		if d.ProgressUnknown && !paused && ctx.Err() == nil {
			group.Go(func() error { return r.loadOne(ctx, d) })
		}
	}
	if group.Wait() != nil {
		r.loadFailedAt = time.Now()
	}
}

func (r *receiver) loadOne(ctx context.Context, d *broker.Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	progress, unreadable, err := loadProgress(ctx, r.attempts, d)
	if err != nil {
		return err
	}
	d.Progress, d.ProgressUnknown = progress, false
	if unreadable != nil {
		d.Failure = unreadable
	}
	return nil
}
