package route

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

func TestFlappingLogsFewLinesAndEndsWithTheTruth(t *testing.T) {
	var out strings.Builder
	n, now := newRouteLogger(slog.New(slog.NewTextHandler(&out, nil)), &config.Rules{}), time.Unix(0, 0)
	var again time.Time
	for range 300 {
		n.logStatus(delivery.Status{State: delivery.Holding, Hold: &delivery.Hold{On: "out", Cause: broker.Nacked, Since: now}}, now)
		now = now.Add(100 * time.Millisecond)
		again = n.logStatus(delivery.Status{State: delivery.Flowing}, now)
	}
	for !again.IsZero() {
		again = n.logStatus(delivery.Status{State: delivery.Flowing}, again)
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) > 12 || !strings.Contains(lines[len(lines)-1], "route flowing") {
		t.Errorf("the log is:\n%s", out.String())
	}
}

func TestAddressHoldsLogFewLinesAndNoAddress(t *testing.T) {
	var out strings.Builder
	rules := &config.Rules{Outputs: []config.OutputRule{{Name: "out", Address: mustTemplate(t, "t.{subject.2}")}}}
	l, now := newRouteLogger(slog.New(slog.NewTextHandler(&out, nil)), rules), time.Unix(0, 0)
	holdFor := func(seconds int) {
		hold := &delivery.Hold{On: "out", Cause: broker.Nacked, Detail: "t.private is full", Since: now}
		for range seconds {
			l.logStatus(delivery.Status{State: delivery.Flowing, Addresses: delivery.AddressWait{Addresses: 1, Oldest: hold, Address: "t.private"}}, now)
			now = now.Add(time.Second)
		}
		l.logStatus(delivery.Status{State: delivery.Flowing}, now)
	}
	expect := func(lines int) {
		t.Helper()
		log := out.String()
		if strings.Count(log, "addresses holding") != lines || strings.Count(log, "addresses flowing") != lines || strings.Contains(log, "private") {
			t.Fatalf("want %d lines of each kind, and no address:\n%s", lines, log)
		}
	}
	holdFor(1)
	expect(0)
	holdFor(3600)
	expect(1)
	for range 100 {
		holdFor(5)
	}
	expect(4)
}

func TestStuckKeyIsLoggedOnceUnlessTheRouteHolds(t *testing.T) {
	var out strings.Builder
	l, since := newRouteLogger(slog.New(slog.NewTextHandler(&out, nil)), &config.Rules{}), time.Unix(0, 0)
	stuck := delivery.Status{State: delivery.Flowing, LongestWait: delivery.KeyWait{Sequence: 7, Since: since, Behind: 3}}
	holding := stuck
	holding.State, holding.Hold = delivery.Holding, &delivery.Hold{On: "out", Since: since}
	again := l.logStatus(stuck, since)
	l.logStatus(holding, again)
	if strings.Contains(out.String(), "key waiting") {
		t.Fatalf("the log is:\n%s", out.String())
	}
	l.logStatus(stuck, again)
	l.logStatus(stuck, again.Add(time.Hour))
	l.logStatus(delivery.Status{State: delivery.Flowing}, again.Add(time.Hour))
	if log := out.String(); strings.Count(log, "sequence=7 attempts=0 behind=3") != 1 || strings.Count(log, "keys flowing") != 1 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestLogHasAdapterDetailsOnlyIfTheyCannotQuoteAHeader(t *testing.T) {
	rules := &config.Rules{OriginFromHeaders: true, Outputs: []config.OutputRule{
		{Name: "byOrigin", Address: mustTemplate(t, "p.{origin}")}, {Name: "byDeath", Address: mustTemplate(t, "p.{death.key}")},
		{Name: "bySubject", Address: mustTemplate(t, "p.{subject}")}, {Name: "byHeader", Address: mustTemplate(t, "p.{header.h}")},
		{Name: "byBody", Address: mustTemplate(t, "p.{body.a|escape}")}, {Name: "byProperty", Address: mustTemplate(t, "{properties.reply_to}")},
		{Name: "byExchange", Address: mustTemplate(t, "p"), Exchange: mustTemplate(t, "{body.a}")},
	}}
	for _, c := range []struct {
		on     string
		cause  broker.Cause
		logged bool
	}{
		{"bySubject", broker.Denied, true}, {"bySubject", broker.NoRoute, true}, {"store", broker.Nacked, true}, {"byHeader", broker.Unreachable, true},
		{"byBody", broker.NoRoute, false}, {"byProperty", broker.Denied, false}, {"byExchange", broker.Missing, false},
		{"byHeader", broker.Denied, false}, {"byHeader", broker.NoRoute, false}, {"byOrigin", broker.NoRoute, false}, {"byDeath", broker.NoRoute, false},
		{"bySubject", broker.ChannelClosed, false}, {"retry", broker.ChannelClosed, false}, {"bySubject", broker.Invalid, false}, {"bySubject", broker.Panicked, false},
	} {
		const detail = "the adapter's detail"
		f := &delivery.Failure{Failure: *message.NewFailure(message.Reason(c.cause), detail).ForOutput(c.on), Evidence: broker.Declined(c.cause, detail)}
		for _, got := range []string{holdSummary(rules, &delivery.Hold{On: c.on, Cause: c.cause, Detail: detail}), failureSummary(rules, f)} {
			if strings.Contains(got, detail) != c.logged {
				t.Errorf("%s on %s: the log says %q", c.cause, c.on, got)
			}
		}
	}
}

func TestEveryReasonHasASummary(t *testing.T) {
	for _, name := range message.ReasonNames() {
		f := &delivery.Failure{Failure: *message.NewFailure(message.Reason(name), "private")}
		if got := failureSummary(new(config.Rules), f); got == "" || strings.Contains(got, "private") {
			t.Errorf("%s: the log says %q", name, got)
		}
	}
}

func mustTemplate(t *testing.T, text string) expr.Template {
	t.Helper()
	template, err := expr.ParseTemplate(text, expr.SubjectSyntax)
	if err != nil {
		t.Fatal(err)
	}
	return template
}
