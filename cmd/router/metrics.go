package main

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// metrics are the process's. Every label is a name from the routes file or one of a fixed set of words.
type metrics struct {
	registry                                      *prometheus.Registry
	messages, parked, holds, pastLimit, duplicate *prometheus.CounterVec
	confirms, guests                              *prometheus.HistogramVec
}

func newMetrics(s *supervisor) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"route"}, labels...))
		m.registry.MustRegister(vec)
		return vec
	}
	histogram := func(name, help, label string, buckets ...float64) *prometheus.HistogramVec {
		vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"route", label})
		m.registry.MustRegister(vec)
		return vec
	}
	m.messages = counter("router_messages_total", "Deliveries from the source, by how they ended.", "outcome")
	m.parked = counter("router_parked_total", "Messages that this replica parked.", "reason")
	m.holds = counter("router_holds_total", "Times that a destination failed and messages were held for it.")
	m.pastLimit = counter("router_past_limit_total", "Deliveries after the one that was expected to be the broker's last.")
	m.duplicate = counter("router_duplicates_total", "Resends that a stream suppressed, or that a broker may have kept twice.", "kind")
	m.confirms = histogram("router_confirm_duration_seconds", "Time from a publish to its confirm.", "output",
		.001, .0025, .005, .01, .025, .05, .1, .25, 1, 2.5, 10)
	m.guests = histogram("router_guest_duration_seconds", "Time of one call of a guest.", "role", .00001, .0001, .001, .01, .05, .1, 1)
	m.registry.MustRegister(gaugeCollector{s}, incidentCollector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) forget(route string) {
	for _, vec := range []*prometheus.MetricVec{
		m.messages.MetricVec, m.parked.MetricVec, m.holds.MetricVec, m.pastLimit.MetricVec, m.duplicate.MetricVec, m.confirms.MetricVec, m.guests.MetricVec,
	} {
		vec.DeletePartialMatch(prometheus.Labels{"route": route})
	}
}

// routeMetrics are one route's series, looked up once. They start at zero, so that the first increase shows.
type routeMetrics struct {
	route                                            string
	all                                              *metrics
	settled                                          []prometheus.Counter
	returned, holds, pastLimit, suppressed, possible prometheus.Counter
	confirms                                         []prometheus.Observer
}

func (m *metrics) of(rules *config.Rules) *routeMetrics {
	name := rules.Name
	r := &routeMetrics{
		route: name, all: m, settled: make([]prometheus.Counter, len(delivery.Stats{}.Settled)),
		returned: m.messages.WithLabelValues(name, "returned"), holds: m.holds.WithLabelValues(name), pastLimit: m.pastLimit.WithLabelValues(name),
		suppressed: m.duplicate.WithLabelValues(name, "suppressed"), possible: m.duplicate.WithLabelValues(name, "possible"),
	}
	for fate := broker.Delivered; int(fate) < len(r.settled); fate++ {
		r.settled[fate] = m.messages.WithLabelValues(name, fate.String())
	}
	for _, out := range rules.Outputs {
		r.confirms = append(r.confirms, m.confirms.WithLabelValues(name, out.Name))
	}
	return r
}

// count adds what has happened between two tallies.
func (r *routeMetrics) count(old, now *delivery.Stats) {
	add := func(counter prometheus.Counter, old, now uint64) {
		if now > old {
			counter.Add(float64(now - old))
		}
	}
	for fate, n := range now.Settled {
		add(r.settled[fate], old.Settled[fate], n)
	}
	add(r.returned, old.Returned, now.Returned)
	add(r.holds, old.Holds, now.Holds)
	add(r.pastLimit, old.PastLimit, now.PastLimit)
	add(r.suppressed, old.Deduplicated, now.Deduplicated)
	add(r.possible, old.MaybeDuplicated, now.MaybeDuplicated)
}

func (r *routeMetrics) Parked(reason message.Reason) {
	r.all.parked.WithLabelValues(r.route, string(reason)).Inc()
}

func (r *routeMetrics) GuestCalled(role pipeline.Role, took time.Duration) {
	r.all.guests.WithLabelValues(r.route, string(role)).Observe(took.Seconds())
}

