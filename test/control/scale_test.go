package control

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

// BenchmarkIdleRoutes starts 500 routes whose queues and consumers exist, half from each broker. It needs Linux.
func BenchmarkIdleRoutes(b *testing.B) {
	const pairs, idle = 250, time.Minute
	routes := rig.HTTP
	for i := range pairs {
		from := fmt.Sprintf(`{ broker = "nats", stream = "in", subjects = ["in.%d"], create = true }`, i)
		to := fmt.Sprintf(`{ broker = "nats", stream = "out", subject = "out.%d", create = true }`, i)
		routes += rig.Route(fmt.Sprint("n", i), from, queue("out")) + rig.Route(fmt.Sprint("r", i), queue(fmt.Sprint("in", i)), to)
	}
	r := newRig(b, routes)
	r.NoRace = true
	start := func(unit string) (*rig.Router, rig.Endpoint) {
		web, began := r.Listen(), time.Now()
		router := r.Start()
		web.WaitFor(b, "/readyz", http.StatusOK)
		b.ReportMetric(time.Since(began).Seconds(), unit)
		return router, web
	}
	creator, _ := start("s-to-create")
	creator.Stop()
	for range b.N {
		router, web := start("s-to-start")
		time.Sleep(idle / 2) // each route is inspected at its start, and again in the minute after this
		before := processorTime(b, router)
		time.Sleep(idle)
		b.ReportMetric(100*float64(processorTime(b, router)-before)/float64(idle), "%-of-a-core")
		b.ReportMetric(float64(router.PeakRSS())/(1<<20), "MiB")
		b.ReportMetric(float64(sockets(b, router)), "sockets")
		began := time.Now()
		metrics := web.WaitFor(b, "/metrics", http.StatusOK)
		b.ReportMetric(time.Since(began).Seconds(), "s-to-scrape")
		b.ReportMetric(float64(strings.Count(metrics, "\nrouter_backlog_messages")), "backlogs")
		b.ReportMetric(float64(strings.Count(metrics, "\nrouter_retrying_messages")), "retry-counts")
		b.ReportMetric(float64(strings.Count(metrics, "\nrouter_")), "series")
		router.Stop()
	}
}

func processorTime(b *testing.B, router *rig.Router) (total time.Duration) {
	b.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", router.PID()))
	rig.Must(b, err)
	for _, field := range strings.Fields(string(stat))[13:15] { // utime and stime, in hundredths of a second
		ticks, err := strconv.Atoi(field)
		rig.Must(b, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}

// sockets includes the HTTP listener, and the benchmark's own connection to it.
func sockets(b *testing.B, router *rig.Router) (n int) {
	b.Helper()
	dir := fmt.Sprintf("/proc/%d/fd/", router.PID())
	entries, err := os.ReadDir(dir)
	rig.Must(b, err)
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil && strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}
