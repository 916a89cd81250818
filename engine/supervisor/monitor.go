package supervisor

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
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/tail"
)

const (
	// minReportedWait keeps the messages that are only on their way out of a report's longest wait.
	minReportedWait = time.Second
	// maxReportedName bounds the bytes of a message id or an address.
	maxReportedName = 256
)

// Metrics is told what the routes do.
type Metrics interface {
	// Route is called for each route at start, and again when a reload changes it.
	Route(conf *config.Route) RouteMetrics
	// Forget is called when a route that a reload removed has drained.
	Forget(route string)
}

// RouteMetrics is told what one route does. Its methods must be quick, and safe for concurrent use.
type RouteMetrics interface {
	// StatsChanged is called after each step of the route's state machine.
	StatsChanged(before, after *delivery.Stats)
	Confirmed(output int, e *broker.Evidence)
	Parked(reason message.Reason)
	GuestCalled(role pipeline.Role, took time.Duration)
	// RequestEnded and AnswerDropped are called only for a route that carries requests.
	RequestEnded(outcome broker.RequestOutcome, took time.Duration)
	AnswerDropped()
}

// monitor keeps what one route is doing, for its report, and passes it on to the metrics and to tail.
// It implements route.Observer and request.Observer.
type monitor struct {
	RouteMetrics
	*tail.Tap
	route  string
	guests []cluster.GuestReport
	share  rateShare

	mu     sync.Mutex
	status delivery.Status
	// refused is set while the route waits because its brokers refuse it.
	refused bool
	resumes uint64
	outputs []cluster.OutputReport
	// confirmedLevels has the level of each output's latest confirm.
	confirmedLevels []config.Level
	// risks is replaced and never changed, so it can be shared.
	risks []cluster.RiskReport
	// rate is the messages finished in a second, over the last second or more. finished counts them since sampledAt.
	rate      float64
	finished  uint64
	sampledAt time.Time
	// confirmLatency is the mean over the same period as rate. confirms and confirmTime are since sampledAt.
	confirms                    int64
	confirmTime, confirmLatency time.Duration
	// requests is nil unless the route carries requests.
	requests *requestCounts
}

func newMonitor(conf *config.Route, metrics RouteMetrics, tap *tail.Tap) *monitor {
	rules := &conf.Rules
	m := &monitor{
		RouteMetrics: metrics, Tap: tap, route: rules.Name, status: delivery.Status{State: delivery.Starting},
		confirmedLevels: make([]config.Level, len(rules.Outputs)), sampledAt: time.Now(),
	}
	for _, out := range rules.Outputs {
		m.outputs = append(m.outputs, cluster.OutputReport{Output: out.Name})
	}
	if conf.Request != nil {
		m.requests = &requestCounts{outcomes: map[broker.RequestOutcome]uint64{}}
	}
	return m
}

func (m *monitor) StatusChanged(s *delivery.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.StatsChanged(&m.status.Stats, &s.Stats)
	m.finished += countFinished(&s.Stats) - countFinished(&m.status.Stats)
	m.status, m.refused = *s, false
	if s.Hold != nil && s.Hold.Cause == broker.Standby && s.State == delivery.Holding {
		m.status.State, m.status.Hold = cluster.Standby, nil
	}
}

// countFinished counts messages for the rate. One that is retried, requeued or deferred
// will come again, and one that is ignored was counted by the route that sent it.
func countFinished(stats *delivery.Stats) (n uint64) {
	for _, settled := range stats.Settled {
		n += settled
	}
	return n - stats.Settled[broker.Retried] - stats.Settled[broker.Requeued] - stats.Settled[broker.Deferred] - stats.Settled[broker.Ignored]
}

