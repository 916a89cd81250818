package admin

import (
	"context"
	"fmt"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/request"
	"wasmrouter/engine/route"
)

func (a *Admin) runRequestCase(ctx context.Context, c *config.Case) ([]Difference, error) {
	r, _ := a.Deployment.Request(c.Route)
	got, err := r.Simulate(ctx, &c.Message, c.Request.Answer, c.Unroutable)
	if err != nil {
		return nil, err
	}
	if diff := requestOutcomeDifference(c, &got); diff != nil {
		return []Difference{*diff}, nil
	}
	var diffs []Difference
	if !strings.Contains(got.Detail, c.Detail) {
		diffs = append(diffs, Difference{"detail", fmt.Sprintf("it to contain %q", c.Detail), fmt.Sprintf("%q", got.Detail)})
	}
	if len(c.To) > 0 {
		diffs = append(diffs, sentDifferences(c, []route.SentMessage{*got.Sent})...)
	}
	if c.Request.Reply != nil {
		diffs = append(diffs, messageDifferences(" of the reply", c.Request.Reply, route.SentMessage{Message: got.Reply})...)
	}
	return diffs, nil
}

// requestOutcomeDifference lets a case that gives no answer and expects no failure end once the request is sent.
func requestOutcomeDifference(c *config.Case, got *request.Simulation) *Difference {
	want := broker.RequestOutcome(c.Request.Fails)
	switch {
	case want != "":
	case c.Request.Answer != nil:
		want = broker.Answered
	default:
		want = broker.NoAnswerInTime
	}
	if got.Outcome != want {
		expected, actual := string(want), string(got.Outcome)
		if want == broker.NoAnswerInTime && c.Request.Fails == "" {
			expected = describeOutcome(c.To, nil, "", false)
		}
		if got.Detail != "" {
			actual += ": " + got.Detail
		}
		return &Difference{"outcome", expected, actual}
	}
	switch {
	case len(c.To) == 0:
	case got.Sent == nil:
		return &Difference{"outcome", "to " + c.To[0], "to no output"}
	case got.Sent.Output != c.To[0]:
		return &Difference{"outcome", "to " + c.To[0], "to " + got.Sent.Output}
	}
	return nil
}
