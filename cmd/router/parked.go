package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// firstPage is how many records a table shows unless --limit says otherwise.
const firstPage = 100

type parkedCommand struct {
	Summary parkedSummaryCommand `cmd:"" default:"withargs" help:"Count parked messages by route and reason (the default)."`
	List    parkedListCommand    `cmd:"" help:"List parked messages, oldest first."`
	Show    parkedShowCommand    `cmd:"" help:"Show one parked message, whole."`
	Export  parkedExportCommand  `cmd:"" help:"Write parked messages as JSON Lines, without loss."`
	Purge   parkedPurgeCommand   `cmd:"" help:"Delete parked messages for good."`
}

// selecting opens the deployment and checks the selectors, and then calls fn.
func (s *selectors) selecting(ctx context.Context, g *globals, fn func(*deployment, parking.Selection) error) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	selection, err := s.selection(ctx, d)
	if err != nil {
		return err
	}
	return fn(d, selection)
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

type parkedSummaryCommand struct {
	selectors
	JSON bool `help:"Print one JSON object a line."`
}

func (c *parkedSummaryCommand) Run(ctx context.Context, g *globals) error {
	return c.selecting(ctx, g, func(d *deployment, s parking.Selection) error {
		groups, _, err := d.lot.Groups(ctx, s, 0)
		switch {
		case err != nil:
			return err
		case c.JSON:
			return printJSON(groups)
		case len(groups) == 0:
			fmt.Println("No parked messages.")
			return nil
		}
		return printGroups(groups)
	})
}

func printJSON[T any](all []T) error {
	lines := jsonLines(os.Stdout)
	for _, one := range all {
		if err := lines.Encode(one); err != nil {
			return err
		}
	}
	return nil
}

func printGroups(groups []store.Group) error {
	table := newTable()
	fmt.Fprintln(table, "ROUTE\tREASON\tCOUNT\tOLDEST\tNEWEST")
	for _, g := range groups {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", harmless(g.Route), harmless(string(g.Reason)), g.Count, age(g.Oldest), age(g.Newest))
	}
	return table.Flush()
}

// skips reports the records that cannot be read: the first few, and how many there were.
type skips struct{ count int }

func (s *skips) add(err error) {
	if s.count++; s.count <= 10 {
		fmt.Fprintln(os.Stderr, "router: "+harmless(err.Error()))
	}
}

func (s *skips) err() error {
	if s.count == 0 {
		return nil
	}
	return fmt.Errorf("%s could not be read, and stayed as before", plural(s.count, "record"))
}

// each calls fn for the selected records, at most limit unless that is 0, and says whether there are more.
func (d *deployment) each(ctx context.Context, s parking.Selection, depth parking.ReadMode, limit uint64, fn func(*parking.Record) error) (more bool, err error) {
	var skipped skips
	var n uint64
	for record, err := range d.lot.Select(ctx, s, depth) {
		if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable {
			skipped.add(err)
			continue
		}
		if n++; err == nil && limit > 0 && n > limit {
			return true, skipped.err()
		}
		if err == nil {
			err = fn(record)
		}
		if err != nil {
			return false, err
		}
	}
	return false, skipped.err()
}

type parkedListCommand struct {
	selectors
	Limit uint64 `placeholder:"N" help:"At most this many (default: 100 in a table, all as JSON)."`
	JSON  bool   `help:"Print one JSON object a line."`
}

func (c *parkedListCommand) Run(ctx context.Context, g *globals) error {
	return c.selecting(ctx, g, func(d *deployment, s parking.Selection) error {
		if c.JSON {
			return printRecords(ctx, d, s, parking.SummaryOnly, c.Limit, func(r *parking.Record) parking.Summary { return r.Summary })
		}
		if c.Limit == 0 {
			c.Limit = firstPage
		}
		table, shown := newTable(), 0
		more, err := d.each(ctx, s, parking.SummaryOnly, c.Limit, func(r *parking.Record) error {
			if shown++; shown == 1 {
				fmt.Fprintln(table, "ID\tPARKED\tROUTE\tREASON\tATTEMPTS\tSUBJECT\tDETAIL")
			}
			fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%d\t%.60s\t%.100s\n", r.ID, r.ParkedAt.Local().Format(time.DateTime),
				harmless(r.Route), harmless(string(r.Reason)), r.Attempts, harmless(r.Subject), harmless(r.Detail))
			if shown%1000 == 0 {
				return table.Flush()
			}
			return nil
		})
		switch err = errors.Join(err, table.Flush()); {
		case more:
			fmt.Printf("These are the oldest %d. For more, use --limit, --json or a selector.\n", shown)
		case err == nil && shown == 0:
			fmt.Println("No parked messages.")
		}
		return err
	})
}

func printRecords[T any](ctx context.Context, d *deployment, s parking.Selection, depth parking.ReadMode, limit uint64, as func(*parking.Record) T) error {
	out := bufio.NewWriter(os.Stdout)
	lines := jsonLines(out)
	_, err := d.each(ctx, s, depth, limit, func(r *parking.Record) error { return lines.Encode(as(r)) })
	return errors.Join(err, out.Flush())
}

type parkedExportCommand struct {
	selectors
	Limit uint64 `placeholder:"N" help:"At most this many."`
	JSON  bool   `hidden:""` // it is JSON in any case
}

func (c *parkedExportCommand) Run(ctx context.Context, g *globals) error {
	return c.selecting(ctx, g, func(d *deployment, s parking.Selection) error {
		return printRecords(ctx, d, s, parking.Whole, c.Limit, export)
	})
}
