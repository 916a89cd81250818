package sandbox

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	guest "wasmrouter/guests/sdk/go"
)

func wantVerdict(t *testing.T, g *Guest, m *message.Message, want pipeline.Verdict) {
	t.Helper()
	if got, err := g.Classify(t.Context(), m); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestTriage(t *testing.T) {
	g, binary := goExample.load(t)
	t.Run("metering keeps the answers", func(t *testing.T) { wantUnmeteredAnswers(t, g, binary) })

	large := fmt.Appendf(nil, `{"note":"%s","amount":1}`, strings.Repeat("x", 2<<20))
	wantVerdict(t, g, &message.Message{Body: large}, pipeline.Verdict{Outputs: []string{"normal"}})
	wantVerdict(t, g, &message.Message{Body: []byte(`{"amount":1001}`)}, pipeline.Verdict{
		Outputs: []string{"review"},
		Headers: []message.Header{{Name: "Triage-Reason", Value: message.Text("amount 1001 is above 1000")}},
	})
	wantVerdict(t, g, &message.Message{}, pipeline.Verdict{Choice: pipeline.Refuse, Reason: "the body is empty, not JSON"})

	_, err := g.Classify(t.Context(), &message.Message{Body: make([]byte, g.spec.Memory-pageSize)})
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
	spec := save(t, buildGo(t, "engine/sandbox/testdata/probe"), 64<<20)
	spec.DeadLetter, spec.Transform = true, true
	g := mustLoad(t, spec, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: levelCrash})))

	t.Run("every field arrives", func(t *testing.T) { testFields(t, g) })
	t.Run("policy decisions", func(t *testing.T) { testDecisions(t, g) })
	t.Run("transforms", func(t *testing.T) { testTransformSDK(t, g) })
	t.Run("zero values fail a transform", func(t *testing.T) { testZeroValuesFail(t, g) })
	t.Run("no environment, arguments or files", func(t *testing.T) {
		wantVerdict(t, g, &message.Message{Subject: "world"}, pipeline.Verdict{Choice: pipeline.Refuse, Reason: "0 0 true"})
	})
	for _, c := range []struct{ subject, want, logged string }{
		{"panic", "stderr: panic: probe gave up", "probe gave up"},
		{"grow", "raise `memory`", "out of memory"},
		{"exit", "exited with status 0", ""},
	} {
		t.Run(c.subject, func(t *testing.T) {
			g.outputLog.limiter = newOutputLog(quiet).limiter
			_, err := g.Classify(t.Context(), &message.Message{Subject: c.subject})
			wantFailure(t, err, c.want)
			if !strings.Contains(log.String(), c.logged) {
				t.Errorf("the log lacks %q:\n%s", c.logged, &log)
			}
			wantVerdict(t, g, &message.Message{Subject: "drop"}, pipeline.Verdict{Choice: pipeline.Drop})
		})
	}
}

func testFields(t *testing.T, g *Guest) {
	at := time.Unix(1<<33, 0).UTC()
	m := &message.Message{
		ID: "id", Subject: "заказ.новый", Origin: "origin", Route: "route", Hops: 3, Body: []byte{0, 0xff},
		Headers: message.Headers{{Name: "a", Value: message.Text("")}, {Name: "b", Value: message.Text("値")}},
		Properties: message.Properties{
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
	wantVerdict(t, g, m, pipeline.Verdict{Choice: pipeline.Refuse, Reason: fmt.Sprintf("%+v", seen)})
	wantVerdict(t, g, &message.Message{}, pipeline.Verdict{Choice: pipeline.Refuse, Reason: fmt.Sprintf("%+v", guest.Message{})})
	m.Subject = "header"
	wantVerdict(t, g, m, pipeline.Verdict{
		Outputs: []string{"x", "выход"},
		Headers: []message.Header{{Name: "one", Value: message.Text("値")}, {Name: "two", Value: message.Text("")}},
	})
}

func testDecisions(t *testing.T, g *Guest) {
	for reason, want := range map[message.Reason]pipeline.PolicyDecision{
		message.Unroutable: {Action: pipeline.Retry, Delay: 2 * time.Millisecond},
		message.Refused:    {Action: pipeline.Discard},
		message.TooLarge:   {Action: pipeline.Divert, Output: "body|detail|out|2/5"},
		message.Loop:       {Action: pipeline.Park},
	} {
		got, err := g.Decide(t.Context(), pipeline.FailedMessage{
			Message:  &message.Message{Body: []byte("body")},
			Failure:  message.Failure{Reason: reason, Detail: "detail", Output: "out"},
			Attempts: 2, MaxAttempts: 5,
		})
		if err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", reason, got, err, want)
		}
	}
}
