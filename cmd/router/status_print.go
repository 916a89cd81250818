package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/cluster"
	"wasmrouter/internal/display"
)

// These keep the text of status short enough to read. Its JSON has the rest.
const (
	maxPrintedRisks = 20
	maxPrintedParts = 4
)

// sparklineWidth is how many seconds of rates --watch draws.
const sparklineWidth = 20

// rateHistory has each route's latest rates, oldest first.
type rateHistory map[string][]float64

// draw adds a rate, and returns the route's rates as a line of bars.
func (h rateHistory) draw(route string, rate float64) string {
	rates := h[route]
	rates = append(rates[max(0, len(rates)+1-sparklineWidth):], rate)
	h[route] = rates
	bars, top := []rune("▁▂▃▄▅▆▇█"), max(slices.Max(rates), 1)
	line := make([]rune, len(rates))
	for i, rate := range rates {
		line[i] = bars[int(max(rate, 0)/top*float64(len(bars)-1))]
	}
	return string(line)
}

func printRouteTable(w io.Writer, routes []*admin.RouteStatus, history rateHistory) error {
	table := newTable(w)
	fmt.Fprintln(table, "ROUTE\tSTATE\tRATE\tBACKLOG\tIN FLIGHT\tRETRYING\tPARKED\tOUTPUTS")
	for _, r := range routes {
		rate := fmt.Sprintf("%.0f/s", r.Rate)
		if history != nil {
			rate = fmt.Sprintf("%-*s %s", sparklineWidth, history.draw(r.Route, r.Rate), rate)
		}
		backlog, retrying, parked := formatCount(r.Backlog), formatCount(r.Retrying), formatCount(r.Parked)
		if r.Requests != nil {
			backlog, retrying, parked = "-", "-", "-"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\n", display.Escape(r.Route), display.Escape(string(r.State)),
			rate, backlog, r.InFlight, retrying, parked, display.Escape(describeOutputs(r)))
	}
	return table.Flush()
}

func formatCount(n *uint64) string {
	if n == nil {
		return "?"
	}
	return fmt.Sprint(*n)
}

func describeOutputs(r *admin.RouteStatus) string {
	var parts []string
	for _, out := range r.Outputs {
		var notes []string
		if out.Unverified {
			notes = append(notes, "unverified")
		}
		if r.OutputAtRisk(out.Output) {
			notes = append(notes, "at risk")
		}
		level := cmp.Or(string(out.Level), "?")
		if r.Requests != nil {
			level = "request/reply"
		}
		if len(notes) > 0 {
			level += " (" + strings.Join(notes, ", ") + ")"
		}
		parts = append(parts, out.Output+": "+level)
	}
	return strings.Join(parts, ", ")
}

func printRemarks(w io.Writer, status *admin.Status) {
	fmt.Fprintln(w)
	for _, r := range status.Routes {
		if r.Hold != nil && r.Refused {
			printLine(w, "%s was refused %s, and starts by itself once this is fixed: %s", r.Route, display.Age(r.Hold.Since), r.Hold.Detail)
		} else if r.Hold != nil {
			printLine(w, "%s is %s on %s since %s: %s: %s", r.Route, r.State, r.Hold.On, display.Age(r.Hold.Since), r.Hold.Cause, r.Hold.Detail)
		}
		if r.Hold != nil && !r.Refused {
			printLine(w, "  fix: %s", r.Fix())
		}
		printRequestCounts(w, r)
		printLongestWait(w, r)
		printHeldAddresses(w, r)
		if r.PausedBy != "" {
			printLine(w, "%s was paused by %s", r.Route, r.PausedBy)
		}
	}
	printHowToVerify(w, status.Routes)
	if len(status.Replicas) == 0 {
		printLine(w, "No replica is running.")
	}
	for _, r := range status.Replicas {
		printLine(w, "replica %s", r.Replica)
		printGuests(w, r.Routes)
		for line := range strings.Lines(r.ReloadError) {
			printLine(w, "  reload refused: %s", strings.TrimSuffix(line, "\n"))
		}
	}
}

