package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
	"wasmrouter/internal/wait"
)

const (
	// prepareRetryWait is the pause between tries to prepare a route whose broker is down.
	prepareRetryWait = 500 * time.Millisecond
	// refusedRetryWait is the pause after a refusal. It is longer, because a working broker answers each try in full.
	refusedRetryWait = 2 * time.Second
)

// runner runs one route, as one version of the file has it. A pause is a drain,
// and a resume a fresh start, so a paused route holds nothing on its brokers.
type runner struct {
	name       string
	supervisor *Supervisor
	deployment *deployment.Deployment
	route      *deployment.Assembly
	// carry moves messages or requests until its context ends, and then drains.
	carry func(context.Context) delivery.Stats
	// maintainer is nil if the source needs no maintenance.
	maintainer broker.Maintainer
	// source is nil for a route that carries requests.
	source broker.Source
	// budgetEntry is nil for a route that carries requests.
	budgetEntry *route.BudgetEntry
	monitor     *monitor
	// prepared is set if the boot has just prepared the route, so that it can start at once.
	prepared bool
	// inspectSoon asks for an inspection before the next one is due.
	inspectSoon chan struct{}

	stop context.CancelFunc
	done chan struct{}
}

func (s *Supervisor) newRunner(d *deployment.Deployment, conf *config.Route) *runner {
	r := &runner{
		name: conf.Rules.Name, supervisor: s, deployment: d, monitor: newMonitor(conf, s.metrics.Route(conf), s.tail.Tap(conf.Rules.Name)),
		inspectSoon: make(chan struct{}, 1), done: make(chan struct{}),
	}
	if conf.Request != nil {
		r.assembleRequest(conf)
	} else {
		r.assembleRoute(conf)
	}
	r.monitor.guests = r.route.GuestReports()
	return r
}

func (r *runner) assembleRoute(conf *config.Route) {
	route := r.deployment.Route(conf)
	r.budgetEntry = r.supervisor.budget.NewEntry(conf.Rules.InFlight)
	route.Observer, route.BudgetEntry, route.Freezes = r.monitor, r.budgetEntry, &r.supervisor.freezes
	if sharesRate(&conf.Rules) {
		route.Replicas = r.monitor.share.count
	}
	r.route, r.source, r.carry = route.Assembly, route.BrokerSource, route.Run
	r.maintainer = r.source
}

func (r *runner) assembleRequest(conf *config.Route) {
	route, assembly := r.deployment.Request(conf)
	r.route = assembly
	r.maintainer, _ = route.Source.(broker.Maintainer)
	r.carry = func(ctx context.Context) delivery.Stats {
		route.Run(ctx, r.monitor)
		return delivery.Stats{} // the monitor has the counts of requests
	}
}

// start runs the route once its predecessors have drained.
func (r *runner) start(ctx context.Context, predecessors []*runner) {
	ctx, r.stop = context.WithCancel(ctx)
	r.supervisor.warnOfUnseenPolicies(r.route.Config)
	if r.budgetEntry != nil {
		r.budgetEntry.Join(time.Now())
	}
	r.supervisor.group.Go(func() error {
		defer close(r.done)
		if r.budgetEntry != nil {
			defer r.budgetEntry.Leave()
		}
		// Maintenance begins before the predecessors have drained, and ends after this runner has, so that a reload leaves no gap.
		backgroundCtx, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
		var background sync.WaitGroup
		if r.maintainer != nil {
			background.Go(func() { r.maintainer.Maintain(backgroundCtx) })
		}
		defer background.Wait()
		defer stopBackground()
		for _, predecessor := range predecessors {
			<-predecessor.done
		}
		background.Go(func() { r.keepInspecting(backgroundCtx) })
		for ctx.Err() == nil {
			if err := r.apply(ctx, r.supervisor.controlOf(r.name)); err != nil {
				return err
			}
		}
		return nil
	})
}

// apply runs the route or keeps it stopped, until its control changes or ctx ends.
func (r *runner) apply(ctx context.Context, control controlSnapshot) error {
	switch {
	case !control.known && r.route.Config.Request != nil:
		return r.runWithoutControls(ctx, control)
	case control.err != nil:
		// The route cannot start, because it may be paused and a pause outlasts a restart.
		r.prepared = false
		r.enterWaiting(fmt.Errorf("reading from the store whether the route is paused: %w", control.err))
	case !control.known:
	case control.Paused:
		r.prepared = false
		r.supervisor.endBoot()
		if r.monitor.enter(cluster.Paused, nil) {
			r.route.Log.Info("route paused", "by", control.By)
			wait.Signal(r.inspectSoon)
		}
	default:
		return r.run(ctx, control)
	}
	select {
	case <-control.changed:
	case <-ctx.Done():
	}
	return nil
}

