package main

import (
	"context"
	"os"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/cluster"
	"wasmrouter/internal/display"
)

type pauseCommand struct {
	Route string `arg:"" help:"The route."`
}

type resumeCommand struct {
	Route string `arg:"" help:"The route."`
}

func (c pauseCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		acks, err := a.Pause(ctx, c.Route)
		return printAcks(c.Route, "paused", acks, err)
	})
}

func (c resumeCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		acks, err := a.Resume(ctx, c.Route)
		return printAcks(c.Route, "resumed", acks, err)
	})
}

// printAcks prints the result of a pause or a resume, and returns its error.
func printAcks(route, state string, acks admin.Acks, err error) error {
	printSilent(acks)
	if err == nil {
		printLine(os.Stdout, "route %s is %s, on %s", route, state, display.Plural(acks.Applied, "replica"))
	}
	return err
}

func printSilent(acks admin.Acks) {
	for _, m := range acks.Silent {
		printLine(os.Stderr, "replica %s has been silent for %s. If it is alive, it applies the change when it reaches the store again.", m.Replica, cluster.ReportLife)
	}
}
