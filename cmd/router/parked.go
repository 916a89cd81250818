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
	Summary parkedSummaryCommand `cmd:"" default:"withargs" help:"Count parked messages by route, reason and cause, or by an expression (the default)."`
	List    parkedListCommand    `cmd:"" help:"List parked messages, oldest first."`
	Show    parkedShowCommand    `cmd:"" help:"Show one parked message, whole."`
	Export  parkedExportCommand  `cmd:"" help:"Write parked messages as JSON Lines, without loss."`
	Import  parkedImportCommand  `cmd:"" help:"Park the messages of an export, edited or not."`
	Edit    parkedEditCommand    `cmd:"" help:"Edit one parked message's body in $EDITOR, and redrive the result."`
	Purge   parkedPurgeCommand   `cmd:"" help:"Delete parked messages for good."`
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
		table, shown, last := newTable(os.Stdout), 0, uint64(0)
		more, err := a.EachParked(ctx, c.selectors(), parking.SummaryOnly, cmp.Or(c.Limit, defaultListLimit), func(r *parking.Record) error {
			if shown == 0 {
				fmt.Fprintln(table, "ID\tPARKED\tROUTE\tREASON\tATTEMPTS\tSUBJECT\tDETAIL")
			}
			fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%d\t%s\t%s\n", r.ID, r.ParkedAt.Local().Format(time.DateTime),
				display.Escape(r.Route), display.Escape(string(r.Reason)), r.Attempts, cell(r.Subject, 60), cell(cmp.Or(r.Error, r.Detail), 100))
			last = r.ID
			shown++
			if shown%1000 == 0 {
				return table.Flush()
			}
			return nil
		})
		err = errors.Join(err, table.Flush())
		switch {
		case more:
			printLine(os.Stdout, "These are the oldest %d. For the next page, use --after %d.", shown, last)
		case err == nil && shown == 0:
			printNoneParked(c.selectors())
		}
		return err
	})
}

func printNoneParked(s admin.Selectors) {
	s.Route, s.Reason, s.All = "", "", false
	if s.Flags() == "" {
		fmt.Println("No parked messages.")
	} else {
		fmt.Println("No parked messages match.")
	}
}

func printRecords[T any](ctx context.Context, a *admin.Admin, s admin.Selectors, mode parking.ReadMode, limit uint64, convert func(*parking.Record) T) error {
	if isTerminal(os.Stdout) {
		a = &admin.Admin{Deployment: a.Deployment, Progress: withoutScanBar{a.Progress}}
	}
	out := bufio.NewWriter(os.Stdout)
	lines := display.JSONLines(out)
	_, err := a.EachParked(ctx, s, mode, limit, func(r *parking.Record) error { return lines.Encode(convert(r)) })
	return errors.Join(err, out.Flush())
}
