package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/internal/wait"
)

type statusCommand struct {
	Watch bool `short:"w" help:"Refresh every second, until Ctrl-C."`
	JSON  bool `help:"Print one JSON object for each route."`
}

func (c statusCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		if c.Watch {
			return c.watch(ctx, a)
		}
		return c.show(ctx, os.Stdout, a, nil)
	})
}

func (c statusCommand) watch(ctx context.Context, a *admin.Admin) error {
	history := rateHistory{}
	for {
		var frame bytes.Buffer
		if isTerminal(os.Stdout) && !c.JSON {
			frame.WriteString("\x1b[H\x1b[J") // move the cursor to the top, and clear the screen
		}
		switch err := c.show(ctx, &frame, a, history); {
		case ctx.Err() != nil:
			return nil
		case err != nil && c.JSON:
			printError(err)
		case err != nil:
			printLine(&frame, "%v", err)
		}
		if _, err := frame.WriteTo(os.Stdout); err != nil {
			return err
		}
		if !wait.Sleep(ctx, time.Second) {
			return nil
		}
	}
}

// show prints the status once. history is nil unless rates are to be drawn.
func (c statusCommand) show(ctx context.Context, w io.Writer, a *admin.Admin, history rateHistory) error {
	status, err := a.Status(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		printStoreFull(os.Stderr, status.StoreFull)
		return printJSON(w, status.Routes...)
	}
	err = printRouteTable(w, status.Routes, history)
	printRemarks(w, status)
	printStoreFull(w, status.StoreFull)
	printIncidents(w, status.Incidents)
	printRisks(w, status.Routes, status.Risks)
	return err
}