func printLongestWait(w io.Writer, r *admin.RouteStatus) {
	wait := r.LongestWait
	if wait == nil {
		return
	}
	position := fmt.Sprintf("message %q", wait.MessageID)
	if wait.Sequence > 0 {
		position = fmt.Sprintf("sequence %d", wait.Sequence)
	}
	printLine(w, "%s has a key that is held back by %s, since %s: %s, %s behind it",
		r.Route, position, display.Age(wait.Since), display.Plural(wait.Attempts, "failed attempt"), display.Plural(wait.Behind, "message"))
}

func printHeldAddresses(w io.Writer, r *admin.RouteStatus) {
	held := r.HeldAddresses
	if held == nil {
		return
	}
	messages := display.Plural(held.Messages, "message")
	if held.Addresses == 0 {
		printLine(w, "%s has %s due back within a minute, and no address on hold", r.Route, messages)
		return
	}
	addresses, address := "1 address", strconv.Quote(held.Address)
	if held.Addresses > 1 {
		addresses = fmt.Sprintf("%d addresses", held.Addresses)
	}
	printLine(w, "%s has %s waiting for %s", r.Route, messages, addresses)
	if held.Oldest == nil {
		return
	}
	if held.Exchange != "" {
		address += fmt.Sprintf(" at exchange %q", held.Exchange)
	}
	printLine(w, "  longest for %s on %s, since %s: %s: %s", address, held.Oldest.On, display.Age(held.Oldest.Since), held.Oldest.Cause, held.Oldest.Detail)
	printLine(w, "  fix: %s", held.Fix)
}

func printHowToVerify(w io.Writer, routes []*admin.RouteStatus) {
	var fixes []string
	for _, r := range routes {
		fixes = append(fixes, r.ToVerify...)
	}
	slices.Sort(fixes)
	for _, fix := range slices.Compact(fixes) {
		printLine(w, "To turn \"unverified\" into a level, %s.", fix)
	}
}

func printGuests(w io.Writer, routes []cluster.RouteReport) {
	printed := map[cluster.GuestReport]bool{}
	for _, route := range routes {
		for _, guest := range route.Guests {
			if !printed[guest] {
				printed[guest] = true
				printLine(w, "  guest %s: sha256 %s", guest.Guest, guest.SHA256)
			}
		}
	}
}

func printIncidents(w io.Writer, all []cluster.IncidentSummary) {
	if len(all) > 0 {
		fmt.Fprintln(w, "\nIncidents:")
	}
	for _, s := range all {
		when := display.Age(s.Last)
		if s.Count > 1 {
			when = fmt.Sprintf("%d times, last %s", s.Count, when)
		}
		printLine(w, "  %s (%s)", admin.DescribeIncident(s), when)
		for i, d := range s.Details {
			printLine(w, "    %s", d.Detail)
			if d.Fix != "" && (i+1 == len(s.Details) || s.Details[i+1].Fix != d.Fix) {
				printLine(w, "    fix: %s", d.Fix)
			}
		}
		if s.Omitted > 0 {
			printLine(w, "    The log has %d more, under the message \"incident\".", s.Omitted)
		}
	}
}

func printRisks(w io.Writer, routes []*admin.RouteStatus, risks []cluster.RiskReport) {
	var unseen []string
	omitted := 0
	for _, r := range routes {
		unseen, omitted = append(unseen, r.PoliciesUnseen...), max(omitted, r.OmittedRisks)
	}
	if len(risks)+len(unseen)+omitted > 0 {
		fmt.Fprintln(w, "\nRisks:")
	}
	printed := risks[:min(len(risks), maxPrintedRisks)]
	for i, risk := range printed {
		printLine(w, "  %s: %s", listParts(risk.Parts), risk.What)
		if risk.Fix != "" && (i+1 == len(printed) || printed[i+1].Fix != risk.Fix) {
			printLine(w, "    fix: %s", risk.Fix)
		}
	}
	if more := len(risks) - len(printed) + omitted; more > 0 {
		printLine(w, "  To see %d more, run router check --live.", more)
	}
	slices.Sort(unseen)
	for _, broker := range slices.Compact(unseen) {
		printLine(w, "  RabbitMQ's policies cannot be seen on broker %s, which has no management_url.", broker)
	}
}

func listParts(parts []cluster.Part) string {
	var names []string
	for _, part := range parts[:min(len(parts), maxPrintedParts)] {
		names = append(names, part.Route+"."+part.Key)
	}
	list := strings.Join(names, ", ")
	if more := len(parts) - len(names); more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return list
}
