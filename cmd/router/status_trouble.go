package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
)

// These keep the text of status short enough to read. Its JSON has the rest.
const (
	maxPrintedRisks = 20
	maxPrintedParts = 4
)

func printLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, harmless(fmt.Sprintf(format, args...)))
}

func printIncidents(w io.Writer, all []cluster.IncidentSummary) {
	if len(all) > 0 {
		fmt.Fprintln(w, "\nIncidents:")
	}
	for _, s := range all {
		when := age(s.Last)
		if s.Count > 1 {
			when = fmt.Sprintf("%d times, last %s", s.Count, when)
		}
		printLine(w, "  %s (%s)", describeIncident(s), when)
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

func describeIncident(s cluster.IncidentSummary) string {
	where, messages := "route "+s.Route, "messages"
	if s.Route == "" {
		where = "the store"
	}
	if s.Messages > 0 {
		messages = plural(s.Messages, "message")
	}
	what := string(s.Kind) // a newer replica may report other kinds
	switch s.Kind {
	case broker.SourceDiscarded:
		return fmt.Sprintf("%s: the source discarded %s", where, messages)
	case broker.SourceSkipped:
		return fmt.Sprintf("%s: the consumer skipped %s", where, messages)
	case broker.ResourceDeleted:
		what = "something that it uses was deleted"
	}
	if s.Messages > 0 {
		what += ", affecting " + messages
	}
	return where + ": " + what
}

// mergeRisks returns each risk once, however many routes and replicas have it.
func mergeRisks(reports []cluster.Report) []cluster.RiskReport {
	var all []cluster.RiskReport
	for _, report := range reports {
		all = append(all, report.Risks...)
	}
	return cluster.GroupRisks(all)
}

func printRisks(w io.Writer, routes []routeStatus, risks []cluster.RiskReport) {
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
