package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/tail"
	"wasmrouter/internal/display"
)

// tailBodyWidth is how many characters of a body are shown without --json.
const tailBodyWidth = 200

type tailCommand struct {
	Route string   `arg:"" help:"The route or request to watch."`
	Where string   `placeholder:"EXPR" help:"Only messages for which a condition holds, such as 'body.amount > 100'."`
	Limit positive `placeholder:"N" help:"End after this many messages."`
	JSON  bool     `help:"Print one JSON object a line."`
}

func (c *tailCommand) Run(ctx context.Context, g *globals) error {
	return g.withAdmin(ctx, useData, func(a *admin.Admin) error {
		var told admin.TailCounts
		options := admin.TailOptions{Route: c.Route, Where: c.Where, Limit: uint64(c.Limit)}
		counts, err := a.Tail(ctx, options, func(event admin.TailEvent) error {
			switch event := event.(type) {
			case admin.TailSample:
				return c.printSample(event.Sample)
			case admin.TailReplica:
				c.printReplica(event)
			case admin.TailCounts:
				printNewlySkipped(told, event)
				told = event
			}
			return nil
		})
		if err == nil {
			c.printTotals(counts)
		}
		return err
	})
}

func (c *tailCommand) printReplica(r admin.TailReplica) {
	if r.Problem == "" {
		printLine(os.Stderr, "Watching %s on %s.", c.Route, r.Replica)
	} else {
		printLine(os.Stderr, "Not watching %s: %s.", r.Replica, r.Problem)
	}
}

func printNewlySkipped(before, now admin.TailCounts) {
	if now.Skipped() > before.Skipped() {
		printLine(os.Stderr, "… skipped %s", display.Plural(now.Skipped()-before.Skipped(), "message"))
	}
	if before.Unjudged == 0 && now.Unjudged > 0 {
		printLine(os.Stderr, "… --where fails on some messages, which are not shown: try it on one with router eval")
	}
}

func (c *tailCommand) printTotals(counts admin.TailCounts) {
	text := fmt.Sprintf("Showed %s, and skipped %d.", display.Plural(counts.Shown, "message"), counts.Skipped())
	if c.Where != "" {
		text += fmt.Sprintf(" --where left out %d, and could not judge %d.", counts.Unmatched, counts.Unjudged)
	}
	if c.Where != "" && counts.Unexamined > 0 {
		text += fmt.Sprintf(" Of those skipped, %d came too fast for it to be tried.", counts.Unexamined)
	}
	printLine(os.Stderr, "%s", text)
}

func (c *tailCommand) printSample(s *tail.Sample) error {
	if c.JSON {
		return printJSON(os.Stdout, s)
	}
	heading := fmt.Sprintf("%s  %s  %s  %s", s.At.Local().Format("15:04:05.000"), s.Message.Subject, cmp.Or(s.Message.ID, "-"), describeOutcome(s))
	_, err := fmt.Printf("%s\n  %s\n", display.Escape(heading), describeBody(s))
	return err
}

func describeOutcome(s *tail.Sample) string {
	text := s.Outcome
	switch {
	case s.ParkedID > 0:
		text += fmt.Sprintf(" as %d", s.ParkedID)
	case s.Delay > 0:
		text += ", again in " + s.Delay.String()
	case s.Took > 0:
		text += " in " + s.Took.Round(10*time.Microsecond).String()
	}
	var sends []string
	for _, send := range s.To {
		sends = append(sends, describeSend(send))
	}
	if s.OmittedTo > 0 {
		sends = append(sends, fmt.Sprintf("and %d more", s.OmittedTo))
	}
	if len(sends) > 0 {
		text += " → " + strings.Join(sends, ", ")
	}
	if s.Reason != "" {
		text += "; " + string(s.Reason)
	}
	if s.Detail != "" {
		text += ": " + cell(s.Detail, tailBodyWidth)
	}
	return text
}

func describeSend(send tail.Send) string {
	text := strings.Join(strings.Fields("to."+send.Output+" "+send.Exchange+" "+send.Address), " ")
	if send.Outcome != "" && send.Outcome != broker.Confirmed {
		text += " (" + string(send.Outcome) + ")"
	}
	return text
}

func describeBody(s *tail.Sample) string {
	size, body := display.Plural(s.BodySize, "byte"), s.ShownBody()
	if s.Body != nil && s.JSON != nil {
		body = s.JSON
	}
	start := string(body[:min(len(body), utf8.UTFMax*(tailBodyWidth+1))])
	if len(start) == 0 {
		return size
	}
	return size + ": " + cell(start, tailBodyWidth)
}
