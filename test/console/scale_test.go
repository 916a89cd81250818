package console

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/rig"
)

var records = flag.Int("records", 1_000_000, "how many messages BenchmarkPages parks")

// parkDirectly writes dead letters of 1 KiB into the store. Nine in ten are of the route "dead", and the rest are spread over so many other routes.
func parkDirectly(r *rig.Rig, n, otherRoutes int) {
	for first := 0; first < n; first += 10_000 {
		var batch []rig.Message
		for i := first; i < min(n, first+10_000); i++ {
			route := "dead"
			if i%10 == 9 {
				route = fmt.Sprint("n", i/10%otherRoutes)
			}
			batch = append(batch, rig.ParkedDeadLetter(route, i))
		}
		r.PublishNATS("", batch)
	}
}

// BenchmarkPages runs once, whatever b.N is. It reports each page's first and slowest later time to its last byte, with a second between requests.
func BenchmarkPages(b *testing.B) {
	const pairs, rounds = 250, 5
	r := rig.New(b)
	r.NoRace = true
	r.CreateQueue("work")
	routes := rig.Brokers + rig.HTTP + deadLetterRoute
	for i := range pairs {
		from := fmt.Sprintf(`{ broker = "nats", stream = "in", subjects = ["in.%d"], create = true }`, i)
		routes += rig.Route(fmt.Sprint("n", i), from, `{ broker = "rabbit", queue = "work" }`)
		routes += rig.Route(fmt.Sprint("r", i), fmt.Sprintf(`{ broker = "rabbit", queue = "in%d", create = true }`, i), rig.ToStream)
	}
	r.Routes(routes)
	web := r.Listen()
	r.Start()
	web.WaitFor(b, "/readyz", http.StatusOK)
	parkDirectly(r, *records, pairs)
	for id := range 100 {
		r.Output("parked", "purge", "--yes", "--id", fmt.Sprint(id+1), "--op", fmt.Sprint("op", id))
	}
	c := startConsole(b, r)

	fmt.Println("| Page | First time | Median after that | Slowest after that |\n|---|--:|--:|--:|")
	for _, page := range [][2]string{
		{"/", "dead has"}, {"/routes/dead", "Guarantee"}, {"/parked", "Next page"}, {"/parked?route=n7", "Next page"},
		{fmt.Sprint("/parked?after=", *records-50), "First page"}, {fmt.Sprint("/parked/", *records/2+1), "Headers"},
		{"/redrive?route=dead", "The first 100"}, {"/discard?route=dead", "for good?"}, {"/operations", "op99"}, {"/operations/op7", "1 of 1 deleted"},
	} {
		var took []time.Duration
		var body string
		for range 1 + rounds {
			began := time.Now()
			body = c.expect(c.send("GET", page[0], ""), http.StatusOK)
			took = append(took, time.Since(began).Round(time.Millisecond))
			time.Sleep(time.Second) // an operator reads the page
		}
		if !strings.Contains(body, page[1]) {
			b.Errorf("%s does not show %q", page[0], page[1])
		}
		slices.Sort(took[1:])
		fmt.Printf("| `%s` | %s | %s | %s |\n", page[0], took[0], took[1+rounds/2], took[rounds])
	}
	b.ReportMetric(float64(c.PeakRSS())/(1<<20), "peak-MiB")
	b.ReportMetric(0, "ns/op")
}
