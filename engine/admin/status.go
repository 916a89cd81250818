package admin

import (
	"context"
	"slices"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/deployment"
)

// notRunning is the state of a route of the file that no live replica has.
const notRunning delivery.State = "stopped"

// Status is the state of a deployment across its replicas.
type Status struct {
	// Routes has the file's routes, and after them any others that a replica runs.
	Routes   []*RouteStatus
	Replicas []cluster.Report
	// Incidents and Risks have each one once, however many routes and replicas report it.
	Incidents []cluster.IncidentSummary
	Risks     []cluster.RiskReport
	// StoreFull names the limit that the store has reached, or is empty.
	StoreFull string
}

// RouteStatus is one route across replicas.
type RouteStatus struct {
	Route string `json:"route"`
	// State and Hold are from the replica that most needs attention.
	State delivery.State `json:"state"`
	Hold  *delivery.Hold `json:"hold,omitempty"`
	// Refused marks a waiting route that does not fit what its brokers show. The hold has the fix.
	Refused  bool    `json:"refused,omitempty"`
	PausedBy string  `json:"paused_by,omitempty"`
	Replicas int     `json:"replicas"`
	Rate     float64 `json:"rate"`
	InFlight int     `json:"in_flight"`
	// ConfirmLatency is the mean time for a confirm in the last second or so, on the slowest replica. It is 0 if there was none.
	ConfirmLatency time.Duration `json:"confirm_latency_ns,omitempty"`
	// RateShares is how many replicas share the route's rates.
	RateShares int `json:"rate_shares,omitempty"`
	// LongestWait is the oldest message in flight of an ordered route, once it is a second old.
	LongestWait   *delivery.KeyWait `json:"longest_wait,omitempty"`
	HeldAddresses *HeldAddresses    `json:"held_addresses,omitempty"`
	// Requests is set for a route that carries requests. Such a route has no Backlog or Retrying.
	Requests *cluster.RequestReport `json:"requests,omitempty"`
	// Backlog, Retrying and Parked are nil if the broker did not answer.
	Backlog  *uint64                `json:"backlog"`
	Retrying *uint64                `json:"retrying"`
	Parked   *uint64                `json:"parked"`
	Outputs  []cluster.OutputReport `json:"outputs"`
	// ToVerify says, for each broker with an unverified output, how to let the router see that output's level.
	ToVerify []string `json:"to_verify,omitempty"`
	// Guests has each module that a replica runs for the route. A guest is there twice if replicas differ.
	Guests []cluster.GuestReport `json:"guests,omitempty"`
	// ReloadError is from a replica that runs this route and refused its last reload.
	ReloadError string                    `json:"reload_error,omitempty"`
	Incidents   []cluster.IncidentSummary `json:"incidents,omitempty"`
	// StoreIncidents are the same for every route.
	StoreIncidents []cluster.IncidentSummary `json:"store_incidents,omitempty"`
	Risks          []RouteRisk               `json:"risks,omitempty"`
	// OmittedRisks counts the risks, of any route, for which the report of a replica that runs this route had no room.
	OmittedRisks int `json:"omitted_risks,omitempty"`
	// PoliciesUnseen names the route's RabbitMQ brokers that have no management_url.
	PoliciesUnseen []string `json:"policies_unseen,omitempty"`
}

// RouteRisk is a risk to a route's source or to one of its outputs.
type RouteRisk struct {
	Part string `json:"part"`
	broker.Risk
}

// Status reads the reports of the live replicas, and the brokers' counts.
func (a *Admin) Status(ctx context.Context) (*Status, error) {
	reports, err := readReports(ctx, a.Deployment)
	if err != nil {
		return nil, err
	}
	return NewStatus(a.Deployment.Plan, reports.live, reports.controls, a.Deployment.Count(ctx)), nil
}

type replicaReports struct {
	live     []cluster.Report
	controls cluster.Controls
}

func readReports(ctx context.Context, d *deployment.Deployment) (r replicaReports, err error) {
	r.controls, err = d.Cluster.Controls(ctx)
	if err == nil {
		r.live, err = d.Cluster.Reports(ctx)
	}
	r.live = slices.DeleteFunc(r.live, func(report cluster.Report) bool { return report.Stopped })
	return r, err
}

