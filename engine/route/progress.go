package route

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
)

const (
	// loadTimeout is how long the deliveries behind a redelivered message wait for its attempts to be read.
	loadTimeout = 2 * time.Second
	// loadPause is how long the store is left alone after a read has failed.
	loadPause = 10 * time.Second
)

// progressLoader reads the progress of redelivered messages from the store. If the store does not answer they
// are routed without it, so that nothing waits behind them. The machine then asks for it for those that fail.
type progressLoader struct {
	attempts       AttemptStore
	rules          *config.Rules
	hasRetryQueues bool
	failedAt       time.Time
}

// wrap returns a session whose deliveries have their progress. The reads end with ctx, and not with the context of a Receive.
func (l *progressLoader) wrap(ctx context.Context, s broker.Session) broker.Session {
	return progressSession{s, func(deliveries []*broker.Delivery) { l.load(ctx, deliveries) }}
}

type progressSession struct {
	broker.Session
	load func([]*broker.Delivery)
}

func (s progressSession) Receive(ctx context.Context) (broker.SessionEvent, error) {
	event, err := s.Session.Receive(ctx)
	if received, ok := event.(broker.Received); ok {
		s.load(received.Deliveries)
	}
	return event, err
}

func (l *progressLoader) load(ctx context.Context, deliveries []*broker.Delivery) {
	if l.rules.Ordered && l.hasRetryQueues {
		keepProgressInStore(deliveries)
	}
	mayHaveEntry := func(d *broker.Delivery) bool { return d.Redelivered && d.RetriesAtSource() }
	if !slices.ContainsFunc(deliveries, mayHaveEntry) {
		return
	}
	paused := time.Since(l.failedAt) < loadPause
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(delivery.MaxTasks)
	for _, d := range deliveries {
		d.ProgressUnknown = mayHaveEntry(d)
		if d.ProgressUnknown && !paused && ctx.Err() == nil {
			group.Go(func() error { return l.loadOne(ctx, d) })
		}
	}
	if group.Wait() != nil {
		l.failedAt = time.Now()
	}
}

// keepProgressInStore is for an ordered route, which cannot use retry queues because later messages would overtake.
func keepProgressInStore(deliveries []*broker.Delivery) {
	for _, d := range deliveries {
		d.ProgressKey = d.Identity
		if d.IdentityWithoutID != nil {
			d.ProgressKey = d.IdentityWithoutID() // a generated id is different after a restart
		}
	}
}

func (l *progressLoader) loadOne(ctx context.Context, d *broker.Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	progress, unreadable, err := loadProgress(ctx, l.attempts, d)
	if err != nil {
		return err
	}
	if d.IdentityIsContent && l.rules.InFlight > 1 {
		progress = broker.Progress{Attempts: progress.Attempts} // the confirms may be those of an identical message
	}
	d.Progress, d.ProgressUnknown = progress, false
	if unreadable != nil {
		d.Failure = unreadable
	}
	return nil
}
