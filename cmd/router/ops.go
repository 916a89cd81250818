package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/operation"
	"wasmrouter/internal/display"
)

type opsCommand struct {
	List   opsListCommand   `cmd:"" default:"withargs" help:"List operations, oldest first (the default)."`
	Show   opsShowCommand   `cmd:"" help:"Show one operation whole: who, when, why, and which records."`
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
	fmt.Fprintln(table, "ID\tSTARTED\tBY\tCOMMAND\tSTATE\tPROGRESS\tNOTE")
	for _, op := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", display.Escape(op.ID), op.StartedAt.Local().Format(time.DateTime), display.Escape(op.StartedBy),
			cell(string(op.Verb)+" "+op.Arguments, 80), display.Escape(describeState(&op)), admin.DescribeProgress(&op), cell(op.Note, 60))
	}
	return table.Flush()
}

func describeState(op *operation.Operation) string {
	switch op.State {
	case operation.Started:
		return fmt.Sprintf("%s, %s heard from %s", op.State, op.Owner, display.Age(op.UpdatedAt))
	case operation.Cancelled:
		return fmt.Sprintf("%s by %s", op.State, op.CancelledBy)
	default:
		return string(op.State)
	}
}

type opsShowCommand struct {
	ID   string `arg:"" help:"The operation, from router ops."`
	JSON bool   `help:"Print it as one JSON object."`
}

func (c opsShowCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		op, err := a.Operation(ctx, c.ID)
		switch {
		case err != nil:
		case c.JSON:
			err = printJSON(os.Stdout, op)
		default:
			printOperation(&op)
		}
		return err
	})
}

func printOperation(op *operation.Operation) {
	printField("id", op.ID)
	printField("command", string(op.Verb)+" "+op.Arguments)
	printLines("note", op.Note)
	printField("started", op.StartedAt.Local().Format(time.RFC3339)+" by "+op.StartedBy)
	printField("last change", op.UpdatedAt.Local().Format(time.RFC3339)+" by "+op.Owner)
	printField("state", describeState(op))
	printField("routes", strings.Join(op.Routes, ", "))
	if since := op.Selection.Since; !since.IsZero() {
		printField("since", since.Local().Format(time.RFC3339))
	}
	if until := op.Selection.Until; !until.IsZero() {
		printField("until", until.Local().Format(time.RFC3339))
	}
	printRepair(op.Repair)
	printField("progress", admin.DescribeProgress(op))
	printLines("report", strings.Join(op.Reports, "\n"))
	label := "redriven ids"
	if op.Verb == operation.Purge {
		label = "purged ids"
	} else if op.Repair.Edits() {
		label = "edited ids"
	}
	printField(label, op.IDs.String())
	if op.IDs.Incomplete {
		where := "For the rest, see the report."
		if len(op.Reports) == 0 {
			where = "Only a --report would have had them all."
		}
		printField("", fmt.Sprintf("These are the first %d, as the journal keeps at most %d ranges. %s", op.IDs.Count(), operation.MaxIDRanges, where))
	}
}

func printRepair(r operation.Repair) {
	printLines("set", strings.Join(r.Set, "\n"))
	printLines("remove", strings.Join(r.Remove, "\n"))
	if r.Transform != "" {
		printField("transform", r.Transform+", sha256 "+r.GuestSHA256)
	}
	if r.BodySHA256 != "" {
		printField("new body", "sha256 "+r.BodySHA256)
	}
	printField("through", r.Through)
	printField("to", r.To)
}

type opsCancelCommand struct {
	ID string `arg:"" help:"The operation, from router ops."`
}

func (c opsCancelCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		op, err := a.CancelOperation(ctx, c.ID)
		if err == nil {
			fmt.Printf("%s cancelled: %s\n", c.ID, admin.DescribeProgress(&op))
		}
		return err
	})
}
