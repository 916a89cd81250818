package admin

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/operation"
	"wasmrouter/engine/route"
	"wasmrouter/internal/display"
)

// CaseResult is how one case of `router test` ended. It passed if it has no differences.
type CaseResult struct {
	Name        string
	File        string
	Line        int
	Differences []Difference
}

// Difference is one way in which a route did not do what a case expects.
type Difference struct{ What, Want, Got string }

// RunCases takes the cases in a file through the routes and guests, with no broker, and calls
// each with every result. If file is empty, the cases of routes.toml are in routes.test.toml.
func (a *Admin) RunCases(ctx context.Context, file string, each func(CaseResult)) error {
	d := a.Deployment
	if file == "" {
		file = strings.TrimSuffix(d.Plan.Path, filepath.Ext(d.Plan.Path)) + ".test.toml"
	}
	cases, err := config.LoadCases(file, d.Plan)
	if err != nil {
		return err
	}
	if err := d.LoadGuests(ctx); err != nil {
		return err
	}
	for _, c := range cases {
		diffs, err := a.runCase(ctx, &c)
		if err != nil {
			return err
		}
		each(CaseResult{Name: c.Name, File: file, Line: c.Line, Differences: diffs})
	}
	return nil
}

func (a *Admin) runCase(ctx context.Context, c *config.Case) ([]Difference, error) {
	if c.Request != nil {
		return a.runRequestCase(ctx, c)
	}
	r := a.Deployment.Route(c.Route).Route
	if c.Redrive {
		r = operation.SingleAttempt(r)
	}
	got, err := r.Simulate(ctx, caseDelivery(c), c.Unroutable)
	if err != nil {
		return nil, err
	}
	return differences(c, &got), nil
}

// caseDelivery makes the message a dead letter if the route reads those. On RabbitMQ, unless its
// headers or from.origin are there to say otherwise, it died in the queue that its subject names.
func caseDelivery(c *config.Case) broker.Delivery {
	d := broker.Delivery{Message: &c.Message, Redriven: c.Redrive}
	switch from := c.Route.From; {
	case from.DeadLettersOf != "":
		d.Death = &message.Death{Consumer: from.DeadLettersOf, Reason: "max_deliveries", Count: 1}
	case from.DeadLetters:
		d.Message, d.Death = message.ReadDeadLetter(&c.Message)
		if !d.Death.HasOrigin() && c.Route.Rules.Origin == nil {
			d.Message.Origin = c.Message.Subject
			d.Death = &message.Death{Queue: c.Message.Subject, Key: c.Message.Subject, Reason: "rejected", Error: d.Death.Error, Count: 1}
		}
	}
	return d
}

// describeOutcome says where a message went, in the same words for what was expected and what happened.
func describeOutcome(to, waitsFor []string, parked message.Reason, dropped bool) string {
	var parts []string
	if len(to) > 0 {
		parts = append(parts, "to "+listOutputs(to))
	}
	if len(waitsFor) > 0 {
		parts = append(parts, "waits for its address at "+listOutputs(waitsFor))
	}
	if parked != "" {
		parts = append(parts, "parked as "+string(parked))
	}
	if dropped {
		parts = append(parts, "dropped")
	}
	return strings.Join(parts, ", and ")
}

func listOutputs(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}

func simulatedOutcome(s *route.Simulation) string {
	var to []string
	for _, sent := range s.Sent {
		to = append(to, sent.Output)
	}
	switch s.Disposition {
	case broker.Delivered:
		return describeOutcome(to, nil, "", false)
	case broker.Parked, broker.DeadLettered:
		return describeOutcome(to, nil, s.Failure.Reason, false)
	case broker.Deferred:
		return describeOutcome(to, s.WaitsFor, "", false)
	case broker.Retried:
		return "still being retried after " + display.Plural(s.Attempts, "attempt")
	default:
		return describeOutcome(to, nil, "", true)
	}
}

func differences(c *config.Case, s *route.Simulation) []Difference {
	if want, got := describeOutcome(c.To, c.WaitsFor, c.Parked, c.Dropped), simulatedOutcome(s); want != got {
		if s.Failure != nil {
			got += ": " + s.Failure.Detail
		}
		if s.Disposition == broker.Deferred && c.Parked != "" {
			got += `: to have it parked, set hold = "output" on the output`
		}
		return []Difference{{"outcome", want, got}}
	}
	var diffs []Difference
	if c.Detail != "" && !strings.Contains(s.Failure.Detail, c.Detail) {
		diffs = append(diffs, Difference{"detail", fmt.Sprintf("it to contain %q", c.Detail), fmt.Sprintf("%q", s.Failure.Detail)})
	}
	if c.Attempts > 0 && c.Attempts != s.Attempts {
		diffs = append(diffs, Difference{"attempts", fmt.Sprint(c.Attempts), fmt.Sprint(s.Attempts)})
	}
	return append(diffs, sentDifferences(c, s.Sent)...)
}

// sentDifferences compares what the outputs got with what a case expects of each.
func sentDifferences(c *config.Case, all []route.SentMessage) (diffs []Difference) {
	for _, output := range slices.Compact(slices.Sorted(slices.Values(c.To))) {
		sent := slices.DeleteFunc(slices.Clone(all), func(m route.SentMessage) bool { return m.Output != output })
		if address, ok := c.Addresses.Get(output); ok {
			every := config.MessageExpectation{Address: new(address.String())}
			diffs = append(diffs, outputDifferences(output, config.OutputExpectation{Every: every}, sent)...)
		}
		diffs = append(diffs, outputDifferences(output, c.Everywhere, sent)...)
		diffs = append(diffs, outputDifferences(output, c.At[output], sent)...)
	}
	return diffs
}