func (m *monitor) Confirmed(output int, e *broker.Evidence) {
	m.RouteMetrics.Confirmed(output, e)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.confirms++
	m.confirmTime += e.Took
	// A confirm's level is from when its publisher last checked the broker, which may be before the last
	// inspection. So it counts only when it changes, and cannot raise a level that an inspection verified.
	if m.confirmedLevels[output] == e.Level {
		return
	}
	m.confirmedLevels[output] = e.Level
	out := &m.outputs[output]
	if out.Level != e.Level && (out.Level == "" || out.Unverified || out.Level.AtLeast(e.Level)) {
		out.Level, out.Unverified = e.Level, e.Level == config.Accepted && out.Level == ""
	}
}

func (m *monitor) setLevel(output int, level config.Level, unverified bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outputs[output].Level, m.outputs[output].Unverified = level, unverified
}

func (m *monitor) currentRisks() []cluster.RiskReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.risks
}

func (m *monitor) setRisks(risks []cluster.RiskReport) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.risks = risks
}

// enter sets the state of a route that is not running, and reports whether the state or its cause has changed.
func (m *monitor) enter(state delivery.State, hold *delivery.Hold) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.status.State == state && !m.refused && (hold == nil || m.status.Hold.Cause == hold.Cause) {
		return false
	}
	m.status, m.refused = delivery.Status{State: state, Hold: hold}, false
	return true
}

// enterRefused makes the route wait for a refusal to be fixed, and reports whether that refusal is new.
func (m *monitor) enterRefused(hold *delivery.Hold) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refused && m.status.Hold.Detail == hold.Detail {
		return false
	}
	m.status, m.refused = delivery.Status{State: cluster.Waiting, Hold: hold}, true
	return true
}

func (m *monitor) isRefused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.refused
}

// runEnded resets the stats, because the route's next Run counts from zero.
func (m *monitor) runEnded() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status, m.refused = delivery.Status{State: delivery.Draining}, false
}

func (m *monitor) setResumes(resumes uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.resumes = resumes
}

func (m *monitor) state() delivery.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State
}

func (m *monitor) report(now time.Time, detailBytes int) cluster.RouteReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	if elapsed := now.Sub(m.sampledAt); elapsed >= time.Second {
		m.rate = math.Round(10*float64(m.finished)/elapsed.Seconds()) / 10
		m.confirmLatency = m.confirmTime / time.Duration(max(m.confirms, 1))
		m.finished, m.confirms, m.confirmTime, m.sampledAt = 0, 0, 0, now
		if m.requests != nil {
			m.requests.sample()
		}
	}
	report := cluster.RouteReport{
		Route: m.route, State: m.status.State, Resumes: m.resumes, Rate: m.rate, InFlight: m.status.InFlight, Outputs: slices.Clone(m.outputs),
		Refused: m.refused, Guests: m.guests, ConfirmLatency: m.confirmLatency,
	}
	if m.status.State != delivery.Halted {
		report.RateShares = m.share.count()
	}
	if m.requests != nil {
		report.InFlight, report.Requests = m.requests.pending, m.requests.report()
	}
	m.addWaits(&report, now, detailBytes)
	return report
}

// addWaits copies the hold, the longest wait and the held addresses into a report. Their texts share detailBytes.
func (m *monitor) addWaits(report *cluster.RouteReport, now time.Time, detailBytes int) {
	var texts []*string
	if m.status.Hold != nil {
		report.Hold = new(*m.status.Hold)
		texts = append(texts, &report.Hold.Detail)
	}
	if wait := m.status.LongestWait; !wait.Since.IsZero() && now.Sub(wait.Since) >= minReportedWait {
		wait.MessageID = message.Clip(wait.MessageID, maxReportedName)
		report.LongestWait = &wait
		texts = append(texts, &wait.MessageID)
	}
	addresses := m.status.Addresses
	if addresses.Messages > 0 || addresses.Addresses > 0 {
		report.HeldAddresses = &addresses
	}
	if addresses.Oldest != nil {
		addresses.Oldest, addresses.Address = new(*addresses.Oldest), message.Clip(addresses.Address, maxReportedName)
		texts = append(texts, &addresses.Oldest.Detail, &addresses.Address, &addresses.Exchange)
	}
	for _, text := range texts {
		*text = message.Clip(*text, detailBytes/len(texts))
	}
}
