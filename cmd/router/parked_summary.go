package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/parking"
	"wasmrouter/internal/display"
)

// defaultGroupLimit is how many causes or values are shown unless --limit says otherwise.
const defaultGroupLimit = 20

type parkedSummaryCommand struct {
	selectorFlags
	By    *string  `placeholder:"EXPR" help:"Count by the value of an expression, such as death.error or body.tenant."`
	Exact bool     `help:"Read every record to count the causes, however many there are."`
	Limit positive `placeholder:"N" help:"Show at most this many values, or causes of each route and reason (default: 20)."`
	JSON  bool     `help:"Print one JSON object a line."`
}

func (c *parkedSummaryCommand) Run(ctx context.Context, g *globals) error {
	limit := int(min(cmp.Or(c.Limit, defaultGroupLimit), parking.MaxGroups))
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		if c.By != nil {
			counts, err := a.CountParkedBy(ctx, c.selectors(), *c.By, limit)
			if err != nil {
				return err
			}
			return c.printValues(counts)
		}
		groups, err := a.CountParked(ctx, c.selectors(), parking.Accuracy(c.Exact), limit)
		switch {
		case c.JSON:
			return errors.Join(err, printJSON(os.Stdout, groups...))
		case len(groups) == 0 && err == nil:
			printNoneParked(c.selectors())
			return nil
		case len(groups) == 0:
			return err
		case err != nil:
			return errors.Join(fmt.Errorf("finding the causes: %w", err), printGroups(groups))
		}
		return errors.Join(printGroups(groups), c.printCauses(groups))
	})
}

func printGroups(groups []parking.CauseGroup) error {
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "ROUTE\tREASON\tCOUNT\tOLDEST\tNEWEST")
	for _, g := range groups {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", display.Escape(g.Route), display.Escape(string(g.Reason)), g.Count, display.Age(g.Oldest), display.Age(g.Newest))
	}
	return table.Flush()
}

func (c *parkedSummaryCommand) printCauses(groups []parking.CauseGroup) error {
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "\nCAUSE\tROUTE\tREASON\tCOUNT\tERROR")
	example := c.selectors()
	var estimatedFrom uint64
	for _, g := range groups {
		row := func(id string, count uint64, text string) {
			shown := strconv.FormatUint(count, 10)
			if g.EstimatedFrom > 0 {
				shown = "~" + strconv.FormatUint(roundEstimate(count), 10)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", id, display.Escape(g.Route), display.Escape(string(g.Reason)), shown, cell(text, 160))
		}
		for _, cause := range g.Causes {
			row(cause.ID, cause.Count, cause.Error)
			example.Cause = cmp.Or(example.Cause, cause.ID)
		}
		if g.Others > 0 {
			row("-", g.Others, "(others)")
		}
		estimatedFrom += g.EstimatedFrom
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Println()
	if estimatedFrom > 0 {
		fmt.Printf("A count with ~ is an estimate from a sample of %d records, which can miss a cause. To read them all, add --exact.\n", estimatedFrom)
	}
	if slices.ContainsFunc(groups, func(g parking.CauseGroup) bool { return g.Overflowed }) {
		printOverflow("causes")
	}
	if example.Cause != "" {
		printLine(os.Stdout, "To select a cause, give its id to list, export, purge or redrive: router parked list %s", example.Flags())
	}
	return nil
}

// roundEstimate keeps two digits, since a sample supports no more.
func roundEstimate(n uint64) uint64 {
	unit := uint64(1)
	for n/unit >= 100 {
		unit *= 10
	}
	return (n + unit/2) / unit * unit
}

func printOverflow(what string) {
	fmt.Printf("There are more than %d %s. Those that first appear after that many are among the others, however common they are.\n", parking.MaxGroups, what)
}

// otherValues is the last line of --by --json, if some records have none of the values above it.
type otherValues struct {
	Others     uint64 `json:"others"`
	Overflowed bool   `json:"overflowed,omitempty"`
}

func (c *parkedSummaryCommand) printValues(counts parking.ValueCounts) error {
	if c.JSON {
		err := printJSON(os.Stdout, counts.Values...)
		if err == nil && counts.Others > 0 {
			err = printJSON(os.Stdout, otherValues{counts.Others, counts.Overflowed})
		}
		return err
	}
	if len(counts.Values) == 0 {
		fmt.Println("No parked messages match.")
		return nil
	}
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "COUNT\tVALUE\tSELECT WITH")
	for _, v := range counts.Values {
		group := c.selectors()
		group.Where = v.Where
		fmt.Fprintf(table, "%d\t%s\t%s\n", v.Count, cell(v.Value, 80), display.Escape(group.Flags()))
	}
	if counts.Others > 0 {
		fmt.Fprintf(table, "%d\t(others)\n", counts.Others)
	}
	err := table.Flush()
	if counts.Overflowed {
		printOverflow("values")
	}
	return err
}
