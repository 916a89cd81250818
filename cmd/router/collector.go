package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Between two collections the heap may grow by minGarbage, or by minGCPercent of what is live if that is more. One route's live heap
// is a few MiB, so by default the collector would run hundreds of times a second. With many routes it would let a large heap double.
const (
	minGarbage   = 24 << 20
	minGCPercent = 50
	// leastHeap is the runtime's own floor, which it also multiplies by the percentage.
	leastHeap = 4 << 20
)

// tuneCollector is for a command that runs a route. It leaves a GOGC of the user's alone.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		setGCPercent(struct{}{})
	}
}

// setGCPercent runs again after each collection.
func setGCPercent(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(max(minGCPercent, int(100*minGarbage/max(live[0].Value.Uint64(), leastHeap))))
	runtime.AddCleanup(new(*int), setGCPercent, struct{}{})
}
