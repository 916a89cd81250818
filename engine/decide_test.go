package engine

import (
	"context"
	"strings"
	"testing"
)

type fixedVerdict Verdict

func (v fixedVerdict) Classify(context.Context, *Envelope) (Verdict, error) { return Verdict(v), nil }
func (fixedVerdict) Digest() string                                         { return "" }

func TestDecide(t *testing.T) {
	output := func(name, when, address string) OutputRule {
		out := OutputRule{Name: name, Otherwise: when == ""}
		var err error
		if out.Address, err = ParseTemplate(address, SubjectSyntax); err == nil && when != "" {
			out.When, err = CompileCondition(when)
		}
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	rules := Rules{Name: "r", Outputs: []OutputRule{
		output("rest", "", "rest.{subject}"), output("big", "body.n > 10", "big"), output("huge", "body.n > 100", "huge.{header.Tier}"),
	}}
	tier := []Header{{"Tier", Text("gold")}}
	for name, c := range map[string]struct {
		message    Envelope
		classifier Classifier
		want       string
	}{
		"otherwise":        {Envelope{Subject: "s", Body: []byte(`{"n":1}`)}, nil, "rest.s"},
		"fan-out":          {Envelope{Headers: tier, Body: []byte(`{"n":101}`)}, nil, "big huge.gold"},
		"one bad address":  {Envelope{Body: []byte(`{"n":101}`)}, nil, "big bad_address"},
		"not JSON":         {Envelope{Body: []byte(`{`)}, nil, "condition_failed"},
		"15 hops":          {Envelope{Hops: 15, Body: []byte(`{"n":11}`)}, nil, "big"},
		"16 hops":          {Envelope{Hops: 16}, nil, "loop"},
		"guest's header":   {Envelope{Body: []byte(`{"n":101}`)}, fixedVerdict{Outputs: []string{"huge"}, Headers: tier}, "huge.gold"},
		"guest and when":   {Envelope{Body: []byte(`{"n":1}`)}, fixedVerdict{Outputs: []string{"big"}}, "unmatched"},
		"guest names none": {Envelope{}, fixedVerdict{}, "unmatched"},
		"guest drops":      {Envelope{}, fixedVerdict{Choice: Drop}, "dropped"},
		"guest refuses":    {Envelope{}, fixedVerdict{Choice: Refuse}, "refused"},
		"unknown output":   {Envelope{}, fixedVerdict{Outputs: []string{"x"}}, "guest_failed"},
		"reserved header":  {Envelope{}, fixedVerdict{Outputs: []string{"rest"}, Headers: []Header{{"nats-rollup", Text("all")}}}, "guest_failed"},
	} {
		var d Decision
		if err := rules.Decide(t.Context(), c.classifier, &c.message, &d); err != nil {
			t.Fatal(err)
		}
		got := []string{d.Dropped.String()}
		if d.Failure != nil {
			got = append(got, string(d.Failure.Reason))
		}
		for _, target := range d.Targets {
			if target.Failure != nil {
				target.Address = string(target.Failure.Reason)
			}
			got = append(got, target.Address)
		}
		if got := strings.TrimSpace(strings.Join(got, " ")); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if d.Message.Route != "r" || d.Message.Hops != c.message.Hops+1 {
			t.Errorf("%s: the message is marked %q, %d", name, d.Message.Route, d.Message.Hops)
		}
	}
}
