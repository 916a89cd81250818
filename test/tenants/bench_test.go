package tenants

import (
	"testing"

	"wasmrouter/test/rig"
)

// BenchmarkDefer measures how fast a route gets past a backlog for a missing tenant. Run it with -benchtime 100000x.
func BenchmarkDefer(b *testing.B) {
	for _, from := range []source{fromStream, fromQueue} {
		b.Run(from.name, func(b *testing.B) {
			r := rig.New(b)
			r.NoRace = true
			queues.add(r, "a")
			r.Routes(rig.Unmanaged + rig.Route("main", from.from, queues.to))
			r.Start("main").Stop() // it creates the source
			from.publish(r, "in.missing", rig.Messages("m", b.N, 1024))
			from.publish(r, "in.a", rig.Messages("last", 1, 1024))
			r.Start("main")
			b.ResetTimer()
			r.WaitForQueue("t.a", 1)
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
