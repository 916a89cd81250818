package main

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
	"wasmrouter/engine/route"
	"wasmrouter/internal/wait"
)

// prepareWait is the pause between tries at a broker that is down.
const prepareWait = 500 * time.Millisecond

// runner runs one route, as one version of the file has it. A pause is a drain,
// and a resume a fresh start, so a paused route holds nothing on its brokers.
type runner struct {
	*monitor
	supervisor *supervisor
	deployment *deployment
	conf       *config.Route
	route      *route.Route
	// refusable means that the route has yet to start for the first time, so a Refusal ends the process.
	refusable bool
	// prepared means that the first look at the route succeeded, and that it has not run or been kept waiting since.
	prepared bool

	// inspectSoon asks for an inspection before the next one is due.
	inspectSoon chan struct{}

	stop context.CancelFunc
	done chan struct{}
}

func (s *supervisor) newRunner(d *deployment, conf *config.Route) *runner {
	r := &runner{
		monitor: newMonitor(&conf.Rules, s.metrics), supervisor: s, deployment: d, conf: conf,
		route: d.route(conf), inspectSoon: make(chan struct{}, 1), done: make(chan struct{}),
	}
	r.route.Observer = r.monitor
	return r
}

func (r *runner) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// start runs the route once its predecessors have drained.
func (r *runner) start(ctx context.Context, after []*runner) {
	ctx, r.stop = context.WithCancel(ctx)
	r.deployment.warnOfUnseenPolicies(r.conf)
	r.supervisor.group.Go(func() error {
		defer close(r.done)
		// Upkeep begins before the predecessors have drained, and ends after this runner has, so that a reload leaves no gap.
		upkeep, stopUpkeep := context.WithCancel(context.WithoutCancel(ctx))
		var maintainer sync.WaitGroup
		maintainer.Go(func() { r.route.Source.(broker.Source).Maintain(upkeep) })
		defer maintainer.Wait()
		defer stopUpkeep()
		for _, predecessor := range after {
			<-predecessor.done
		}
		maintainer.Go(func() { r.keepInspecting(upkeep) })
		for ctx.Err() == nil {
			if err := r.follow(ctx, r.supervisor.orders(r.name)); err != nil {
				return err
			}
		}
		return nil
	})
}

// follow carries out one set of orders, until there are others or ctx ends.
func (r *runner) follow(ctx context.Context, orders standing) error {
	switch {
	case !orders.known && orders.err != nil:
		r.prepared = false
		// It may be paused, and a pause outlasts a restart.
		r.waitFor(fmt.Errorf("reading from the store whether the route is paused: %w", orders.err))
	case !orders.known:
	case orders.Paused:
		r.prepared = false
		r.refusable = false // a resume, perhaps days later, must not end the other routes
		if r.enter(cluster.Paused, nil) {
			r.route.Log.Info("route paused", "by", orders.By)
			r.requestInspection()
		}
	default:
		return r.flow(ctx, orders)
	}
	select {
	case <-orders.changed:
	case <-ctx.Done():
	}
	return nil
}

func (r *runner) flow(ctx context.Context, orders standing) error {
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	r.enter(delivery.Starting, nil)
	// Until that line the route read as paused, which a newer pause may have taken for its answer.
	select {
	case <-orders.changed:
		return nil
	default:
	}
	r.resumed(orders.Resumes)
	helpers.Go(func() {
		r.awaitCountermand(ctx, orders)
		stop()
	})
	if err := r.prepare(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	r.refusable = false
	r.requestInspection()
	logTally(r.route.Log, r.route.Run(ctx))
	r.stopped()
	return nil
}

// awaitCountermand returns when the route is paused, or is resumed from a halt, or ctx ends.
func (r *runner) awaitCountermand(ctx context.Context, orders standing) {
	for {
		select {
		case <-orders.changed:
		case <-ctx.Done():
			return
		}
		resumes := orders.Resumes
		if orders = r.supervisor.orders(r.name); orders.Paused || orders.Resumes != resumes && r.state() == delivery.Halted {
			return
		}
		r.resumed(orders.Resumes)
	}
}

// prepare tries until the route is ready or refused, or ctx ends.
func (r *runner) prepare(ctx context.Context) error {
	if r.prepared {
		r.prepared = false
		return nil
	}
	for {
		err := r.inTurn(ctx, func() error { return r.route.Prepare(ctx) })
		if err == nil || ctx.Err() != nil {
			return nil
		}
		if refused := r.deployment.refusals(err); refused != nil && r.refusable {
			return refused
		}
		r.waitFor(err)
		wait.Sleep(ctx, prepareWait)
	}
}

// inTurn keeps many routes from all calling a broker at once. A turn that lasts, as
// with a broker that is down, is given up, so that it keeps no other route waiting.
func (r *runner) inTurn(ctx context.Context, fn func() error) error {
	select {
	case r.supervisor.turns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	giveUp := sync.OnceFunc(func() { <-r.supervisor.turns })
	defer giveUp()
	defer time.AfterFunc(time.Second, giveUp).Stop()
	return fn()
}

func (r *runner) waitFor(err error) {
	e := broker.Unavailable(err)
	if r.enter(cluster.Waiting, &delivery.Hold{On: "start", Cause: e.Cause, Detail: e.Detail, Since: time.Now()}) {
		r.route.Log.Warn("route waiting", "cause", e.Cause, "detail", e.Detail)
	}
}

func logTally(log *slog.Logger, tally delivery.Stats) {
	var attrs []slog.Attr
	add := func(name string, n uint64) {
		if n > 0 {
			attrs = append(attrs, slog.Uint64(name, n))
		}
	}
	for fate, n := range tally.Settled {
		add(broker.Disposition(fate).String(), n)
	}
	add("returned", tally.Returned)
	add("past_limit", tally.PastLimit)
	add("holds", tally.Holds)
	add("deduplicated", tally.Deduplicated)
	add("maybe_duplicated", tally.MaybeDuplicated)
	log.LogAttrs(context.Background(), slog.LevelInfo, "route stopped", attrs...)
}
