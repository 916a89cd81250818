// Package wait has the one cancellable wait. It imports nothing of the router.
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