var (
	stateDesc    = prometheus.NewDesc("router_route_state", "1 for the state that the route is in.", []string{"route", "state"}, nil)
	inFlightDesc = prometheus.NewDesc("router_in_flight_messages", "Messages taken from the source and not yet settled.", []string{"route"}, nil)
	backlogDesc  = prometheus.NewDesc("router_backlog_messages", "Messages waiting at the source, for all replicas.", []string{"route"}, nil)
	retryingDesc = prometheus.NewDesc("router_retrying_messages", "Messages waiting for a retry, for all replicas.", []string{"route"}, nil)
	risksDesc    = prometheus.NewDesc("router_risks", "Broker settings that can discard or stall the messages of a source or an output.", []string{"route", "part"}, nil)
	policiesDesc = prometheus.NewDesc("router_policies_unseen", "1 for a RabbitMQ broker that has no management_url.", []string{"broker"}, nil)
	lotDesc      = prometheus.NewDesc("router_parked_messages", "Messages in the store now, from all replicas.", []string{"route", "reason"}, nil)
	reloadDesc   = prometheus.NewDesc("router_config_last_reload_successful", "0 if the last reload was refused.", nil, nil)
	storeDesc    = prometheus.NewDesc("router_store_up", "0 if the store does not answer.", nil, nil)
	fullDesc     = prometheus.NewDesc("router_store_full", "1 if the store has no room for another parked message.", nil, nil)
)

// gaugeCollector reads the gauges when it is scraped.
type gaugeCollector struct{ *supervisor }

func (gaugeCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{stateDesc, inFlightDesc, backlogDesc, retryingDesc, risksDesc, policiesDesc, lotDesc, reloadDesc, storeDesc, fullDesc} {
		out <- desc
	}
}

func (c gaugeCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			out <- metric
		}
	}
	flag := map[bool]float64{true: 1}
	report, d := c.report(), c.current()
	counts := c.gauges.read(context.Background(), d)
	risks := map[cluster.Part]float64{}
	for _, risk := range report.Risks {
		for _, part := range risk.Parts {
			risks[part]++
		}
	}
	for _, broker := range d.plan.Brokers {
		if broker.Kind != config.NATS {
			gauge(policiesDesc, flag[policiesUnseen(broker)], broker.Name)
		}
	}
	gauge(reloadDesc, flag[report.ReloadError == ""])
	gauge(storeDesc, flag[counts.storeErr == nil])
	gauge(fullDesc, flag[counts.storeFull])
	for _, route := range report.Routes {
		for _, state := range cluster.States() {
			gauge(stateDesc, flag[route.State == state], route.Route, string(state))
		}
		gauge(inFlightDesc, float64(route.InFlight), route.Route)
		if backlog, ok := counts.backlog[route.Route]; ok {
			gauge(backlogDesc, float64(backlog), route.Route)
		}
		if retrying, ok := counts.retrying[route.Route]; ok {
			gauge(retryingDesc, float64(retrying), route.Route)
		}
		keys := []string{sourceKey}
		for _, out := range route.Outputs {
			keys = append(keys, outputKey(out.Output))
		}
		for _, key := range keys {
			gauge(risksDesc, risks[cluster.Part{Route: route.Route, Key: key}], route.Route, key)
		}
	}
	for _, g := range counts.parked {
		gauge(lotDesc, float64(g.Count), g.Route, string(g.Reason))
	}
}

var (
	incidentLabels       = []string{"route", "kind"}
	incidentsDesc        = prometheus.NewDesc("router_incidents_total", "Incidents that this replica saw. The store's have no route.", incidentLabels, nil)
	incidentMessagesDesc = prometheus.NewDesc("router_incident_messages_total", "Messages that incidents are known to concern.", incidentLabels, nil)
	lastIncidentDesc     = prometheus.NewDesc("router_last_incident_timestamp_seconds", "When this replica last saw an incident, or 0.", incidentLabels, nil)
)

// incidentCollector has every series at zero until its first incident, so that the increase shows.
// An incident before the first scrape makes no increase, so there is also the time of the last one.
type incidentCollector struct{ *supervisor }

func (incidentCollector) Describe(out chan<- *prometheus.Desc) {
	out <- incidentsDesc
	out <- incidentMessagesDesc
	out <- lastIncidentDesc
}

func (c incidentCollector) Collect(out chan<- prometheus.Metric) {
	d := c.current()
	series := map[incidentKey]cluster.IncidentSummary{{kind: broker.ResourceDeleted}: {}}
	for _, route := range d.plan.Routes {
		for _, kind := range []broker.IncidentKind{broker.SourceDiscarded, broker.SourceSkipped, broker.ResourceDeleted} {
			series[incidentKey{route.Rules.Name, kind}] = cluster.IncidentSummary{}
		}
	}
	for _, s := range d.incidents.summaries() {
		series[incidentKey{s.Route, s.Kind}] = s
	}
	for key, s := range series {
		send := func(desc *prometheus.Desc, valueType prometheus.ValueType, value float64) {
			if metric, err := prometheus.NewConstMetric(desc, valueType, value, key.route, string(key.kind)); err == nil {
				out <- metric
			}
		}
		send(incidentsDesc, prometheus.CounterValue, float64(s.Count))
		send(incidentMessagesDesc, prometheus.CounterValue, float64(s.Messages))
		send(lastIncidentDesc, prometheus.GaugeValue, float64(max(s.Last.Unix(), 0)))
	}
}