// run prepares the route and runs it, until it is paused, or is resumed from a halt, or ctx ends.
func (r *runner) run(ctx context.Context, control controlSnapshot) error {
	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	r.monitor.enter(delivery.Starting, nil)
	// Until that line the route was reported as paused, so a newer pause may have returned already.
	if wait.IsClosed(control.changed) {
		return nil
	}
	r.monitor.setResumes(control.Resumes)
	watcher.Go(func() {
		r.awaitPauseOrRestart(ctx, control)
		stop()
	})
	if err := r.prepare(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	wait.Signal(r.inspectSoon)
	if sharesRate(&r.route.Config.Rules) {
		r.monitor.enter(delivery.Starting, nil)
		r.monitor.share.claim(ctx)
		defer r.monitor.share.release()
	}
	if ctx.Err() != nil {
		return nil
	}
	logStats(r.route.Log, r.carry(ctx))
	r.monitor.runEnded()
	return nil
}

// awaitPauseOrRestart returns when the route is paused, or is resumed from a halt, or ctx ends.
func (r *runner) awaitPauseOrRestart(ctx context.Context, control controlSnapshot) {
	for {
		select {
		case <-control.changed:
		case <-ctx.Done():
			return
		}
		next := r.supervisor.controlOf(r.name)
		if next.Paused || next.Resumes != control.Resumes && r.monitor.state() == delivery.Halted {
			return
		}
		control = next
		r.monitor.setResumes(control.Resumes)
	}
}

// prepare tries until the route is ready or ctx ends. It fails only at boot, if the brokers refuse every route.
func (r *runner) prepare(ctx context.Context) error {
	if r.prepared {
		r.prepared = false
		return nil
	}
	for waited := false; ; waited = true {
		var err error
		r.supervisor.withCallSlot(ctx, func() { err = r.route.Prepare(ctx) })
		if ctx.Err() != nil {
			return nil
		}
		if err == nil && waited {
			r.supervisor.noteRecovery(r.name)
		}
		fatal := r.supervisor.notePreparation(r, err)
		if fatal != nil || err == nil {
			return fatal
		}
		if deployment.HasFileError(err) {
			r.enterRefused(err)
			wait.Sleep(ctx, refusedRetryWait)
		} else {
			r.enterWaiting(err)
			wait.Sleep(ctx, prepareRetryWait)
		}
	}
}

// withCallSlot calls fn unless ctx ends first, and keeps many routes from all calling a broker at once. A call
// that lasts, as to a broker that is down, gives up its slot after a second, so that it keeps no other route waiting.
func (s *Supervisor) withCallSlot(ctx context.Context, fn func()) {
	select {
	case s.callSlots <- struct{}{}:
	case <-ctx.Done():
		return
	}
	release := sync.OnceFunc(func() { <-s.callSlots })
	defer release()
	defer time.AfterFunc(time.Second, release).Stop()
	fn()
}

func startHold(err error) *delivery.Hold {
	return &delivery.Hold{On: "start", Cause: broker.Unavailable(err).Cause, Detail: message.ClipDetail(deployment.Describe(err)), Since: time.Now()}
}

func (r *runner) enterWaiting(err error) {
	if hold := startHold(err); r.monitor.enter(cluster.Waiting, hold) {
		r.route.Log.Warn("route waiting", "cause", hold.Cause, "detail", hold.Detail)
	}
}

func (r *runner) enterRefused(err error) {
	if hold := startHold(err); r.monitor.enterRefused(hold) {
		r.route.Log.Error("route refused", "cause", hold.Cause, "detail", hold.Detail)
	}
}

func logStats(log *slog.Logger, stats delivery.Stats) {
	var attrs []slog.Attr
	add := func(name string, n uint64) {
		if n > 0 {
			attrs = append(attrs, slog.Uint64(name, n))
		}
	}
	for disposition, n := range stats.Settled {
		add(broker.Disposition(disposition).String(), n)
	}
	add("returned", stats.Returned)
	add("past_limit", stats.PastLimit)
	add("holds", stats.Holds)
	add("deduplicated", stats.Deduplicated)
	add("maybe_duplicated", stats.MaybeDuplicated)
	log.LogAttrs(context.Background(), slog.LevelInfo, "route stopped", attrs...)
}
