package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// loadTimeout is how long the deliveries behind a redelivered message wait for its attempts to be read.
	loadTimeout = 2 * time.Second
	// loadPause is how long the feed leaves the ledger alone after a read has failed.
	loadPause = 10 * time.Second
)

// loadProgress reads the progress of redelivered messages from the ledger. If the
// store does not answer they are routed without it, so that nothing waits behind them.
// The machine then reads it for those that fail.
func (r *run) loadProgress(deliveries []*Delivery) {
	wanted := func(d *Delivery) bool { return d.Redelivered && d.ledgered() }
	if !slices.ContainsFunc(deliveries, wanted) {
		return
	}
	paused := time.Since(r.loadFailedAt) < loadPause
	group, ctx := errgroup.WithContext(r.ctx)
	group.SetLimit(MaxErrands)
	for _, d := range deliveries {
		if !wanted(d) {
			continue
		}
		d.progressUnknown = true
		if paused || ctx.Err() != nil {
			continue
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, loadTimeout)
			defer cancel()
			progress, err := r.Ledger.Load(ctx, r.Rules.Name, d)
			if isOutage(err) {
				return err
			}
			d.setProgress(progress, err)
			return nil
		})
	}
	if group.Wait() != nil {
		r.loadFailedAt = time.Now()
	}
}

// isOutage reports whether err is an error that is not a message's failure.
func isOutage(err error) bool {
	_, isFailure := errors.AsType[*Failure](err)
	return err != nil && !isFailure
}

// setProgress takes in what Ledger.Load returned, unless that was an outage.
func (d *Delivery) setProgress(p Progress, err error) {
	d.Progress, d.progressUnknown = p, false
	if failure, ok := errors.AsType[*Failure](err); ok {
		d.Failure = failure
	}
}

// progressLoaded takes in the progress of a message that failed before it was known.
func (m *machine) progressLoaded(g *leg, p Progress, err error, now time.Time) {
	if isOutage(err) {
		m.answered(g, Unsent(Unreachable, "reading a message's attempts from the store: "+err.Error()), now)
		return
	}
	g.lane.landed(g, true)
	f := g.flight
	if m.void(f) || f.parking {
		return
	}
	d := *f.Delivery // errands may be reading the old one
	d.setProgress(p, err)
	if p.Attempts == 0 {
		d.Progress = f.Progress // a dead letter's attempts can come from its header
	}
	f.Delivery, f.attempts = &d, d.Progress.Attempts
	switch {
	case err != nil:
		f.failure = d.Failure
	case f.Death != nil && p.Attempts > 0 && !f.worn():
		// It was due to be sent home, and has not failed again.
		f.delay = m.rules.RequeueDelay()
		m.settle(f, Retried)
		return
	}
	m.failed(f)
}
