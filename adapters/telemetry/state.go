package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/supervisor"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	stateDesc    = describe("router_route_state", "1 for the state that the route is in.", "route", "state")
	refusedDesc  = describe("router_route_refused", "1 while the route waits because its brokers refuse it.", "route")
	inFlightDesc = describe("router_in_flight_messages", "Messages taken from the source and not yet settled.", "route")
	backlogDesc  = describe("router_backlog_messages", "Messages waiting at the source, for all replicas.", "route")
	retryingDesc = describe("router_retrying_messages", "Messages waiting for a retry, for all replicas.", "route")
	risksDesc    = describe("router_risks", "Broker settings that can discard or stall the messages of a source or an output.", "route", "part")
	policiesDesc = describe("router_policies_unseen", "1 for a RabbitMQ broker that has no management_url.", "broker")
	parkedDesc   = describe("router_parked_messages", "Messages in the store now, from all replicas.", "route", "reason")
	reloadDesc   = describe("router_config_last_reload_successful", "0 if the last reload was refused, wholly or in part.")
	storeUpDesc  = describe("router_store_up", "0 if the store does not answer.")
	fullDesc     = describe("router_store_full", "1 if the store has no room for another parked message.")

	keyWaitDesc         = describe("router_key_wait_seconds", "Age of an ordered route's oldest message in flight, or 0 under a second.", "route")
	keyBehindDesc       = describe("router_key_waiting_messages", "Messages in flight that wait behind that message.", "route")
	heldAddressesDesc   = describe("router_held_addresses", "Addresses that are on hold because they are full or missing.", "route")
	addressWaitDesc     = describe("router_address_wait_seconds", "Age of the oldest hold of an address, or 0.", "route")
	addressMessagesDesc = describe("router_address_waiting_messages", "Messages that this replica holds or has deferred for their addresses.", "route")

	incidentsDesc        = describe("router_incidents_total", "Incidents that this replica saw. The store's have no route.", "route", "kind")
	incidentMessagesDesc = describe("router_incident_messages_total", "Messages that incidents are known to concern.", "route", "kind")
	lastIncidentDesc     = describe("router_last_incident_timestamp_seconds", "When this replica last saw an incident, or 0.", "route", "kind")
)

// stateCollector reads the supervisor's state at each scrape.
type stateCollector struct{ supervisor *supervisor.Supervisor }

// Describe describes nothing, which tells the registry to check the metrics when they are collected.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	report, plan, counts := c.supervisor.Report(), c.supervisor.Deployment().Plan, c.supervisor.Counts()
	for _, conf := range plan.Brokers {
		if conf.Kind == config.Rabbit {
			out.flag(policiesDesc, deployment.PoliciesUnseen(conf), conf.Name)
		}
	}
	out.flag(reloadDesc, report.ReloadError == "")
	if plan.HasStore() {
		out.flag(storeUpDesc, counts.StoreErr == nil)
		out.flag(fullDesc, counts.StoreFull != "")
	}
	for _, group := range counts.Parked {
		out.gauge(parkedDesc, float64(group.Count), group.Route, string(group.Reason))
	}
	out.routes(&report, counts)
	out.incidents(plan, report.Incidents)
}

// scrape receives the metrics of one scrape.
type scrape chan<- prometheus.Metric

func (out scrape) send(desc *prometheus.Desc, valueType prometheus.ValueType, value float64, labels ...string) {
	if metric, err := prometheus.NewConstMetric(desc, valueType, value, labels...); err == nil {
		out <- metric
	}
}

func (out scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out.send(desc, prometheus.GaugeValue, value, labels...)
}

func (out scrape) flag(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	out.gauge(desc, value, labels...)
}

func (out scrape) routes(report *cluster.Report, counts *deployment.Counts) {
	risks := map[cluster.Part]float64{}
	for _, risk := range report.Risks {
		for _, part := range risk.Parts {
			risks[part]++
		}
	}
	for _, route := range report.Routes {
		for _, state := range cluster.States() {
			out.flag(stateDesc, route.State == state, route.Route, string(state))
		}
		out.flag(refusedDesc, route.Refused, route.Route)
		out.gauge(inFlightDesc, float64(route.InFlight), route.Route)
		out.waits(&route)
		if backlog, ok := counts.Backlog[route.Route]; ok {
			out.gauge(backlogDesc, float64(backlog), route.Route)
		}
		if retrying, ok := counts.Retrying[route.Route]; ok {
			out.gauge(retryingDesc, float64(retrying), route.Route)
		}
		keys := []string{deployment.SourcePart}
		for _, output := range route.Outputs {
			keys = append(keys, deployment.OutputPart(output.Output))
		}
		for _, key := range keys {
			out.gauge(risksDesc, risks[cluster.Part{Route: route.Route, Key: key}], route.Route, key)
		}
	}
}

// waits has every series at zero while nothing waits.
func (out scrape) waits(route *cluster.RouteReport) {
	var keyWait, addressWait time.Duration
	var behind int
	var held delivery.AddressWait
	if route.LongestWait != nil {
		keyWait, behind = time.Since(route.LongestWait.Since), route.LongestWait.Behind
	}
	if route.HeldAddresses != nil {
		held = *route.HeldAddresses
	}
	if held.Oldest != nil {
		addressWait = time.Since(held.Oldest.Since)
	}
	out.gauge(keyWaitDesc, keyWait.Seconds(), route.Route)
	out.gauge(keyBehindDesc, float64(behind), route.Route)
	out.gauge(heldAddressesDesc, float64(held.Addresses), route.Route)
	out.gauge(addressWaitDesc, addressWait.Seconds(), route.Route)
	out.gauge(addressMessagesDesc, float64(held.Messages), route.Route)
}

// incidents has every series at zero until its first incident, so that the increase shows.
// An incident before the first scrape makes no increase, so there is also the time of the last one.
func (out scrape) incidents(plan *config.Plan, summaries []cluster.IncidentSummary) {
	type labels struct {
		route string
		kind  broker.IncidentKind
	}
	series := map[labels]cluster.IncidentSummary{{kind: broker.ResourceDeleted}: {}}
	for _, route := range plan.Routes {
		for _, kind := range []broker.IncidentKind{broker.SourceDiscarded, broker.SourceSkipped, broker.ResourceDeleted} {
			series[labels{route.Rules.Name, kind}] = cluster.IncidentSummary{}
		}
	}
	for _, s := range summaries {
		series[labels{s.Route, s.Kind}] = s
	}
	for l, s := range series {
		out.send(incidentsDesc, prometheus.CounterValue, float64(s.Count), l.route, string(l.kind))
		out.send(incidentMessagesDesc, prometheus.CounterValue, float64(s.Messages), l.route, string(l.kind))
		out.gauge(lastIncidentDesc, float64(max(s.Last.Unix(), 0)), l.route, string(l.kind))
	}
}
