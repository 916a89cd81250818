package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"wasmrouter/engine/mailbox"
)

// closeTimeout bounds the last settlements, after the drain.
const closeTimeout = 3 * time.Second

// Route joins a route's rules to its brokers, guests and store.
type Route struct {
	Rules  *Rules
	Source Source
	// Outputs runs parallel to Rules.Outputs.
	Outputs []Output
	// Classifier and Policy may be nil.
	Classifier Classifier
	Policy     Policy
	Delayer    Delayer
	Ledger     Ledger
	Parker     Parker
	Log        *slog.Logger
	// Observer may be nil.
	Observer Observer
	// Permit, if set, is asked before each step. Once it says no, Run returns without draining.
	Permit func() bool
}

// Prepare prepares the source and every output, and joins their errors.
func (r *Route) Prepare(ctx context.Context) error {
	errs := make([]error, 1+len(r.Outputs))
	var group sync.WaitGroup
	group.Go(func() { errs[0] = r.Source.Prepare(ctx) })
	for i, out := range r.Outputs {
		group.Go(func() { errs[1+i] = out.Prepare(ctx) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Run routes until ctx ends and then drains, or until the source has no more.
// Call it once Prepare has succeeded, so that nothing is consumed for an output
// that is down. Every goroutine that it starts has ended when it returns.
func (r *Route) Run(ctx context.Context) Tally {
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	run := &run{
		Route:    r.observed(),
		machine:  newMachine(r.Rules, r.Policy != nil),
		narrator: newNarrator(r.Log, r.Rules),
		ctx:      work,
		events:   mailbox.New[event](),
		results:  mailbox.New[Result](),
		forget:   newForgetQueue(r.Ledger, r.Rules),
	}
	run.machine.hasDelayer = r.Delayer != nil
	rand.Read(run.machine.keys.random[:])
	run.start()
	run.loop(ctx.Done())
	stopWork()
	run.group.Wait()
	return run.machine.tally
}

// event is something that happened on another goroutine, to be told to the machine.
type event func(now time.Time)

// run is one call of Route.Run. Only its loop touches the machine.
type run struct {
	*Route
	machine  *machine
	narrator *narrator

	// ctx outlasts the drain, and ends every goroutine in group.
	ctx   context.Context
	group sync.WaitGroup

	events  *mailbox.Box[event]
	results *mailbox.Box[Result]
	jobs    []*mailbox.Box[*Job]
	batches [][]*Job
	forget  *forgetQueue

	session Session
	limit   int
	status  Status
	// loadFailedAt belongs to the feed. It is when the ledger last failed to answer.
	loadFailedAt time.Time
}

func (r *run) start() {
	r.batches = make([][]*Job, len(r.Outputs))
	for i, out := range r.Outputs {
		jobs, l := mailbox.New[*Job](), r.machine.lanes[i]
		r.jobs = append(r.jobs, jobs)
		r.group.Go(func() {
			out.Publish(r.ctx, jobs, func(results ...Result) {
				if len(results) == 1 && results[0].Job == nil {
					stall := results[0].Evidence
					r.events.Put(func(now time.Time) { r.machine.close(l, stall, now) })
					return
				}
				r.results.Put(results...)
			})
		})
	}
	r.group.Go(r.feed)
	r.group.Go(func() { r.forget.run(r.ctx) })
}

func (r *run) loop(drain <-chan struct{}) {
	m := r.machine
	timer := time.NewTimer(0)
	defer timer.Stop()
	var armed time.Time
	for {
		select {
		case <-r.events.Ready():
		case <-r.results.Ready():
		case <-timer.C:
			armed = time.Time{}
		case <-drain:
			drain = nil
			m.drain(time.Now())
		}
		if r.Permit != nil && !r.Permit() {
			return
		}
		now := time.Now()
		m.now = now
		results := r.results.Take()
		for i, result := range results {
			if result.Evidence.Outcome == Confirmed {
				r.Observer.Confirmed(result.Job.leg.lane.output, &results[i].Evidence)
			}
			m.answered(result.Job.leg, result.Evidence, now)
		}
		for _, tell := range r.events.Take() {
			tell(now)
		}
		wake := m.advance(now)
		r.carryOut()
		done := m.done(now)
		if done {
			m.tally.Returned += uint64(m.live)
		}
		r.status = m.status()
		r.Observer.Stepped(&r.status)
		wake = earliest(wake, r.narrator.status(r.status, now))
		if done {
			r.narrator.finish(m.lastChance)
			return
		}
		if !wake.IsZero() && !wake.Equal(armed) {
			armed = wake
			timer.Reset(wake.Sub(now))
		}
	}
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// carryOut does what the machine ordered. Nothing in it blocks.
func (r *run) carryOut() {
	m := r.machine
	if r.session != nil {
		// The limit goes first: the room that settlements make must not be refilled during a hold.
		if limit := m.limit(); limit != r.limit {
			r.limit = limit
			r.session.Limit(limit)
		}
		r.session.Settle(m.settlements)
	}
	for _, g := range m.sends {
		if l := g.lane; l.duty == publishing {
			r.batches[l.output] = append(r.batches[l.output], &g.job)
		} else {
			r.group.Go(r.errand(g))
		}
	}
	for i, batch := range r.batches {
		r.jobs[i].Put(batch...)
		clear(batch)
		r.batches[i] = batch[:0]
	}
	for _, l := range m.inspections {
		r.group.Go(func() {
			err := r.Outputs[l.output].Prepare(r.ctx)
			r.events.Put(func(now time.Time) { m.inspected(l, err, now) })
		})
	}
	r.forget.add(m.finished)
	for _, mishap := range m.mishaps {
		r.narrator.mishap(mishap)
		if mishap.fate == Parked {
			r.Observer.Parked(mishap.flight.failure.Reason)
		}
	}
	m.reset()
}

// errand returns the work of a leg that is not a publish. It copies what it
// needs from the flight, which stays the loop's own.
func (r *run) errand(g *leg) func() {
	m, f := r.machine, g.flight
	d, progress, delay := f.Delivery, f.progress(), f.delay
	answer := func(e Evidence) { r.events.Put(func(now time.Time) { m.answered(g, e, now) }) }
	switch {
	case g.lane.duty == ruling:
		c := r.caseOf(f)
		return func() {
			ruling, err := r.rule(r.ctx, c)
			r.events.Put(func(time.Time) { m.ruled(g, ruling, err) })
		}
	case g.lane.duty == parking:
		u := r.undelivered(g)
		return func() { answer(r.Parker.Park(r.ctx, u)) }
	case g.lane.duty == requeuing:
		d, progress := copyFor(g), f.requeueProgress()
		return func() { answer(r.Delayer.Delay(r.ctx, d, progress, r.Rules.RequeueDelay())) }
	case d.progressUnknown:
		return func() {
			progress, err := r.Ledger.Load(r.ctx, r.Rules.Name, d)
			r.events.Put(func(now time.Time) { m.progressLoaded(g, progress, err, now) })
		}
	case d.ledgered():
		return func() { answer(r.Ledger.Save(r.ctx, r.Rules.Name, d, progress)) }
	default:
		d := copyFor(g)
		return func() { answer(r.Delayer.Delay(r.ctx, d, progress, delay)) }
	}
}

func (r *Route) rule(ctx context.Context, c Case) (ruling Ruling, err error) {
	if panicked := CatchPanic(func() { ruling, err = r.Policy.Rule(ctx, c) }); panicked != nil {
		return Ruling{}, panicked
	}
	return ruling, err
}

func (r *Route) caseOf(f *flight) Case {
	c := Case{Message: f.Message, Failure: *f.failure, Attempts: f.attempts, MaxAttempts: r.Rules.Attempts}
	if f.Death != nil {
		c.Message = f.Death.shownTo(f.Message)
	}
	return c
}

func (r *run) undelivered(g *leg) *Undelivered {
	f := g.flight
	u := &Undelivered{
		Route:    r.Rules.Name,
		Delivery: f.Delivery,
		Key:      DuplicateKey(r.Rules.scope("park", ""), g.job.Identity),
		Failure:  *f.failure,
		Progress: f.progress(),
		Evidence: f.evidence(),
		Guests:   map[string]string{},
	}
	if f.decision.classified {
		u.Guests[string(ClassifyRole)] = r.Classifier.Digest()
	}
	if f.ruled {
		u.Guests[string(PolicyRole)] = r.Policy.Digest()
	}
	return u
}
