package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"wasmrouter/engine/broker"
)

// requestRoute starts the counters at zero. A failure gets its histogram when it first happens, since most never do.
func (m *Metrics) requestRoute(name string) *routeMetrics {
	r := &routeMetrics{
		route: name, metrics: m, requests: map[broker.RequestOutcome]prometheus.Counter{},
		answerTimes: m.requestTimes.WithLabelValues(name, string(broker.Answered)), droppedAnswers: m.droppedAnswers.WithLabelValues(name),
	}
	for _, outcome := range broker.RequestOutcomes() {
		r.requests[outcome] = m.requests.WithLabelValues(name, string(outcome))
	}
	return r
}

func (r *routeMetrics) RequestEnded(outcome broker.RequestOutcome, took time.Duration) {
	r.requests[outcome].Inc()
	times := r.answerTimes
	if outcome != broker.Answered {
		times = r.metrics.requestTimes.WithLabelValues(r.route, string(outcome))
	}
	times.Observe(took.Seconds())
}

func (r *routeMetrics) AnswerDropped() { r.droppedAnswers.Inc() }
