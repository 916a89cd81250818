package engine

import "testing"

func TestOnlyThisDeploymentsOwnCopyIsAnEcho(t *testing.T) {
	sender := &Rules{Deployment: "site", Name: "mirror"}
	original := Envelope{ID: "id", Subject: "a.b", Origin: "queue", Body: []byte("body"), Route: "mirror", Hops: 3}
	sent := &leg{flight: &flight{Delivery: &Delivery{}, payload: payloadHash(&original)}, job: Job{Address: "a.b"}}
	original.Mark = sender.markFor(sent).String()
	for name, c := range map[string]struct {
		change func(*Rules, *Envelope)
		echo   bool
		hops   int
	}{
		"unchanged":          {func(*Rules, *Envelope) {}, true, 3},
		"another id":         {func(_ *Rules, m *Envelope) { m.ID = "other" }, false, 0},
		"another body":       {func(_ *Rules, m *Envelope) { m.Body = nil }, false, 0},
		"no mark":            {func(_ *Rules, m *Envelope) { m.Mark = "" }, false, 0},
		"damaged mark":       {func(_ *Rules, m *Envelope) { m.Mark = "!" + m.Mark[1:] }, false, 0},
		"another subject":    {func(_ *Rules, m *Envelope) { m.Subject = "a.c" }, false, 3},
		"another route":      {func(_ *Rules, m *Envelope) { m.Route = "other" }, false, 3},
		"another deployment": {func(r *Rules, _ *Envelope) { r.Deployment = "other" }, false, 3},
	} {
		reader, m := &Rules{Deployment: "site", IgnoreFrom: []string{"mirror"}}, original
		c.change(reader, &m)
		f := &flight{Delivery: &Delivery{Message: &m}}
		if echo := reader.readMark(f); echo != c.echo || f.Message.Hops != c.hops {
			t.Errorf("%s: echo is %t with %d hops, want %t with %d", name, echo, f.Message.Hops, c.echo, c.hops)
		}
	}
}
