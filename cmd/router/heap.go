package main

import "runtime"

// ballastSize is how much more garbage may gather between two collections. A
// route's live heap is a few MiB, so by default the collector would run hundreds
// of times a second. Raising GOGC would multiply large heaps as well.
const ballastSize = 12 << 20

// holdBallast makes the heap look larger until release. The ballast is never touched, so it is not resident.
func holdBallast() (release func()) {
	ballast := make([]byte, ballastSize)
	return func() { runtime.KeepAlive(ballast) }
}
