package engine

import (
	"context"
	"errors"
	"io"
	"time"
)

const (
	// reopenWait is the pause before the source, or a guest that did not start, is tried again.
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
	r.loadProgress(deliveries)
	var flights []*flight
	handOver := func() {
		batch := flights
		flights = nil
		r.events.Put(func(time.Time) {
			for _, f := range batch {
				r.machine.arrived(f)
			}
		})
	}
	for i, d := range deliveries {
		f, err := r.decide(r.ctx, d)
		if err != nil {
			handOver()
			if f, err = r.decideWhenGuestStarts(d, err); err != nil {
				return err
			}
		}
		if flights == nil {
			flights = make([]*flight, 0, min(handover, len(deliveries)-i))
		}
		// A failure may have taken a guest's whole timeout, and the next may too.
		if flights = append(flights, f); len(flights) == cap(flights) || f.decision.Failure != nil {
			handOver()
		}
	}
	return nil
}

// decideWhenGuestStarts holds the route while its classifier cannot be started, which is no fault of the message.
func (r *run) decideWhenGuestStarts(d *Delivery, err error) (*flight, error) {
	for r.ctx.Err() == nil {
		cause := err
		r.events.Put(func(now time.Time) { r.machine.troubledBy("guest", cause, now) })
		Sleep(r.ctx, reopenWait)
		var f *flight
		if f, err = r.decide(r.ctx, d); err == nil {
			r.events.Put(func(now time.Time) { r.machine.troubled(nil, now) })
			return f, nil
		}
	}
	return nil, r.ctx.Err()
}

// decide returns d with its decision. It fails if ctx ends, or with the classifier's *Outage.
func (r *Route) decide(ctx context.Context, d *Delivery) (f *flight, err error) {
	f = &flight{Delivery: d, attemptsAtSource: d.Progress.Attempts}
	if d.Repeat {
		return f, nil
	}
	echo := r.Rules.readMark(f)
	panicked := CatchPanic(func() {
		switch {
		case echo:
			f.decision.Dropped = Ignored
		case f.Failure != nil:
			r.Rules.mark(f.Message, &f.decision)
			f.decision.Failure = f.Failure
		case f.Death != nil:
			err = r.decideDead(ctx, f)
		default:
			err = r.Rules.Decide(ctx, r.Classifier, f.Message, &f.decision)
		}
	})
	if panicked != nil {
		f.decision = Decision{Failure: panicked}
		r.Rules.mark(f.Message, &f.decision)
	}
	return f, err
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
