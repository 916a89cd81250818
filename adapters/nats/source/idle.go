package source

import (
	"sync/atomic"
	"time"

	"wasmrouter/internal/wait"
)

// The interval between an idle source's polls is idlePollSpacing times the number of routes in the file.
// The longest interval is below unwatchedAfter.
const (
	idlePollSpacing     = 20 * time.Millisecond
	maxIdlePollInterval = 10 * time.Second
)

// idlePolls spaces out the polls of a source that has nothing to do. A session
// is idle while it holds no message and its pulls expire empty, which shows that its consumer is there.
type idlePolls struct {
	interval time.Duration
	// idle is never set if interval is no longer than pollInterval.
	idle atomic.Bool
}

func newIdlePolls(routes int) *idlePolls {
	return &idlePolls{interval: min(time.Duration(routes)*idlePollSpacing, maxIdlePollInterval)}
}

func (p *idlePolls) setIdle(idle bool) { p.idle.Store(idle && p.interval > pollInterval) }

// skips reports whether the poll that is due can be left out.
func (p *idlePolls) skips(lastPollAt time.Time) bool {
	return p.idle.Load() && time.Since(lastPollAt) < p.interval-pollInterval/2
}

// align makes a wait of an idle source end together with those of the others.
func (p *idlePolls) align(interval time.Duration) time.Duration {
	if !p.idle.Load() {
		return interval
	}
	return wait.UntilTick(interval)
}

// isIdle is never true on an ordered route, whose polls look for other clients of its consumer,
// or with onPoll, which checks that dead letters are still being captured.
func (s *session) isIdle() bool {
	return s.pull.nothingSinceExpiry && s.demand.Limit > 0 && !s.interrupted &&
		s.order == nil && s.source.onPoll == nil && len(s.pending) == 0 && len(s.retries.bySequence) == 0
}
