package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine"
	"wasmrouter/engine/fleet"
)

type pauseCommand struct {
	Route string `arg:"" help:"The route."`
}

type resumeCommand struct {
	Route string `arg:"" help:"The route."`
}

func (c pauseCommand) Run(ctx context.Context, g *globals) error {
	return steer(ctx, g, c.Route, "paused", func(r *fleet.RouteReport, _ fleet.Order) bool { return r.State == fleet.Paused })
}

func (c resumeCommand) Run(ctx context.Context, g *globals) error {
	return steer(ctx, g, c.Route, "resumed", func(r *fleet.RouteReport, order fleet.Order) bool {
		return r.Resumes >= order.Resumes && r.State != fleet.Paused && r.State != engine.Halted
	})
}

// steer stores an order, and waits until each live replica has carried it out.
func steer(ctx context.Context, g *globals, name, verb string, done func(*fleet.RouteReport, fleet.Order) bool) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	route, err := d.findRoute(name)
	if err != nil {
		return err
	}
	f, paused := d.fleet(), verb == "paused"
	revision, err := f.Steer(ctx, name, paused, whoAmI(), time.Now())
	if err != nil {
		return err
	}
	// Long enough for a drain, or for a dead replica's report to expire.
	ctx, cancel := context.WithTimeout(ctx, route.Rules.DrainTimeout+2*fleet.ReportLife)
	defer cancel()
	pending := map[string]string{}
	for ctx.Err() == nil {
		controls, err := f.Controls(ctx)
		reports, err2 := f.Reports(ctx)
		if order := controls.Routes[name]; err == nil && err2 == nil {
			if order.Paused != paused {
				return fmt.Errorf("%s has given route %s another order meanwhile", order.By, name)
			}
			obeyed := tick(pending, reports, func(r *fleet.Report) bool {
				return r.Obeys >= revision && (r.Route(name) == nil || done(r.Route(name), order))
			})
			if len(pending) == 0 {
				fmt.Printf("route %s is %s, on %s\n", name, verb, plural(obeyed, "replica"))
				return nil
			}
		}
		select {
		case <-time.After(pollInterval / 2):
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("the order is stored, but route %s is not yet seen to be %s on: %s\nsee router status",
		name, verb, strings.Join(slices.Sorted(maps.Values(pending)), ", "))
}

// tick brings pending, the names of replicas by id, up to date, and counts those that have obeyed.
func tick(pending map[string]string, reports []fleet.Report, obeys func(*fleet.Report) bool) (obeyed int) {
	for id, replica := range pending {
		if !slices.ContainsFunc(reports, func(r fleet.Report) bool { return r.ID == id }) {
			fmt.Fprintln(os.Stderr, harmless(fmt.Sprintf(
				"replica %s has been silent for %s. If it is alive, it obeys when it reaches the store again.", replica, fleet.ReportLife)))
		}
	}
	clear(pending)
	for _, r := range reports {
		switch {
		case r.Stopped:
		case obeys(&r):
			obeyed++
		default:
			pending[r.ID] = r.Replica
		}
	}
	return obeyed
}