// NewStatus merges the reports of replicas. It does no I/O.
func NewStatus(plan *config.Plan, reports []cluster.Report, controls cluster.Controls, counts *deployment.Counts) *Status {
	s := &Status{Replicas: reports, Incidents: cluster.MergeIncidents(reports), StoreFull: counts.StoreFull}
	byName := map[string]*RouteStatus{}
	route := func(name string) *RouteStatus {
		if byName[name] == nil {
			byName[name] = newRouteStatus(name, controls.Routes[name], counts)
			s.Routes = append(s.Routes, byName[name])
		}
		return byName[name]
	}
	for _, conf := range plan.Routes {
		route(conf.Rules.Name).PoliciesUnseen = deployment.BrokersWithUnseenPolicies(conf)
	}
	for _, conf := range plan.Requests {
		route(conf.Rules.Name).addRequests(new(cluster.RequestReport))
	}
	for _, replica := range reports {
		for _, report := range replica.Routes {
			route(report.Route).addReplica(&replica, &report)
		}
		s.Risks = append(s.Risks, replica.Risks...)
	}
	for _, conf := range plan.Routes {
		route(conf.Rules.Name).explainUnverified(conf)
	}
	s.Risks = cluster.GroupRisks(s.Risks)
	for _, risk := range s.Risks {
		for _, part := range risk.Parts {
			r := route(part.Route)
			r.Risks = append(r.Risks, RouteRisk{Part: part.Key, Risk: risk.Risk})
		}
	}
	var storeIncidents []cluster.IncidentSummary
	for _, incident := range s.Incidents {
		if incident.Route == "" {
			storeIncidents = append(storeIncidents, incident)
		} else {
			r := route(incident.Route)
			r.Incidents = append(r.Incidents, incident)
		}
	}
	for _, r := range s.Routes {
		r.StoreIncidents = storeIncidents
	}
	return s
}

// newRouteStatus returns the status of a route that no replica runs.
func newRouteStatus(name string, control cluster.RouteControl, counts *deployment.Counts) *RouteStatus {
	r := &RouteStatus{Route: name, State: notRunning, Outputs: []cluster.OutputReport{}}
	if control.Paused {
		r.State, r.PausedBy = cluster.Paused, control.By
	}
	if backlog, ok := counts.Backlog[name]; ok {
		r.Backlog = &backlog
	}
	if retrying, ok := counts.Retrying[name]; ok {
		r.Retrying = &retrying
	}
	if counts.StoreErr == nil {
		r.Parked = new(uint64)
		for _, group := range counts.Parked {
			if group.Route == name {
				*r.Parked += group.Count
			}
		}
	}
	return r
}

func (r *RouteStatus) addReplica(replica *cluster.Report, report *cluster.RouteReport) {
	byUrgency := cluster.States()
	if r.Replicas == 0 || slices.Index(byUrgency, report.State) > slices.Index(byUrgency, r.State) {
		r.State, r.Hold, r.Refused, r.Outputs = report.State, report.Hold, report.Refused, report.Outputs
	}
	for _, guest := range report.Guests {
		if !slices.Contains(r.Guests, guest) {
			r.Guests = append(r.Guests, guest)
		}
	}
	r.Replicas++
	r.Rate += report.Rate
	r.InFlight += report.InFlight
	r.ConfirmLatency = max(r.ConfirmLatency, report.ConfirmLatency)
	r.RateShares = max(r.RateShares, report.RateShares)
	r.addWaits(report)
	if report.Requests != nil {
		r.addRequests(report.Requests)
	}
	if replica.ReloadError != "" {
		r.ReloadError = replica.ReloadError
	}
	r.OmittedRisks = max(r.OmittedRisks, replica.OmittedRisks)
}

func (r *RouteStatus) addRequests(report *cluster.RequestReport) {
	if r.Requests == nil {
		r.Requests = &cluster.RequestReport{Outcomes: map[broker.RequestOutcome]uint64{}}
	}
	r.Requests.Add(report)
}

func (r *RouteStatus) explainUnverified(conf *config.Route) {
	for i, to := range conf.To {
		name := conf.Rules.Outputs[i].Name
		unverified := slices.ContainsFunc(r.Outputs, func(out cluster.OutputReport) bool { return out.Output == name && out.Unverified })
		if fix := howToVerify(to.Broker); unverified && !slices.Contains(r.ToVerify, fix) {
			r.ToVerify = append(r.ToVerify, fix)
		}
	}
}

func howToVerify(conf *config.Broker) string {
	switch {
	case deployment.PoliciesUnseen(conf):
		return "set brokers." + conf.Name + ".management_url to RabbitMQ's management API, such as \"https://HOST:15671\", and run router reload"
	case conf.Kind == config.Rabbit:
		return "make sure that brokers." + conf.Name + ".management_url answers and that its user has the management tag; router check --live shows what fails"
	}
	return "let the user of brokers." + conf.Name + " read the output's stream; router check --live shows what fails"
}

// OutputAtRisk reports whether one of the route's risks is to that output.
func (r *RouteStatus) OutputAtRisk(name string) bool {
	return slices.ContainsFunc(r.Risks, func(risk RouteRisk) bool { return risk.Part == deployment.OutputPart(name) })
}
