package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
)

type testCommand struct {
	File string `arg:"" optional:"" help:"The cases (default: routes.test.toml, beside the routes file)."`
}

func (c testCommand) Run(ctx context.Context, g *globals) error {
	d, err := g.open()
	if err != nil {
		return err
	}
	defer d.close()
	if c.File == "" {
		c.File = strings.TrimSuffix(g.Config, filepath.Ext(g.Config)) + ".test.toml"
	}
	cases, err := config.LoadCases(c.File, d.plan)
	if err != nil {
		return err
	}
	if err := d.loadGuests(ctx); err != nil {
		return err
	}
	failed := 0
	for _, one := range cases {
		got, err := d.route(one.Route).Simulate(ctx, broker.Delivery{Message: &one.Message, Death: deathIn(&one)}, one.Unroutable)
		if err != nil {
			return err
		}
		diffs := differences(&one, &got)
		if len(diffs) == 0 {
			fmt.Println("ok    " + one.Name)
			continue
		}
		failed++
		fmt.Printf("FAIL  %s (%s:%d)\n", one.Name, harmless(c.File), one.Line)
		for _, diff := range diffs {
			fmt.Printf("      %s\n        want  %s\n        got   %s\n", harmless(diff.what), harmless(diff.want), harmless(diff.got))
		}
	}
	fmt.Printf("%d passed, %d failed\n", len(cases)-failed, failed)
	if failed > 0 {
		return fmt.Errorf("%s failed", plural(failed, "case"))
	}
	return nil
}

// deathIn makes a case for a route of dead letters one. On RabbitMQ it died in the queue that its subject names.
func deathIn(c *config.Case) *message.Death {
	switch from := c.Route.From; {
	case from.DeadLettersOf != "":
		return &message.Death{Consumer: from.DeadLettersOf, Reason: "max_deliveries", Count: 1}
	case from.DeadLetters:
		c.Message.Origin = c.Message.Subject
		return &message.Death{Queue: c.Message.Subject, Key: c.Message.Subject, Reason: "rejected", Count: 1}
	}
	return nil
}

type difference struct{ what, want, got string }

// outcome says where a message went, in the same words for what was expected and what happened.
func outcome(to []string, parked message.Reason, dropped bool) string {
	var parts []string
	if len(to) > 0 {
		parts = append(parts, "to "+strings.Join(slices.Compact(slices.Sorted(slices.Values(to))), ", "))
	}
	if parked != "" {
		parts = append(parts, "parked as "+string(parked))
	}
	if dropped {
		parts = append(parts, "dropped")
	}
	return strings.Join(parts, ", and ")
}

func rehearsed(r *route.Simulation) string {
	var to []string
	for _, sent := range r.Sent {
		to = append(to, sent.Output)
	}
	switch r.Disposition {
	case broker.Delivered:
		return outcome(to, "", false)
	case broker.Parked, broker.DeadLettered:
		return outcome(to, r.Failure.Reason, false)
	case broker.Retried:
		return "still being retried after " + plural(r.Attempts, "attempt")
	default:
		return outcome(to, "", true)
	}
}

func differences(c *config.Case, r *route.Simulation) []difference {
	if want, got := outcome(c.To, c.Parked, c.Dropped), rehearsed(r); want != got {
		if r.Failure != nil {
			got += ": " + r.Failure.Detail
		}
		return []difference{{"outcome", want, got}}
	}
	var diffs []difference
	if c.Detail != "" && !strings.Contains(r.Failure.Detail, c.Detail) {
		diffs = append(diffs, difference{"detail", fmt.Sprintf("it to contain %q", c.Detail), fmt.Sprintf("%q", r.Failure.Detail)})
	}
	if c.Attempts > 0 && c.Attempts != r.Attempts {
		diffs = append(diffs, difference{"attempts", fmt.Sprint(c.Attempts), fmt.Sprint(r.Attempts)})
	}
	for _, sent := range r.Sent {
		if want, ok := c.Addresses.Get(sent.Output); ok && want.String() != sent.Address {
			diffs = append(diffs, difference{"address at " + sent.Output, fmt.Sprintf("%q", want), fmt.Sprintf("%q", sent.Address)})
		}
		for _, want := range c.Headers {
			got := "no such header"
			if value, ok := sent.Message.Headers.Get(want.Name); ok {
				got = fmt.Sprintf("%q", value)
			}
			if text := fmt.Sprintf("%q", want.Value); text != got {
				diffs = append(diffs, difference{fmt.Sprintf("header %s at %s", want.Name, sent.Output), text, got})
			}
		}
	}
	return diffs
}
