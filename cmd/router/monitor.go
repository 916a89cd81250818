package main

import (
	"math"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
)

// These keep a report within a NATS message, with many routes holding or many mistakes in a file.
const (
	maxReportedDetail = 300
	maxReportedReload = 4000
)

// monitor keeps what one route is doing, for status and metrics. It implements route.Observer.
type monitor struct {
	name string
	*routeMetrics

	mu      sync.Mutex
	status  delivery.Status
	resumes uint64
	ratings []cluster.OutputReport
	// confirmedLevels has the level of each output's latest confirm.
	confirmedLevels []config.Level
	// foundRisks is replaced and never changed, so it can be shared.
	foundRisks []cluster.RiskReport
	// perSecond is over the last second or more. finished counts since sampled.
	perSecond float64
	finished  uint64
	sampled   time.Time
}

func newMonitor(rules *config.Rules, all *metrics) *monitor {
	m := &monitor{name: rules.Name, routeMetrics: all.of(rules), status: delivery.Status{State: delivery.Starting}, sampled: time.Now()}
	for _, out := range rules.Outputs {
		m.ratings = append(m.ratings, cluster.OutputReport{Output: out.Name})
	}
	m.confirmedLevels = make([]config.Level, len(rules.Outputs))
	return m
}

func (m *monitor) StatusChanged(s *delivery.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count(&m.status.Stats, &s.Stats)
	m.finished += countFinished(&s.Stats) - countFinished(&m.status.Stats)
	m.status = *s
	if s.Hold != nil && s.Hold.Cause == broker.Standby && s.State == delivery.Holding {
		m.status.State, m.status.Hold = cluster.Standby, nil
	}
}

// countFinished counts for the rate. A message that is retried will come again, and an echo was counted by the route that sent it.
func countFinished(tally *delivery.Stats) (n uint64) {
	for _, settled := range tally.Settled {
		n += settled
	}
	return n - tally.Settled[broker.Retried] - tally.Settled[broker.Requeued] - tally.Settled[broker.Ignored]
}

func (m *monitor) Confirmed(output int, e *broker.Evidence) {
	m.confirms[output].Observe(e.Took.Seconds())
	m.mu.Lock()
	defer m.mu.Unlock()
	// A confirm's level is from its publisher's last look at the broker, which may be older than
	// the last inspection. So it counts only when it changes, and cannot raise a level that was seen.
	if m.confirmedLevels[output] == e.Level {
		return
	}
	m.confirmedLevels[output] = e.Level
	if rating := &m.ratings[output]; rating.Level != e.Level && (rating.Level == "" || rating.Unverified || rating.Level.AtLeast(e.Level)) {
		rating.Level, rating.Unverified = e.Level, e.Level == config.Accepted && rating.Level == ""
	}
}

func (m *monitor) risks() []cluster.RiskReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.foundRisks
}

func (m *monitor) setRisks(risks []cluster.RiskReport) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.foundRisks = risks
}

func (m *monitor) rated(output int, level config.Level, unverified bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ratings[output].Level, m.ratings[output].Unverified = level, unverified
}

// enter sets a state of a route that is not running, and reports whether that is news.
func (m *monitor) enter(state delivery.State, hold *delivery.Hold) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.status; old.State == state && (hold == nil || old.Hold.Cause == hold.Cause) {
		return false
	}
	m.status = delivery.Status{State: state, Hold: hold}
	return true
}

// stopped follows a Run, whose tally the next does not continue.
func (m *monitor) stopped() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status = delivery.Status{State: delivery.Draining}
}

func (m *monitor) resumed(resumes uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resumes = resumes
}

func (m *monitor) state() delivery.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State
}

func (m *monitor) report(now time.Time) cluster.RouteReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	if elapsed := now.Sub(m.sampled); elapsed >= time.Second {
		m.perSecond, m.finished, m.sampled = math.Round(10*float64(m.finished)/elapsed.Seconds())/10, 0, now
	}
	report := cluster.RouteReport{
		Route: m.name, State: m.status.State, Resumes: m.resumes, Rate: m.perSecond, InFlight: m.status.InFlight, Outputs: slices.Clone(m.ratings),
	}
	if m.status.Hold != nil {
		report.Hold = new(*m.status.Hold)
		report.Hold.Detail = message.Clip(report.Hold.Detail, maxReportedDetail)
	}
	return report
}
