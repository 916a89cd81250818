package main

import "runtime"

// ballastSize is how much more garbage may gather between two collections. A route's live heap is a few
// MiB, so by default the collector would run hundreds of times a second. Raising GOGC would multiply
// large heaps as well. The ballast is never touched, so it is not resident.
const ballastSize = 12 << 20

// keepBallast is for a command that runs a route. The ballast stays until release is called.
func keepBallast() (release func()) {
	ballast := make([]byte, ballastSize)
	return func() { runtime.KeepAlive(ballast) }
}
