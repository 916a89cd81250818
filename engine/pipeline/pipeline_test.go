package pipeline

import (
	"context"
	"strings"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

type fixedVerdict Verdict

func (v fixedVerdict) Classify(context.Context, *message.Message) (Verdict, error) {
	return Verdict(v), nil
}
func (fixedVerdict) Digest() string { return "" }

func TestProcess(t *testing.T) {
	output := func(name, when, address string) config.OutputRule {
		out := config.OutputRule{Name: name, Otherwise: when == ""}
		var err error
		out.Address, err = expr.ParseTemplate(address, expr.SubjectSyntax)
		if err == nil && when != "" {
			out.When, err = expr.CompileCondition(when)
		}
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	rules := config.Rules{Name: "r", Outputs: []config.OutputRule{
		output("rest", "", "rest.{subject}"), output("big", "body.n > 10", "big"), output("huge", "body.n > 100", "huge.{header.Tier}"),
	}}
	tier := []message.Header{{Name: "Tier", Value: message.Text("gold")}}
	for name, c := range map[string]struct {
		message    message.Message
		classifier Classifier
		want       string
	}{
		"otherwise":        {message.Message{Subject: "s", Body: []byte(`{"n":1}`)}, nil, "rest.s"},
		"fan-out":          {message.Message{Headers: tier, Body: []byte(`{"n":101}`)}, nil, "big huge.gold"},
		"one bad address":  {message.Message{Body: []byte(`{"n":101}`)}, nil, "big bad_address"},
		"not JSON":         {message.Message{Body: []byte(`{`)}, nil, "condition_failed"},
		"15 hops":          {message.Message{Hops: 15, Body: []byte(`{"n":11}`)}, nil, "big"},
		"16 hops":          {message.Message{Hops: 16}, nil, "loop"},
		"guest's header":   {message.Message{Body: []byte(`{"n":101}`)}, fixedVerdict{Outputs: []string{"huge"}, Headers: tier}, "huge.gold"},
		"guest and when":   {message.Message{Body: []byte(`{"n":1}`)}, fixedVerdict{Outputs: []string{"big"}}, "unmatched"},
		"guest names none": {message.Message{}, fixedVerdict{}, "unmatched"},
		"guest drops":      {message.Message{}, fixedVerdict{Choice: Drop}, "dropped"},
		"guest refuses":    {message.Message{}, fixedVerdict{Choice: Refuse}, "refused"},
		"unknown output":   {message.Message{}, fixedVerdict{Outputs: []string{"x"}}, "guest_failed"},
		"reserved header":  {message.Message{}, fixedVerdict{Outputs: []string{"rest"}, Headers: []message.Header{{Name: "nats-rollup", Value: message.Text("all")}}}, "guest_failed"},
	} {
		// A redriven message keeps its hops without a mark.
		r, err := New(&rules, Guests{Classifier: c.classifier}).Process(t.Context(), &broker.Delivery{Message: &c.message, Redriven: true})
		if err != nil {
			t.Fatal(err)
		}
		got := []string{r.Dropped.String()}
		if r.Failure != nil {
			got = append(got, string(r.Failure.Reason))
		}
		for _, out := range r.Outputs {
			for _, o := range out.Messages {
				if o.Failure != nil {
					got = append(got, string(o.Failure.Reason))
					continue
				}
				got = append(got, o.Job.Address)
				if m := o.Job.Message; m.Route != "r" || m.Hops != c.message.Hops+1 {
					t.Errorf("%s: the message has route %q and %d hops", name, m.Route, m.Hops)
				}
			}
		}
		if got := strings.TrimSpace(strings.Join(got, " ")); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
