//go:build chaos

package chaos

import (
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

// BenchmarkOutage holds a route with a backlog behind a full queue, and reports
// the router's peak memory early and late in the outage, and the size of its log.
func BenchmarkOutage(b *testing.B) {
	for b.Loop() {
		r := rig.New(b)
		r.NoRace = true
		r.CreateStream("IN", "in")
		if _, err := r.Channel().QueueDeclare("out", true, false, false, false,
			map[string]any{"x-queue-type": "quorum", "x-max-length": 5000, "x-overflow": "reject-publish"}); err != nil {
			b.Fatal(err)
		}
		r.PublishNATS("in", rig.Messages("m", 100_000, 1024))
		r.Routes(rig.Brokers + `[routes.r]
			from = { broker = "nats", stream = "IN" }
			to.out = { broker = "rabbit", queue = "out" }`)
		router := r.Start("r")
		router.WaitForLog("route holding")
		b.ReportMetric(float64(router.PeakRSS())/(1<<20), "MiB-at-start")
		time.Sleep(time.Minute) // the outage
		b.ReportMetric(float64(router.PeakRSS())/(1<<20), "MiB-after-1m")
		b.ReportMetric(float64(strings.Count(router.Log(), "\n")), "log-lines")
		router.Kill()
	}
}
