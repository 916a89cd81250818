package engine

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestFlappingLogsFewLinesAndEndsWithTheTruth(t *testing.T) {
	var out strings.Builder
	n, now := newNarrator(slog.New(slog.NewTextHandler(&out, nil)), &Rules{}), time.Unix(0, 0)
	var again time.Time
	for range 300 {
		n.status(Status{State: Holding, Hold: &Hold{On: "out", Cause: Nacked, Since: now}}, now)
		now = now.Add(100 * time.Millisecond)
		again = n.status(Status{State: Flowing}, now)
	}
	for !again.IsZero() {
		again = n.status(Status{State: Flowing}, again)
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) > 12 || !strings.Contains(lines[len(lines)-1], "route flowing") {
		t.Errorf("the log is:\n%s", out.String())
	}
}

func TestLogHasAdapterDetailsOnlyIfTheyCannotQuoteAHeader(t *testing.T) {
	rules := &Rules{Outputs: []OutputRule{
		{Name: "bySubject", Address: mustTemplate(t, "p.{subject}", SubjectSyntax)},
		{Name: "byHeader", Address: mustTemplate(t, "p.{header.h}", SubjectSyntax)},
	}}
	for _, c := range []struct {
		on     string
		cause  Cause
		logged bool
	}{
		{"bySubject", Denied, true}, {"bySubject", NoRoute, true}, {"store", Nacked, true}, {"byHeader", Unreachable, true},
		{"byHeader", Denied, false}, {"byHeader", NoRoute, false},
		{"bySubject", Suspect, false}, {"retry", Suspect, false}, {"bySubject", Invalid, false}, {"bySubject", Panicked, false},
	} {
		const detail = "the adapter's detail"
		f := &flight{Delivery: &Delivery{}, failure: Fail(Reason(c.cause), detail).at(c.on)}
		f.newLeg(&lane{name: c.on}).evidence = Declined(c.cause, detail)
		for _, got := range []string{rules.holdSummary(&Hold{On: c.on, Cause: c.cause, Detail: detail}), rules.failureSummary(f)} {
			if strings.Contains(got, detail) != c.logged {
				t.Errorf("%s on %s: the log says %q", c.cause, c.on, got)
			}
		}
	}
}

func TestEveryReasonHasASummary(t *testing.T) {
	for _, name := range ReasonNames() {
		f := &flight{Delivery: &Delivery{Death: &Death{Note: "private"}}, failure: Fail(Reason(name), "private")}
		if got := new(Rules).failureSummary(f); got == "" || strings.Contains(got, "private") {
			t.Errorf("%s: the log says %q", name, got)
		}
	}
}
