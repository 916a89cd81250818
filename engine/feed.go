package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// reopenWait is the pause before the source, or the ledger, is tried again.
	reopenWait = 500 * time.Millisecond
	// handover is how many decisions are made before the machine gets them, so
	// that publishing overlaps with the guest's work on the rest.
	handover = 64
)

// feed keeps a session open and brings its deliveries, decided, to the machine.
// Guests run here, so a slow one never keeps the loop from settling or draining.
func (r *run) feed() {
	m := r.machine
	for {
		session, err := r.Source.Open(r.ctx)
		if err != nil {
			r.events.Put(func(now time.Time) { m.troubled(err, now) })
		} else {
			r.events.Put(func(time.Time) {
				r.session, r.limit = session, 0
				m.opened()
			})
			err := r.consume(session)
			r.events.Put(func(now time.Time) {
				r.session = nil
				m.lost(err, now)
			})
			closing, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), closeTimeout)
			session.Close(closing)
			cancel()
		}
		if !Sleep(r.ctx, reopenWait) {
			return
		}
	}
}

// consume returns the error that ended the session.
func (r *run) consume(session Session) error {
	m := r.machine
	interrupted := false
	for {
		deliveries, err := session.Receive(r.ctx)
		var interruption *Interruption
		switch {
		case errors.As(err, &interruption):
			interrupted = true
			r.events.Put(func(now time.Time) { m.troubled(err, now) })
		case err == io.EOF: //nolint:errorlint // a connection's EOF, wrapped, is a lost session
			r.events.Put(func(time.Time) { m.exhausted = true })
		case err != nil:
			return err
		default:
			if interrupted {
				interrupted = false
				r.events.Put(func(now time.Time) { m.troubled(nil, now) })
			}
			if err := r.admit(deliveries); err != nil {
				return err
			}
		}
	}
}

// admit fails only when the route stops.
func (r *run) admit(deliveries []*Delivery) error {
	if err := r.recall(deliveries); err != nil {
		return err
	}
	var flights []*flight
	for i, d := range deliveries {
		f := &flight{Delivery: d}
		if err := r.decide(r.ctx, f); err != nil {
			return err
		}
		if flights == nil {
			flights = make([]*flight, 0, min(handover, len(deliveries)-i))
		}
		// A failure may have taken a guest's whole timeout, and the next may too.
		if flights = append(flights, f); len(flights) == cap(flights) || f.decision.Failure != nil {
			batch := flights
			flights = nil
			r.events.Put(func(time.Time) {
				for _, f := range batch {
					r.machine.arrived(f)
				}
			})
		}
	}
	return nil
}

func (r *Route) decide(ctx context.Context, f *flight) error {
	switch {
	case f.Repeat:
	case f.Failure != nil:
		r.Rules.mark(f.Message, &f.decision)
		f.decision.Failure = f.Failure
	case f.Death != nil:
		return r.decideDead(ctx, f)
	default:
		return r.Rules.Decide(ctx, r.Classifier, f.Message, &f.decision)
	}
	return nil
}

// recall loads the progress of redelivered messages. It waits for the store,
// because to go on without would restart their attempts.
func (r *run) recall(deliveries []*Delivery) error {
	for failed := false; ; failed = true {
		err := r.loadProgress(deliveries)
		if err != nil {
			err = fmt.Errorf("reading the attempts of redelivered messages from the store: %w", err)
		}
		if err != nil || failed {
			r.events.Put(func(now time.Time) { r.machine.troubled(err, now) })
		}
		if err == nil || !Sleep(r.ctx, reopenWait) {
			return r.ctx.Err()
		}
	}
}

func (r *run) loadProgress(deliveries []*Delivery) error {
	wanted := func(d *Delivery) bool { return d.Redelivered && d.ledgered() }
	if !slices.ContainsFunc(deliveries, wanted) {
		return nil
	}
	group, ctx := errgroup.WithContext(r.ctx)
	group.SetLimit(MaxErrands)
	for _, d := range deliveries {
		if wanted(d) && ctx.Err() == nil {
			group.Go(func() (err error) {
				d.Progress, err = r.Ledger.Load(ctx, r.Rules.Name, d)
				if failure, ok := errors.AsType[*Failure](err); ok {
					d.Failure, err = failure, nil
				}
				return err
			})
		}
	}
	return group.Wait()
}

// Sleep reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
