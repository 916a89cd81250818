package pipeline

import (
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

func TestOnlyThisDeploymentsOwnCopyIsAnEcho(t *testing.T) {
	address, err := expr.ParseTemplate("a.b", expr.SubjectSyntax)
	if err != nil {
		t.Fatal(err)
	}
	process := func(rules *config.Rules, m *message.Message) *Result {
		r, err := New(rules, Guests{}).Process(t.Context(), &broker.Delivery{Message: m})
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	sender := &config.Rules{Deployment: "site", Name: "mirror", Outputs: []config.OutputRule{{Name: "out", Address: address}}}
	sent := *process(sender, &message.Message{ID: "id", Subject: "a.b", Origin: "queue", Body: []byte("body")}).Outputs[0].Messages[0].Job.Message
	for name, c := range map[string]struct {
		change func(*config.Rules, *message.Message)
		echo   bool
		hops   int
	}{
		"unchanged":          {func(*config.Rules, *message.Message) {}, true, 1},
		"another id":         {func(_ *config.Rules, m *message.Message) { m.ID = "other" }, false, 0},
		"another body":       {func(_ *config.Rules, m *message.Message) { m.Body = nil }, false, 0},
		"no mark":            {func(_ *config.Rules, m *message.Message) { m.Mark = "" }, false, 0},
		"damaged mark":       {func(_ *config.Rules, m *message.Message) { m.Mark = "!" + m.Mark[1:] }, false, 0},
		"another subject":    {func(_ *config.Rules, m *message.Message) { m.Subject = "a.c" }, false, 1},
		"another route":      {func(_ *config.Rules, m *message.Message) { m.Route = "other" }, false, 1},
		"another deployment": {func(r *config.Rules, _ *message.Message) { r.Deployment = "other" }, false, 1},
	} {
		reader, m := &config.Rules{Deployment: "site", IgnoreFrom: []string{"mirror"}}, sent
		c.change(reader, &m)
		r := process(reader, &m)
		if echo, hops := r.Dropped == broker.Ignored, r.Delivery.Message.Hops; echo != c.echo || hops != c.hops {
			t.Errorf("%s: echo is %t with %d hops, want %t with %d", name, echo, hops, c.echo, c.hops)
		}
	}
}

func TestDeadLettersNoteIsNotInTheSummary(t *testing.T) {
	f := deathFailure(&message.Death{Consumer: "billing", Note: "private"})
	if want := `consumer "billing" gave up after 0 deliveries: `; f.Summary != want || f.Detail != want+": private" {
		t.Errorf("the failure is %+v", *f)
	}
}
