package route

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/internal/mailbox"
)

// loop is one call of Route.Run. Other goroutines put events in its mailboxes, and only run steps the machine.
type loop struct {
	route   *Route
	machine *delivery.Machine
	tasks   *taskRunner
	forget  *forgetQueue
	logger  *routeLogger

	// ctx outlasts the drain, and ends every goroutine in workers.
	ctx     context.Context
	workers sync.WaitGroup

	inbox   *mailbox.Box[input]
	results *mailbox.Box[broker.Result]
	// jobs has the mailbox of each output, and batches what is about to be put there.
	jobs    []*mailbox.Box[*broker.Job]
	batches [][]*broker.Job

	// session is nil while the source has none. demand is what it was last told.
	session broker.Session
	demand  broker.Demand
	// replicas, share and wokeAt are what the machine was last told.
	replicas int
	share    broker.Window
	wokeAt   time.Time
	events   []delivery.Event
	status   delivery.Status
}

// input is an event for the machine. With SessionOpened it also has the session.
type input struct {
	event   delivery.Event
	session broker.Session
}

func newLoop(ctx context.Context, r *Route) *loop {
	tasks := newTaskRunner(r, r.Source.RetryQueues())
	options := delivery.Options{HasPolicy: r.Guests.Policy != nil, HasClassifier: r.Guests.Classifier != nil, HasRetryQueues: tasks.retryQueues != nil}
	_, _ = rand.Read(options.Random[:]) // it never fails
	return &loop{
		route: r, machine: delivery.New(r.Rules, options), tasks: tasks, forget: newForgetQueue(r.Attempts, r.Rules),
		logger: newRouteLogger(r.Log, r.Rules), ctx: ctx, inbox: mailbox.New[input](), results: mailbox.New[broker.Result](),
		batches: make([][]*broker.Job, len(r.Outputs)),
	}
}

func (l *loop) startWorkers() {
	for i, out := range l.route.Outputs {
		jobs := mailbox.New[*broker.Job]()
		l.jobs = append(l.jobs, jobs)
		l.workers.Go(func() { out.Publish(l.ctx, jobs, outputReporter{l, i}) })
	}
	r := &receiver{
		rules: l.route.Rules, source: l.route.Source, pipeline: l.tasks.pipeline, inbox: l.inbox,
		progress: &progressLoader{attempts: l.route.Attempts, rules: l.route.Rules, hasRetryQueues: l.tasks.retryQueues != nil},
	}
	l.workers.Go(func() { r.run(l.ctx) })
	l.workers.Go(func() { l.forget.run(l.ctx) })
}

// close waits for the workers, whose context has ended.
func (l *loop) close() {
	l.workers.Wait()
	if l.tasks.retryQueues != nil {
		l.tasks.retryQueues.Close()
	}
}

// outputReporter passes one output's answers to the loop.
type outputReporter struct {
	loop   *loop
	output int
}

func (o outputReporter) Results(results []broker.Result) {
	for i := range results {
		if e := &results[i].Evidence; e.Outcome == broker.Confirmed {
			o.loop.tasks.observer.Confirmed(o.output, e)
		}
	}
	o.loop.results.Put(results...)
}

func (o outputReporter) Blocked(cause broker.Evidence) {
	o.loop.inbox.Put(input{event: delivery.OutputBlocked{Output: o.output, Cause: cause}})
}

// run steps the machine until it is done.
func (l *loop) run(drain <-chan struct{}) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var timerAt time.Time
	for {
		select {
		case <-l.inbox.Ready():
		case <-l.results.Ready():
		case <-timer.C:
			timerAt = time.Time{}
		case <-drain:
			drain = nil
			l.inbox.Put(input{event: delivery.DrainRequested{}})
		}
		if l.route.Permit != nil && !l.route.Permit() {
			return
		}
		now := time.Now()
		events := l.takeEvents(now)
		l.machine.WantOutcomes(l.tasks.observer.WantsOutcomes())
		effects := l.machine.Step(now, events...)
		l.applyEffects(effects)
		l.updateShare(now)
		l.status = l.machine.Status()
		l.tasks.observer.StatusChanged(&l.status)
		logAt := l.logger.logStatus(l.status, now)
		if effects.Done {
			l.logger.logEnd(effects.Abandoned)
			return
		}
		wakeAt := effects.WakeAt
		if !logAt.IsZero() && (wakeAt.IsZero() || logAt.Before(wakeAt)) {
			wakeAt = logAt
		}
		if !wakeAt.IsZero() && !wakeAt.Equal(timerAt) {
			timerAt = wakeAt
			timer.Reset(wakeAt.Sub(now))
		}
	}
}

// updateShare tells the budget what the route holds, and queues an event for the machine if the share has changed.
func (l *loop) updateShare(now time.Time) {
	if l.route.BudgetEntry == nil {
		return
	}
	if share := l.route.BudgetEntry.Share(l.machine.InMemory(), now); share != l.share {
		l.share = share
		l.inbox.Put(input{event: delivery.ShareChanged{Share: share}})
	}
}

// takeEvents empties the mailboxes. The slice is valid until the next call.
func (l *loop) takeEvents(now time.Time) []delivery.Event {
	clear(l.events)
	l.events = l.events[:0]
	if l.route.Replicas != nil && l.route.Replicas() != l.replicas {
		l.replicas = l.route.Replicas()
		l.events = append(l.events, delivery.ReplicasCounted{Replicas: l.replicas})
	}
	if l.route.Freezes != nil {
		if at := l.route.Freezes.WokeAt(now); !at.Equal(l.wokeAt) {
			l.wokeAt = at
			l.events = append(l.events, delivery.ProcessWoke{At: at})
		}
	}
	if results := l.results.Take(); len(results) > 0 {
		l.events = append(l.events, delivery.Published{Results: results})
	}
	for _, in := range l.inbox.Take() {
		switch in.event.(type) {
		case delivery.SessionOpened, delivery.SessionEnded:
			l.session, l.demand = in.session, broker.Demand{}
		}
		l.events = append(l.events, in.event)
	}
	return l.events
}

// applyEffects carries out what the machine asked for. Nothing in it blocks.
func (l *loop) applyEffects(e *delivery.Effects) {
	if l.session != nil {
		if e.Demand != l.demand {
			l.demand = e.Demand
			l.session.SetDemand(e.Demand)
		}
		l.session.Settle(e.Settlements)
	}
	for _, p := range e.Publishes {
		l.batches[p.Output] = append(l.batches[p.Output], p.Job)
	}
	for i, batch := range l.batches {
		l.jobs[i].Put(batch...)
		clear(batch)
		l.batches[i] = batch[:0]
	}
	for _, task := range e.Tasks {
		l.workers.Go(func() { l.inbox.Put(input{event: l.tasks.run(l.ctx, task)}) })
	}
	l.forget.add(e.Forget)
	for _, outcome := range e.Outcomes {
		l.tasks.observer.Finished(outcome)
		if outcome.Trace != nil {
			l.route.Tracer.Finished(outcome)
		}
	}
	for i := range e.Failures {
		f := &e.Failures[i]
		l.logger.logFailure(f)
		if f.Disposition == broker.Parked {
			l.tasks.observer.Parked(f.Reason)
		}
	}
}
