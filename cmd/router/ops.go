package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
	"wasmrouter/internal/display"
)

type opsCommand struct {
	List   opsListCommand   `cmd:"" default:"withargs" help:"List operations, oldest first (the default)."`
	Cancel opsCancelCommand `cmd:"" help:"Stop an operation for good."`
}

type opsListCommand struct {
	JSON bool `help:"Print one JSON object a line."`
}

func (c opsListCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		all, err := a.Operations(ctx)
		switch {
		case c.JSON:
			return errors.Join(err, printJSON(os.Stdout, all...))
		case len(all) > 0:
			return errors.Join(err, printOperations(all))
		case err == nil:
			fmt.Println("No operations.")
		}
		return err
	})
}

func printOperations(all []operation.Operation) error {
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "ID\tSTARTED\tBY\tCOMMAND\tSTATE\tPROGRESS")
	for _, op := range all {
		state := string(op.State)
		switch op.State {
		case operation.Started:
			state += fmt.Sprintf(", %s heard from %s", op.Owner, age(op.UpdatedAt))
		case operation.Cancelled:
			state += " by " + op.CancelledBy
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", display.Escape(op.ID), op.StartedAt.Local().Format(time.DateTime), display.Escape(op.StartedBy),
			cell(string(op.Verb)+" "+op.Arguments, 80), display.Escape(state), describeProgress(&op))
	}
	return table.Flush()
}

type opsCancelCommand struct {
	ID string `arg:"" help:"The operation, from router ops."`
}

func (c opsCancelCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		op, err := a.CancelOperation(ctx, c.ID)
		if err == nil {
			fmt.Printf("%s cancelled: %s\n", c.ID, describeProgress(&op))
		}
		return err
	})
}
