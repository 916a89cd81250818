package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/internal/display"
)

// describeContents counts what a file has. It names requests only if there are some.
func describeContents(plan *config.Plan) string {
	parts := []string{display.Plural(len(plan.Routes), "route")}
	if len(plan.Requests) > 0 {
		parts = append(parts, display.Plural(len(plan.Requests), "request"))
	}
	return strings.Join(append(parts, display.Plural(len(plan.Guests), "guest")), ", ")
}

// printRequestCounts prints the outcomes of a route's requests, if it has had any.
func printRequestCounts(w io.Writer, r *admin.RouteStatus) {
	if r.Requests == nil || len(r.Requests.Outcomes) == 0 {
		return
	}
	var parts []string
	for _, outcome := range broker.RequestOutcomes() {
		if n := r.Requests.Outcomes[outcome]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, outcome))
		}
	}
	line := strings.Join(parts, ", ")
	if dropped := r.Requests.DroppedAnswers; dropped > 0 {
		line += "; " + display.Plural(dropped, "late or second answer") + " dropped"
	}
	if latency := r.Requests.Latency; latency > 0 {
		line += "; the latest answers took " + latency.Round(10*time.Microsecond).String()
	}
	printLine(w, "%s requests: %s", r.Route, line)
}
