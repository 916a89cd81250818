package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"wasmrouter/engine/config"
)

// describeRate writes a rate in the shortest unit in which it is at least one message.
func describeRate(rate config.Rate) string {
	count, unit := float64(rate), "s"
	switch {
	case rate < 1.0/60:
		count, unit = count*3600, "h"
	case rate < 1:
		count, unit = count*60, "m"
	}
	return "at most " + strconv.FormatFloat(count, 'g', 7, 64) + "/" + unit
}

// describePace names a route's order and its own rate, if it has them.
func describePace(rules *config.Rules) (parts []string) {
	if rules.OrderBy != nil {
		parts = append(parts, "in order by "+rules.OrderBy.String())
	} else if rules.Ordered {
		parts = append(parts, "in order")
	}
	if rules.Rate > 0 {
		parts = append(parts, describeRate(rules.Rate))
	}
	return parts
}

// printPace prints a line for each route that has an order or a rate.
func printPace(w io.Writer, plan *config.Plan) {
	for _, route := range plan.Routes {
		parts := describePace(&route.Rules)
		for _, out := range route.Rules.Outputs {
			if out.Rate > 0 {
				parts = append(parts, fmt.Sprintf("to.%s %s", out.Name, describeRate(out.Rate)))
			}
		}
		if len(parts) > 0 {
			printLine(w, "route %s runs %s", route.Rules.Name, strings.Join(parts, ", "))
		}
	}
}
