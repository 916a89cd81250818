package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/parking"
	"wasmrouter/internal/display"
)

// defaultListLimit is how many records a table shows unless --limit says otherwise.
const defaultListLimit = 100

type parkedCommand struct {
	Summary parkedSummaryCommand `cmd:"" default:"withargs" help:"Count parked messages by route and reason (the default)."`
	List    parkedListCommand    `cmd:"" help:"List parked messages, oldest first."`
	Show    parkedShowCommand    `cmd:"" help:"Show one parked message, whole."`
	Export  parkedExportCommand  `cmd:"" help:"Write parked messages as JSON Lines, without loss."`
	Import  parkedImportCommand  `cmd:"" help:"Park the messages of an export, edited or not."`
	Edit    parkedEditCommand    `cmd:"" help:"Edit one parked message's body in $EDITOR, and redrive the result."`
	Purge   parkedPurgeCommand   `cmd:"" help:"Delete parked messages for good."`
}

type parkedSummaryCommand struct {
	selectorFlags
	JSON bool `help:"Print one JSON object a line."`
}

func (c *parkedSummaryCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		groups, err := a.CountParked(ctx, c.selectors())
		switch {
		case err != nil:
			return err
		case c.JSON:
			return printJSON(os.Stdout, groups...)
		case len(groups) == 0:
			fmt.Println("No parked messages.")
			return nil
		}
		table := newTable(os.Stdout)
		fmt.Fprintln(table, "ROUTE\tREASON\tCOUNT\tOLDEST\tNEWEST")
		for _, group := range groups {
			fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", display.Escape(group.Route), display.Escape(string(group.Reason)), group.Count, age(group.Oldest), age(group.Newest))
		}
		return table.Flush()
	})
}

type parkedListCommand struct {
	selectorFlags
	Limit uint64 `placeholder:"N" help:"At most this many (default: 100 in a table, all as JSON)."`
	JSON  bool   `help:"Print one JSON object a line."`
}

func (c *parkedListCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		if c.JSON {
			return printRecords(ctx, a, c.selectors(), parking.SummaryOnly, c.Limit, func(r *parking.Record) parking.Summary { return r.Summary })
		}
		table, shown := newTable(os.Stdout), 0
		more, err := a.EachParked(ctx, c.selectors(), parking.SummaryOnly, cmp.Or(c.Limit, defaultListLimit), func(r *parking.Record) error {
			if shown == 0 {
				fmt.Fprintln(table, "ID\tPARKED\tROUTE\tREASON\tATTEMPTS\tSUBJECT\tDETAIL")
			}
			fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%d\t%s\t%s\n", r.ID, r.ParkedAt.Local().Format(time.DateTime),
				display.Escape(r.Route), display.Escape(string(r.Reason)), r.Attempts, cell(r.Subject, 60), cell(r.Detail, 100))
			shown++
			if shown%1000 == 0 {
				return table.Flush()
			}
			return nil
		})
		err = errors.Join(err, table.Flush())
		switch {
		case more:
			fmt.Printf("These are the oldest %d. For more, use --limit, --json or a selector.\n", shown)
		case err == nil && shown == 0:
			fmt.Println("No parked messages.")
		}
		return err
	})
}

func printRecords[T any](ctx context.Context, a *admin.Admin, s admin.Selectors, mode parking.ReadMode, limit uint64, convert func(*parking.Record) T) error {
	out := bufio.NewWriter(os.Stdout)
	lines := display.JSONLines(out)
	_, err := a.EachParked(ctx, s, mode, limit, func(r *parking.Record) error { return lines.Encode(convert(r)) })
	return errors.Join(err, out.Flush())
}
