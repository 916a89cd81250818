//go:build linux || darwin || freebsd

package sandbox

import (
	"time"

	"golang.org/x/sys/unix"
)

// threadTime is the processor time that this thread has used.
func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // These systems all have the clock.
	return time.Duration(t.Nano())
}

// reserve returns zeroed memory that costs nothing until it is touched.
func reserve(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func release(b []byte) {
	_ = unix.Munmap(b) // It fails only for memory that reserve did not return.
}
