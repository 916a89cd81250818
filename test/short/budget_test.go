package short

import (
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/route"
	"wasmrouter/engine/supervisor"
	"wasmrouter/test/contract"
)

func TestRouteTakesNoMoreThanTheMemoryLimitAllows(t *testing.T) {
	const fraction = 128
	forEachSource(t, bySubject, func(f *fixture) {
		s := supervisor.New(f.plan(), f.options("one"), noMetrics{}, route.StandardMemoryLimit/fraction)
		f.Cleanup(s.Close)
		background(f, s.Run)
		f.far.SetLatency(time.Second)
		sent := f.add(500, "good")
		most := 0
		for range 60 {
			wait(time.Second / 2)
			most = max(most, s.Report().Routes[0].InFlight)
		}
		contract.Equal(f.T, "the most messages in flight", most, broker.LargestWindow.Messages/fraction)
		f.expectIn("the output", f.out, sent)
	})
}
