package supervisor

import (
	"context"
	"maps"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/delivery"
	"wasmrouter/internal/wait"
)

// storePatience is how long a request waits at start to learn whether it is paused. Its callers cannot wait for a store that is down.
const storePatience = 2 * time.Second

// runWithoutControls starts a request although the store has not been read. A pause applies as soon as it has.
func (r *runner) runWithoutControls(ctx context.Context, control controlSnapshot) error {
	if control.err == nil {
		select {
		case <-control.changed:
			return nil
		case <-ctx.Done():
			return nil
		case <-time.After(storePatience):
		}
	}
	r.route.Log.Warn("the store does not say whether the route is paused, so it runs until the store does")
	return r.run(ctx, control)
}

// handoverTimeout is how long a request that a reload has changed runs on while its successor starts.
const handoverTimeout = 2 * time.Second

// takesOverRequests is false after a rename, because NATS would give each request to both names.
func (r *runner) takesOverRequests(old *runner) bool {
	return r.route.Config.Request != nil && old.route.Config.Request != nil && r.name == old.name
}

// stopAfterHandover stops the old runners. A request listens until its successor does, since
// NATS fails a caller at once if nobody listens. The two share the requests meanwhile, as replicas do.
func stopAfterHandover(ctx context.Context, old, added []*runner) {
	successors := map[*runner]*runner{}
	for _, r := range old {
		i := slices.IndexFunc(added, func(next *runner) bool { return next.takesOverRequests(r) })
		if i < 0 {
			r.stop()
		} else {
			successors[r] = added[i]
		}
	}
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	for r, successor := range successors {
		for ctx.Err() == nil && successor.monitor.state() == delivery.Starting {
			wait.Sleep(ctx, 5*time.Millisecond)
		}
		r.stop()
	}
}

// requestCounts are those of a route that carries requests. The monitor's lock guards them.
type requestCounts struct {
	pending  int
	outcomes map[broker.RequestOutcome]uint64
	dropped  uint64
	// answers and answerTime are since the monitor's last sample. latency is their mean in the last sample that had any.
	answers             int64
	answerTime, latency time.Duration
}

func (c *requestCounts) sample() {
	if c.answers > 0 {
		c.latency, c.answers, c.answerTime = c.answerTime/time.Duration(c.answers), 0, 0
	}
}

func (c *requestCounts) report() *cluster.RequestReport {
	return &cluster.RequestReport{Outcomes: maps.Clone(c.outcomes), DroppedAnswers: c.dropped, Latency: c.latency}
}

func (m *monitor) RequestBegan() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests.pending++
}

func (m *monitor) RequestEnded(outcome broker.RequestOutcome, took time.Duration) {
	m.RouteMetrics.RequestEnded(outcome, took)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.finished++
	m.requests.pending--
	m.requests.outcomes[outcome]++
	if outcome == broker.Answered {
		m.requests.answers++
		m.requests.answerTime += took
	}
}

func (m *monitor) AnswerDropped() {
	m.RouteMetrics.AnswerDropped()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests.dropped++
}
