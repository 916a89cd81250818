package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/route"
	"wasmrouter/engine/store"
)

// forecast is what would become of one message.
type forecast struct {
	// ID is a parked record's id, or a replayed message's sequence.
	ID    uint64 `json:"id"`
	Route string `json:"route"`
	Fate  string `json:"fate"`
	// To has the address at each output that would get it.
	To     map[string]string `json:"to,omitempty"`
	Reason message.Reason    `json:"reason,omitempty"`
	Detail string            `json:"detail,omitempty"`
}

func newForecast(id uint64, route string, r *route.Simulation) forecast {
	f := forecast{ID: id, Route: route, Fate: r.Disposition.String(), To: map[string]string{}}
	for _, sent := range r.Sent {
		f.To[sent.Output] = sent.Address
	}
	if r.Failure != nil {
		f.Reason, f.Detail = r.Failure.Reason, r.Failure.Detail
	}
	return f
}

// forecastRow is the messages of one route that would go the same way.
type forecastRow struct {
	count   int
	example forecast
}

// rehearse is a dry run: real routes and guests, and no broker but for reading.
func (o *operationRun) rehearse(ctx context.Context, items operation.Items) error {
	out := bufio.NewWriter(os.Stdout)
	lines, rows := jsonLines(out), map[[2]string]forecastRow{}
	var skipped skips
	for _, conf := range o.op.Routes {
		for item, err := range items(ctx, conf) {
			if _, unreadable := errors.AsType[*store.UnreadableError](err); unreadable {
				skipped.add(err)
				continue
			}
			var r route.Simulation
			if err == nil {
				r, err = o.routes[conf].Simulate(ctx, *item.Delivery, nil)
			}
			f := newForecast(item.Entry.ID, conf, &r)
			if err == nil && o.JSON {
				err = lines.Encode(f)
			}
			if err != nil {
				return errors.Join(err, out.Flush())
			}
			key := [2]string{conf, cmp.Or(rehearsed(&r), "nowhere: its outputs have it already")}
			row, seen := rows[key]
			if row.count++; !seen {
				row.example = f
			}
			rows[key] = row
		}
	}
	if o.JSON {
		return errors.Join(out.Flush(), skipped.err())
	}
	return errors.Join(printForecast(rows), skipped.err())
}

func printForecast(rows map[[2]string]forecastRow) error {
	table := newTable()
	fmt.Fprintln(table, "ROUTE\tCOUNT\tWOULD GO\tFIRST\tDETAIL")
	for _, key := range slices.SortedFunc(maps.Keys(rows), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		row := rows[key]
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%.100s\n", key[0], row.count, key[1], row.example.ID, harmless(row.example.Detail))
	}
	fmt.Fprintln(table, "This was a dry run: nothing was sent, and no broker was asked whether it would take them.")
	return table.Flush()
}
