package main

import (
	"fmt"
	"io"
	"strings"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/config"
)

// printPace prints a line for each route that has an order or a rate.
func printPace(w io.Writer, plan *config.Plan) {
	for _, route := range plan.Routes {
		parts := admin.DescribePace(&route.Rules)
		for _, out := range route.Rules.Outputs {
			if out.Rate > 0 {
				parts = append(parts, fmt.Sprintf("to.%s %s", out.Name, admin.DescribeRate(out.Rate)))
			}
		}
		if len(parts) > 0 {
			printLine(w, "route %s runs %s", route.Rules.Name, strings.Join(parts, ", "))
		}
	}
}
