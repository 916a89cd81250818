// Package telemetry keeps the router's Prometheus metrics, and exports its OpenTelemetry traces.
// Every label and attribute is a number, a name from the routes file or one of a fixed set of words.
//
// It may import the supervisor and the packages of engine/ whose types that uses. No other package imports Prometheus or OpenTelemetry.
package telemetry

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/supervisor"
)

// Metrics has the counters and histograms of all routes. It implements supervisor.Metrics.
type Metrics struct {
	messages, parts, parked, holds, pastLimit, duplicates *prometheus.CounterVec
	droppedAnswers                                        *prometheus.CounterVec
	requests                                              *prometheus.CounterVec
	requestTimes                                          *prometheus.HistogramVec
	confirms, guests                                      *prometheus.HistogramVec
	// all has each of the above.
	all []*prometheus.MetricVec
}

// New returns metrics with no routes.
func New() *Metrics {
	m := new(Metrics)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"route"}, labels...))
		m.all = append(m.all, vec.MetricVec)
		return vec
	}
	histogram := func(name, help, label string, buckets ...float64) *prometheus.HistogramVec {
		vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"route", label})
		m.all = append(m.all, vec.MetricVec)
		return vec
	}
	m.messages = counter("router_messages_total", "Deliveries from the source, by how they ended.", "outcome")
	m.parts = counter("router_parts_total", "Parts that split and transform made of the messages that were delivered or dropped.", "outcome")
	m.parked = counter("router_parked_total", "Messages that this replica parked.", "reason")
	m.holds = counter("router_holds_total", "Times that a destination failed and messages were held for it.")
	m.pastLimit = counter("router_past_limit_total", "Deliveries after the one that was expected to be the broker's last.")
	m.duplicates = counter("router_duplicates_total", "Resends that a stream suppressed, or that a broker may have kept twice.", "kind")
	m.confirms = histogram("router_confirm_duration_seconds", "Time from a publish to its confirm.", "output",
		.001, .0025, .005, .01, .025, .05, .1, .25, 1, 2.5, 10)
	m.guests = histogram("router_guest_duration_seconds", "Time of one call of a guest.", "role", .00001, .0001, .001, .01, .05, .1, 1)
	m.requests = counter("router_requests_total", "Requests, by how they ended.", "outcome")
	m.droppedAnswers = counter("router_dropped_answers_total", "Answers that were late, or were not the first to their request.")
	m.requestTimes = histogram("router_request_duration_seconds", "Time from hearing a request to answering or failing it.", "outcome",
		.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30)
	return m
}

// Handler serves the metrics, together with the supervisor's state and the process's own figures.
func (m *Metrics) Handler(s *supervisor.Supervisor) http.Handler {
	registry := prometheus.NewRegistry()
	for _, vec := range m.all {
		registry.MustRegister(vec)
	}
	registry.MustRegister(stateCollector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

// Forget implements supervisor.Metrics.
func (m *Metrics) Forget(route string) {
	for _, vec := range m.all {
		vec.DeletePartialMatch(prometheus.Labels{"route": route})
	}
}

// routeMetrics are one route's series, looked up once.
type routeMetrics struct {
	route                                            string
	metrics                                          *Metrics
	settled                                          [broker.DispositionCount]prometheus.Counter
	returned, holds, pastLimit, suppressed, possible prometheus.Counter
	deliveredParts, droppedParts                     prometheus.Counter
	confirms                                         []prometheus.Observer
	// These are set in place of the others for a route that carries requests.
	requests       map[broker.RequestOutcome]prometheus.Counter
	answerTimes    prometheus.Observer
	droppedAnswers prometheus.Counter
}

// Route implements supervisor.Metrics. The route's series start at zero, so that the first increase shows.
func (m *Metrics) Route(conf *config.Route) supervisor.RouteMetrics {
	rules, name := &conf.Rules, conf.Rules.Name
	if conf.Request != nil {
		return m.requestRoute(name)
	}
	r := &routeMetrics{
		route: name, metrics: m,
		returned: m.messages.WithLabelValues(name, "returned"), holds: m.holds.WithLabelValues(name), pastLimit: m.pastLimit.WithLabelValues(name),
		suppressed: m.duplicates.WithLabelValues(name, "suppressed"), possible: m.duplicates.WithLabelValues(name, "possible"),
		deliveredParts: m.parts.WithLabelValues(name, "delivered"), droppedParts: m.parts.WithLabelValues(name, "dropped"),
	}
	for disposition := broker.Delivered; disposition < broker.DispositionCount; disposition++ {
		r.settled[disposition] = m.messages.WithLabelValues(name, disposition.String())
	}
	for _, out := range rules.Outputs {
		r.confirms = append(r.confirms, m.confirms.WithLabelValues(name, out.Name))
	}
	return r
}

func (r *routeMetrics) StatsChanged(before, after *delivery.Stats) {
	add := func(counter prometheus.Counter, before, after uint64) {
		if after > before {
			counter.Add(float64(after - before))
		}
	}
	for disposition, n := range after.Settled {
		add(r.settled[disposition], before.Settled[disposition], n)
	}
	add(r.deliveredParts, before.Parts-before.DroppedParts, after.Parts-after.DroppedParts)
	add(r.droppedParts, before.DroppedParts, after.DroppedParts)
	add(r.returned, before.Returned, after.Returned)
	add(r.holds, before.Holds, after.Holds)
	add(r.pastLimit, before.PastLimit, after.PastLimit)
	add(r.suppressed, before.Deduplicated, after.Deduplicated)
	add(r.possible, before.MaybeDuplicated, after.MaybeDuplicated)
}

func (r *routeMetrics) Confirmed(output int, e *broker.Evidence) {
	r.confirms[output].Observe(e.Took.Seconds())
}

func (r *routeMetrics) Parked(reason message.Reason) {
	r.metrics.parked.WithLabelValues(r.route, string(reason)).Inc()
}

func (r *routeMetrics) GuestCalled(role pipeline.Role, took time.Duration) {
	r.metrics.guests.WithLabelValues(r.route, string(role)).Observe(took.Seconds())
}
