package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/cluster"
	"wasmrouter/engine/delivery"
	"wasmrouter/internal/wait"
)

type pauseCommand struct {
	Route string `arg:"" help:"The route."`
}

type resumeCommand struct {
	Route string `arg:"" help:"The route."`
}

func (c pauseCommand) Run(ctx context.Context, g *globals) error {
	return steer(ctx, g, c.Route, "paused", func(r *cluster.RouteReport, _ cluster.RouteControl) bool { return r.State == cluster.Paused })
}

func (c resumeCommand) Run(ctx context.Context, g *globals) error {
	return steer(ctx, g, c.Route, "resumed", func(r *cluster.RouteReport, order cluster.RouteControl) bool {
		return r.Resumes >= order.Resumes && r.State != cluster.Paused && r.State != delivery.Halted
	})
}

// steer stores an order, and waits until each live replica has carried it out.
func steer(ctx context.Context, g *globals, name, verb string, done func(*cluster.RouteReport, cluster.RouteControl) bool) error {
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
	revision, err := f.SetPaused(ctx, name, paused, whoAmI(), time.Now())
	if err != nil {
		return err
	}
	d.warnIfStoreFull(ctx)
	// Long enough for a drain, or to give up on a replica that is dead.
	ctx, cancel := context.WithTimeout(ctx, route.Rules.DrainTimeout+2*cluster.ReportLife)
	defer cancel()
	var why string
	for watching := time.Now(); ctx.Err() == nil; {
		controls, err := f.Controls(ctx)
		order := controls.Routes[name]
		if err == nil && order.Paused != paused {
			return fmt.Errorf("%s has given route %s another order meanwhile", order.By, name)
		}
		var roll rollCall
		if err == nil {
			roll, err = callRoll(ctx, f, func(r *cluster.Report) bool {
				return (r.ControlsRevision == revision || r.ControlsRevision == controls.Revision) && (r.Route(name) == nil || done(r.Route(name), order))
			})
		}
		switch {
		case ctx.Err() != nil:
		case err != nil:
			// Silence means nothing while the store is down.
			watching, why = time.Now(), err.Error()
		case len(roll.pending) > 0, len(roll.silent) > 0 && time.Since(watching) < cluster.ReportLife:
			why = "waiting for " + roll.awaited()
		default:
			roll.giveUpOnSilent(ctx, f)
			if paused && len(roll.silent) > 0 {
				return fmt.Errorf("the order is stored, and route %s is paused on %s, but it may still run on %s\n"+
					"the next order does not wait for a silent replica, so make sure that it has stopped", name, plural(roll.obeyed, "replica"), roll.awaited())
			}
			fmt.Printf("route %s is %s, on %s\n", name, verb, plural(roll.obeyed, "replica"))
			return nil
		}
		wait.Sleep(ctx, pollInterval/2)
	}
	return fmt.Errorf("the order is stored, but route %s is not yet seen to be %s: %s\nsee router status", name, verb, cmp.Or(why, "no answer from the store"))
}

// rollCall is how the replicas stand to an order. The silent are on the roster and have no report.
type rollCall struct {
	obeyed          int
	pending, silent []cluster.Member
}

func callRoll(ctx context.Context, f cluster.Cluster, obeys func(*cluster.Report) bool) (roll rollCall, err error) {
	if roll.silent, _, err = f.Members(ctx); err != nil {
		return roll, err
	}
	reports, err := f.Reports(ctx)
	for _, r := range reports {
		roll.silent = slices.DeleteFunc(roll.silent, func(m cluster.Member) bool { return m.ID == r.ID })
		switch {
		case r.Stopped:
		case obeys(&r):
			roll.obeyed++
		default:
			roll.pending = append(roll.pending, cluster.Member{ID: r.ID, Replica: r.Replica})
		}
	}
	return roll, err
}

func (c rollCall) awaited() string {
	var names []string
	for _, m := range slices.Concat(c.pending, c.silent) {
		names = append(names, m.Replica)
	}
	return strings.Join(names, ", ")
}

func (c rollCall) giveUpOnSilent(ctx context.Context, f cluster.Cluster) {
	for _, m := range c.silent {
		fmt.Fprintln(os.Stderr, harmless(fmt.Sprintf(
			"replica %s has been silent for %s. If it is alive, it obeys when it reaches the store again.", m.Replica, cluster.ReportLife)))
	}
	_ = f.RemoveMembers(ctx, c.silent...) // else the next order waits for them again
}
