// Package wait has the cancellable waits, and the uses of a channel that do not wait. It imports nothing of the router.
package wait

import (
	"context"
	"time"
)

// Sleep reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

var started = time.Now()

// UntilTick returns the time to the next multiple of an interval since the process began. The periodic
// work of many routes then falls together, which costs far less than a wake-up for each.
func UntilTick(interval time.Duration) time.Duration { return interval - time.Since(started)%interval }

// SleepUntilTick sleeps for UntilTick, and reports false if ctx ends first.
func SleepUntilTick(ctx context.Context, interval time.Duration) bool {
	return Sleep(ctx, UntilTick(interval))
}

// IsClosed is for a channel on which nothing is ever sent.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Signal wakes the receiver of a channel with a buffer of one, unless that is pending already.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
