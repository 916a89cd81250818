//go:build !(linux || darwin || freebsd)

package sandbox

import "time"

var epoch = time.Now()

// threadTime is plain elapsed time on these systems.
func threadTime() time.Duration { return time.Since(epoch) }

func reserve(size int) ([]byte, error) { return make([]byte, size), nil }

func release([]byte) {}
