// Package wait has the one cancellable wait, and a look at a channel that does not wait. It imports nothing of the router.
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

// IsClosed is for a channel on which nothing is ever sent.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
