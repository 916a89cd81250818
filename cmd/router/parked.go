package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"wasmrouter/engine"
	"wasmrouter/engine/parking"
)

// firstPage is how many records a table shows unless --limit says otherwise.
const firstPage = 100

type parkedCommand struct {
	List parkedListCommand `cmd:"" default:"withargs" help:"List parked messages, oldest first."`
	Show parkedShowCommand `cmd:"" help:"Show one parked message, whole."`
}

type parkedListCommand struct {
	Route  string `help:"Only those of this route."`
	Reason string `help:"Only those parked for this reason."`
	Limit  int    `placeholder:"N" help:"At most this many (default: 100 in a table, all as JSON)."`
	JSON   bool   `help:"Print one JSON object a line."`
}

func (c parkedListCommand) Run(ctx context.Context, g *globals) error {
	if strings.ContainsAny(c.Route+c.Reason, ".*> \t\r\n") || c.Limit < 0 {
		return usagef("--route and --reason each take one name, and --limit a count")
	}
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	out := bufio.NewWriter(os.Stdout)
	table, lines := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), jsonLines(out)
	if c.Limit == 0 && !c.JSON {
		c.Limit = firstPage
	}
	var errs []error
	shown, more := 0, false
	for s, err := range d.lot.List(ctx, parking.Range{Route: c.Route, Reason: engine.Reason(c.Reason)}) {
		if more = err == nil && c.Limit > 0 && shown == c.Limit; more {
			break
		}
		switch {
		case err != nil:
		case c.JSON:
			err = lines.Encode(s)
		default:
			err = summaryRow(table, s, shown == 0)
		}
		if err != nil {
			errs = append(errs, err)
		} else {
			shown++
		}
	}
	errs = append(errs, table.Flush(), out.Flush())
	switch err := errors.Join(errs...); {
	case err != nil, c.JSON:
		return err
	case shown == 0:
		fmt.Println("No parked messages.")
	case more:
		fmt.Printf("These are the oldest %d. For more, use --limit or --json.\n", shown)
	}
	return nil
}

func summaryRow(table *tabwriter.Writer, s parking.Summary, first bool) error {
	header := ""
	if first {
		header = "ID\tPARKED\tROUTE\tREASON\tATTEMPTS\tSUBJECT\tDETAIL\n"
	}
	_, err := fmt.Fprintf(table, "%s%d\t%s\t%s\t%s\t%d\t%.60s\t%.100s\n", header, s.ID, s.ParkedAt.Local().Format(time.DateTime),
		harmless(s.Route), harmless(string(s.Reason)), s.Attempts, harmless(s.Subject), harmless(s.Detail))
	return err
}
