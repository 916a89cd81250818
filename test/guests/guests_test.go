// Package guests runs misbehaving guests in the built router, on real brokers.
package guests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"wasmrouter/test/guests/tiny"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

func guest(r *rig.Rig, faulty tiny.FaultyGuest, timeout string) string {
	r.Write(faulty.Name+".wasm", faulty.Bytes())
	return fmt.Sprintf("[guests.%s]\nfile = '%[1]s.wasm'\ntimeout = %q\nmemory = '%dMiB'\n", faulty.Name, timeout, tiny.Memory>>20)
}

// route reads the subjects under its name, and writes to the queue of that name.
func route(name, guest string) string {
	return fmt.Sprintf(`[routes.%s]
		from = { broker = "nats", stream = %[1]q, subjects = ["%[1]s.>"], create = true }
		to.out = { broker = "rabbit", queue = %[1]q, create = true }
		retry = { attempts = 2, delays = ["50ms"] }
		classify = %q
		`, name, guest)
}

// emptyMessages returns messages with no body, which every faulty guest passes on.
func emptyMessages(prefix string, n int) []rig.Message {
	messages := make([]rig.Message, n)
	for i := range messages {
		messages[i].ID = fmt.Sprint(prefix, i)
	}
	return messages
}

func TestFaultyGuestsAreRetriedAndParked(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	routes, names, details := rig.Brokers+route("healthy", "loop"), []string{"healthy"}, map[string]string{}
	for _, faulty := range tiny.FaultyGuests() {
		routes += guest(r, faulty, "50ms") + route(faulty.Name, faulty.Name)
		names, details[faulty.Name] = append(names, faulty.Name), faulty.Detail
	}
	r.Routes(routes)
	router := r.Start(names...)

	var healthy []rig.Message
	for name := range details {
		r.PublishNATS(name+".new", append(rig.Messages(name, 1, 64), emptyMessages("next", 1)...))
		batch := emptyMessages(name, 10)
		r.PublishNATS("healthy.new", batch)
		healthy = append(healthy, batch...)
	}
	for name := range details {
		router.WaitForLog("message parked", "route="+name)
		r.WaitForQueue(name, 1)
	}
	r.WaitForQueue("healthy", len(healthy))
	router.Stop()

	rig.ExactlyOnce(t, healthy, r.DrainQueue("healthy"))
	for _, p := range r.Parked() {
		if want, ok := details[p.Route]; !ok || p.Reason != "guest_failed" || p.Attempts != 2 || !strings.Contains(p.Detail, want) {
			t.Errorf("parked %+v, want guest_failed once, after 2 attempts, with %q", p, want)
		}
		delete(details, p.Route)
		rig.ExactlyOnce(t, emptyMessages("next", 1), r.DrainQueue(p.Route))
	}
	if len(details) > 0 {
		t.Errorf("not parked: %v", details)
	}
}

// With one processor, the healthy route moves only if the loops yield.
func TestLoopsStallNeitherAnotherRouteNorSIGTERM(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "GOMAXPROCS=1")
	stuck := []string{"a", "b", "c"}
	routes := rig.Brokers + guest(r, tiny.FaultyGuests()[0], "10m") + route("healthy", "loop")
	for _, name := range stuck {
		routes += route(name, "loop") + "drain_timeout = '1s'\n"
	}
	r.Routes(routes)
	router := r.Start(append(stuck, "healthy")...)
	for _, name := range stuck {
		r.PublishNATS(name+".new", rig.Messages(name, 1, 64))
		rig.Eventually(t, func() error {
			consumer, err := r.JetStream().Consumer(t.Context(), name, "router-"+name)
			if err == nil && consumer.CachedInfo().NumAckPending == 0 {
				return fmt.Errorf("route %s has not taken its message", name)
			}
			return err
		})
	}
	healthy := emptyMessages("m", 200)
	r.PublishNATS("healthy.new", healthy)
	r.WaitForQueue("healthy", len(healthy))
	router.Stop()
	rig.ExactlyOnce(t, healthy, r.DrainQueue("healthy"))
	if parked := r.Parked(); len(parked) > 0 {
		t.Errorf("stopping parked %+v", parked)
	}
}

func TestMessageTooLargeForTheGuestIsParkedAtOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + guest(r, tiny.FaultyGuests()[0], "1s") + route("main", "loop"))
	router := r.Start("main")
	r.PublishNATS("main.new", rig.Messages("large", 1, 100<<10))
	p := r.WaitForParked(1)[0]
	router.Stop()
	if p.Reason != "too_large" || p.Attempts != 1 {
		t.Errorf("parked %+v, want too_large at the first attempt", p)
	}
}

// BenchmarkPeakMemory reports how much each faulty guest grows the
// process, and fails past the margin in docs/reference/sandbox.md.
func BenchmarkPeakMemory(b *testing.B) {
	const margin = 64 << 20
	for _, faulty := range tiny.FaultyGuests() {
		b.Run(faulty.Name, func(b *testing.B) {
			r := rig.New(b)
			r.NoRace = true
			r.Routes(rig.Brokers + guest(r, faulty, "100ms") + route("main", faulty.Name))
			router := r.Start("main")
			idle, parked := router.PeakRSS(), 0
			for b.Loop() {
				r.PublishNATS("main.new", rig.Messages(fmt.Sprint(parked), 1, 64))
				parked++
				r.WaitForParked(parked)
			}
			growth := router.PeakRSS() - idle
			router.Stop()
			b.ReportMetric(float64(growth)/(1<<20), "MiB-grown")
			if growth > tiny.Memory+margin {
				b.Errorf("the process grew by %d MiB", growth>>20)
			}
		})
	}
}
