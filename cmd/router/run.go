package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats"
	"wasmrouter/engine"
)

const (
	// preparing bounds how many routes talk to their brokers at once at start.
	preparing = 16
	// firstLook is how long routes that are ready wait for a look at the others.
	firstLook = 5 * time.Second
	// prepareWait is the pause between tries at a broker that is down at start.
	prepareWait = 500 * time.Millisecond
)

type runCommand struct{}

func (runCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	var servers []func()
	defer func() {
		d.close()
		for _, stop := range servers {
			stop()
		}
	}()
	if err := d.loadGuests(ctx); err != nil {
		return err
	}
	for _, broker := range d.plan.Brokers {
		if broker.Embedded != nil {
			stop, err := nats.StartEmbedded(broker, d.log)
			if err != nil {
				return fmt.Errorf("brokers.%s.embedded: %w", broker.Name, err)
			}
			servers = append(servers, stop)
			d.log.Info("embedded NATS started", "broker", broker.Name, "url", broker.URLs[0], "dir", broker.Embedded.Dir)
		}
	}
	if err := d.runRoutes(ctx); err != nil {
		return err
	}
	d.log.Info("router stopped")
	return nil
}

// runRoutes consumes nothing until it has had one look at every route, so that
// the mistakes that brokers reveal are reported together. A route whose broker
// is down waits for it, and the others run meanwhile.
func (d *deployment) runRoutes(ctx context.Context) error {
	routes := make([]*engine.Route, len(d.plan.Routes))
	for i, conf := range d.plan.Routes {
		routes[i] = d.route(conf)
	}
	errs := d.lookAtAll(ctx, routes)
	if err := d.refusals(errs...); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { d.log.Info("draining; a second signal stops at once") })()
	group, ctx := errgroup.WithContext(ctx)
	for i, route := range routes {
		group.Go(func() error {
			if err := d.await(ctx, route, errs[i]); err != nil || ctx.Err() != nil {
				return err
			}
			logTally(route.Log, route.Run(ctx))
			return nil
		})
	}
	return group.Wait()
}

// lookAtAll prepares each route once, and then the store. Its errors are in that order.
func (d *deployment) lookAtAll(ctx context.Context, routes []*engine.Route) []error {
	ctx, cancel := context.WithTimeout(ctx, firstLook)
	defer cancel()
	errs := make([]error, len(routes)+1)
	var group errgroup.Group
	group.SetLimit(preparing)
	group.Go(func() error {
		errs[len(routes)] = d.store.Prepare(ctx)
		return nil
	})
	for i, route := range routes {
		group.Go(func() error {
			errs[i] = route.Prepare(ctx)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

// await prepares a route whose last try ended in err, until it is ready or refused, or ctx ends.
func (d *deployment) await(ctx context.Context, route *engine.Route, err error) error {
	var told engine.Cause
	for ; err != nil && ctx.Err() == nil; err = route.Prepare(ctx) {
		if refused := d.refusals(err); refused != nil {
			return refused
		}
		if e := engine.Unavailable(err); e.Cause != told {
			told = e.Cause
			route.Log.Warn("route waiting", "cause", e.Cause, "detail", e.Detail)
		}
		select {
		case <-time.After(prepareWait):
		case <-ctx.Done():
		}
	}
	return nil
}

func logTally(log *slog.Logger, tally engine.Tally) {
	var attrs []slog.Attr
	add := func(name string, n uint64) {
		if n > 0 {
			attrs = append(attrs, slog.Uint64(name, n))
		}
	}
	for fate, n := range tally.Settled {
		add(engine.Fate(fate).String(), n)
	}
	add("returned", tally.Returned)
	add("past_limit", tally.PastLimit)
	add("holds", tally.Holds)
	add("deduplicated", tally.Deduplicated)
	add("maybe_duplicated", tally.MaybeDuplicated)
	log.LogAttrs(context.Background(), slog.LevelInfo, "route stopped", attrs...)
}
