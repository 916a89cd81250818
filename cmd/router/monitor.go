package main

import (
	"math"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine"
	"wasmrouter/engine/fleet"
)

// These keep a report within a NATS message, with many routes holding or many mistakes in a file.
const (
	maxReportedDetail = 300
	maxReportedReload = 4000
)

// monitor keeps what one route is doing, for status and metrics. It implements engine.Observer.
type monitor struct {
	name string
	*routeMetrics

	mu      sync.Mutex
	status  engine.Status
	resumes uint64
	ratings []fleet.Rating
	// perSecond is over the last second or more. settled counts since sampled.
	perSecond float64
	settled   uint64
	sampled   time.Time
}

func newMonitor(rules *engine.Rules, all *metrics) *monitor {
	m := &monitor{name: rules.Name, routeMetrics: all.of(rules), status: engine.Status{State: engine.Starting}, sampled: time.Now()}
	for _, out := range rules.Outputs {
		m.ratings = append(m.ratings, fleet.Rating{Output: out.Name})
	}
	return m
}

func (m *monitor) Stepped(s *engine.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settled += m.count(&m.status.Tally, &s.Tally)
	m.status = *s
	if s.Hold != nil && s.Hold.Cause == engine.Standby && s.State == engine.Holding {
		m.status.State, m.status.Hold = fleet.Standby, nil
	}
}

func (m *monitor) Confirmed(output int, e *engine.Evidence) {
	m.confirms[output].Observe(e.Took.Seconds())
	m.mu.Lock()
	defer m.mu.Unlock()
	if rating := &m.ratings[output]; rating.Level != e.Level {
		// Only an inspection shows a level above accepted, or that a higher one has been lost.
		rating.Level, rating.Unverified = e.Level, e.Level == engine.Accepted && rating.Level == ""
	}
}

func (m *monitor) rated(output int, level engine.Level, unverified bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ratings[output].Level, m.ratings[output].Unverified = level, unverified
}

// enter sets a state of a route that is not running, and reports whether that is news.
func (m *monitor) enter(state engine.State, hold *engine.Hold) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.status; old.State == state && (hold == nil || old.Hold.Cause == hold.Cause) {
		return false
	}
	m.status = engine.Status{State: state, Hold: hold}
	return true
}

// stopped follows a Run, whose tally the next does not continue.
func (m *monitor) stopped() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status = engine.Status{State: engine.Draining}
}

func (m *monitor) resumed(resumes uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resumes = resumes
}

func (m *monitor) state() engine.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State
}

func (m *monitor) report(now time.Time) fleet.RouteReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	if elapsed := now.Sub(m.sampled); elapsed >= time.Second {
		m.perSecond, m.settled, m.sampled = math.Round(10*float64(m.settled)/elapsed.Seconds())/10, 0, now
	}
	report := fleet.RouteReport{
		Route: m.name, State: m.status.State, Resumes: m.resumes, Rate: m.perSecond, InFlight: m.status.InFlight, Outputs: slices.Clone(m.ratings),
	}
	if m.status.Hold != nil {
		report.Hold = new(*m.status.Hold)
		report.Hold.Detail = engine.Clip(report.Hold.Detail, maxReportedDetail)
	}
	return report
}
