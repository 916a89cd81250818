package main

import (
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"wasmrouter/engine/route"
)

// adoptMemoryLimit returns the memory limit that the routes' budget follows. GOMEMLIMIT can raise or lower it.
// A container's limit can only lower it, and is passed on to the collector, less a tenth for the program's own code.
func adoptMemoryLimit() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	container, err := memlimit.FromCgroup()
	if err != nil || os.Getenv("GOMEMLIMIT") == "off" {
		return route.StandardMemoryLimit
	}
	limit := int64(container / 10 * 9)
	debug.SetMemoryLimit(limit)
	return min(limit, route.StandardMemoryLimit)
}
