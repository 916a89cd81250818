package sandbox

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine"
	guest "wasmrouter/guests/sdk/go"
	"wasmrouter/test/toolchains"
)

// build compiles a Go guest. Loading one is slow, so each is loaded only once.
func build(t *testing.T, dir string) Spec {
	t.Helper()
	return save(t, toolchains.Go(t, dir), 64<<20)
}

func wantVerdict(t *testing.T, g *Guest, m *engine.Envelope, want engine.Verdict) {
	t.Helper()
	if got, err := g.Classify(t.Context(), m); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestTriage(t *testing.T) {
	spec := build(t, "guests/examples/triage")
	spec.Config = []byte(`{"threshold":1000}`)
	g := mustLoad(t, spec, quiet)

	large := fmt.Appendf(nil, `{"note":"%s","amount":1}`, strings.Repeat("x", 2<<20))
	wantVerdict(t, g, &engine.Envelope{Body: large}, engine.Verdict{Outputs: []string{"normal"}})
	wantVerdict(t, g, &engine.Envelope{Body: []byte(`{"amount":1001}`)}, engine.Verdict{
		Outputs: []string{"review"},
		Headers: []engine.Header{{Name: "Triage-Reason", Value: engine.Text("amount 1001 is above 1000")}},
	})
	wantVerdict(t, g, &engine.Envelope{}, engine.Verdict{Choice: engine.Refuse, Reason: "the body is empty, not JSON"})

	_, err := g.Classify(t.Context(), &engine.Envelope{Body: make([]byte, spec.Memory-pageSize)})
	wantTooLarge(t, err)

	// Starting an instance is the step of Load that sees these.
	for want, change := range map[string]func(*Spec){
		"threshold must be a number": func(s *Spec) { s.Config = []byte(`{}`) },
		`unknown field "treshold"`:   func(s *Spec) { s.Config = []byte(`{"treshold":1}`) },
		"guest.OnDeadLetter":         func(s *Spec) { s.DeadLetter = true },
	} {
		other := *g
		change(&other.spec)
		_, err := other.start(t.Context())
		wantError(t, err, want)
	}
}

func TestGoSDK(t *testing.T) {
	var log bytes.Buffer
	spec := build(t, "engine/sandbox/testdata/probe")
	spec.DeadLetter = true
	g := mustLoad(t, spec, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: levelCrash})))

	t.Run("every field arrives", func(t *testing.T) { testFields(t, g) })
	t.Run("rulings", func(t *testing.T) { testRulings(t, g) })
	t.Run("no environment, arguments or files", func(t *testing.T) {
		wantVerdict(t, g, &engine.Envelope{Subject: "world"}, engine.Verdict{Choice: engine.Refuse, Reason: "0 0 true"})
	})
	for _, c := range []struct{ subject, want, logged string }{
		{"panic", "it said: panic: probe gave up", "probe gave up"},
		{"grow", "raise `memory`", "out of memory"},
		{"exit", "exited with status 0", ""},
	} {
		t.Run(c.subject, func(t *testing.T) {
			g.console.limiter = newConsole(quiet).limiter
			_, err := g.Classify(t.Context(), &engine.Envelope{Subject: c.subject})
			wantFailure(t, err, c.want)
			if !strings.Contains(log.String(), c.logged) {
				t.Errorf("the log lacks %q:\n%s", c.logged, &log)
			}
			wantVerdict(t, g, &engine.Envelope{Subject: "drop"}, engine.Verdict{Choice: engine.Drop})
		})
	}
}

func testFields(t *testing.T, g *Guest) {
	at := time.Unix(1<<33, 0).UTC()
	m := &engine.Envelope{
		ID: "id", Subject: "заказ.новый", Origin: "origin", Route: "route", Hops: 3, Body: []byte{0, 0xff},
		Headers: engine.Headers{{Name: "a", Value: engine.Text("")}, {Name: "b", Value: engine.Text("値")}},
		Properties: engine.Properties{
			ContentType: "ct", ContentEncoding: "ce", CorrelationID: "ci", ReplyTo: "rt",
			Expiration: "ex", Type: "ty", AppID: "ap", Priority: 7, Timestamp: at,
		},
	}
	seen := guest.Message{
		ID: "id", Subject: "заказ.новый", Origin: "origin", Route: "route", Hops: 3, Body: []byte{0, 0xff},
		Headers:     []guest.Header{{Name: "a"}, {Name: "b", Value: "値"}},
		ContentType: "ct", ContentEncoding: "ce", CorrelationID: "ci", ReplyTo: "rt",
		Expiration: "ex", Type: "ty", AppID: "ap", Priority: 7, Timestamp: at,
	}
	wantVerdict(t, g, m, engine.Verdict{Choice: engine.Refuse, Reason: fmt.Sprintf("%+v", seen)})
	wantVerdict(t, g, &engine.Envelope{}, engine.Verdict{Choice: engine.Refuse, Reason: fmt.Sprintf("%+v", guest.Message{})})
	m.Subject = "header"
	wantVerdict(t, g, m, engine.Verdict{
		Outputs: []string{"x", "выход"},
		Headers: []engine.Header{{Name: "one", Value: engine.Text("値")}, {Name: "two", Value: engine.Text("")}},
	})
}

func testRulings(t *testing.T, g *Guest) {
	for reason, want := range map[engine.Reason]engine.Ruling{
		engine.Unroutable: {Action: engine.Retry, Delay: 2 * time.Millisecond},
		engine.Refused:    {Action: engine.Discard},
		engine.TooLarge:   {Action: engine.Divert, Output: "body|detail|out|2/5"},
		engine.Loop:       {Action: engine.Park},
	} {
		got, err := g.Rule(t.Context(), engine.Case{
			Message:  &engine.Envelope{Body: []byte("body")},
			Failure:  engine.Failure{Reason: reason, Detail: "detail", Output: "out"},
			Attempts: 2, MaxAttempts: 5,
		})
		if err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", reason, got, err, want)
		}
	}
}
