package route

import (
	"context"
	"sync"
	"time"

	"wasmrouter/internal/wait"
)

// minFreeze is shorter than any time after which a broker gives up on a silent client.
const minFreeze = 3 * time.Second

// FreezeDetector notices that the whole process has not run for a while.
type FreezeDetector struct {
	mu            sync.Mutex
	ranAt, wokeAt time.Time
}

// Run shows that the process is running, until ctx ends.
func (d *FreezeDetector) Run(ctx context.Context) {
	for wait.SleepUntilTick(ctx, minFreeze/6) {
		d.WokeAt(time.Now())
	}
}

// WokeAt returns when the last freeze ended, or the zero time. It notices one that Run has yet to see.
func (d *FreezeDetector) WokeAt(now time.Time) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.ranAt.IsZero() && now.Sub(d.ranAt) > minFreeze {
		d.wokeAt = now
	}
	if now.After(d.ranAt) {
		d.ranAt = now
	}
	return d.wokeAt
}
