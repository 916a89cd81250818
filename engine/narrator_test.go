package engine

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestFlappingLogsFewLinesAndEndsWithTheTruth(t *testing.T) {
	var out strings.Builder
	n, now := newNarrator(slog.New(slog.NewTextHandler(&out, nil))), time.Unix(0, 0)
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
