package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/store"
)

const (
	// ReportLife is how long a replica counts as live after its latest report.
	ReportLife   = store.StatusLife
	reportPrefix = store.ReportPrefix
)

// These are bytes of JSON. They keep the report of 500 routes within NATS's default max_payload of 1 MiB.
const (
	roomForIncidentDetails = 256 << 10
	roomForRisks           = 128 << 10
	roomForWaits           = 32 << 10
)

// The states of a route that the supervisor adds to those of the state machine.
const (
	Paused delivery.State = "paused"
	// Waiting is a route that cannot start yet.
	Waiting delivery.State = "waiting"
	// Standby is an ordered route that another replica runs.
	Standby delivery.State = "standby"
)

// States lists every state, from the one that least needs attention to the one that most does.
func States() []delivery.State {
	return []delivery.State{Standby, Paused, delivery.Flowing, delivery.Limited, delivery.Starting, delivery.Draining, Waiting, delivery.Holding, delivery.Halted}
}

// Report is the status of one replica.
type Report struct {
	Version int `json:"version"`
	// ID is random, and Replica is for people.
	ID      string `json:"id"`
	Replica string `json:"replica"`
	// Number rises with each report of a running replica, so that others can tell without its clock that it is live.
	Number uint64 `json:"number,omitempty"`
	// Stopped marks the last report of a replica that shut down cleanly.
	Stopped bool `json:"stopped,omitempty"`
	// ControlsRevision is the revision of the Controls that the replica has read.
	ControlsRevision uint64 `json:"obeys"`
	// ReloadAnswered is the number of the last ReloadRequest that the replica has answered. It is nil for a version that knows none.
	ReloadAnswered *uint64 `json:"reload_answered,omitempty"`
	// ReloadError is why the last reload was refused, wholly or in part, if it was.
	ReloadError string        `json:"reload_error,omitempty"`
	Routes      []RouteReport `json:"routes"`
	// Incidents are those since the replica started, and Risks those of its latest inspections.
	Incidents []IncidentSummary `json:"incidents,omitempty"`
	Risks     []RiskReport      `json:"risks,omitempty"`
	// TailDenied means that the store's broker does not let the replica serve `tail`.
	TailDenied bool `json:"tail_denied,omitempty"`
	// OmittedRisks counts the risks for which a stored report had no room.
	OmittedRisks int `json:"omitted_risks,omitempty"`
}

// RouteReport is one route on one replica.
type RouteReport struct {
	Route string         `json:"route"`
	State delivery.State `json:"state"`
	Hold  *delivery.Hold `json:"hold,omitempty"`
	// Refused marks a waiting route that does not fit what its brokers show. The hold has the fix.
	Refused bool `json:"refused,omitempty"`
	// Resumes is the count of resumes that the route has acted on.
	Resumes uint64 `json:"resumes,omitempty"`
	// Rate is the recent number of messages finished in a second. Retries and ignored echoes do not count.
	Rate     float64        `json:"rate"`
	InFlight int            `json:"in_flight"`
	Outputs  []OutputReport `json:"outputs"`
	Guests   []GuestReport  `json:"guests,omitempty"`
	// ConfirmLatency is the mean time for a confirm, over the same period as Rate. It is 0 if there was none.
	ConfirmLatency time.Duration `json:"confirm_ns,omitempty"`
	// RateShares is what the replica divides the route's rates by. It is 0 if the replica claims no share of them.
	RateShares int `json:"rate_shares,omitempty"`
	// LongestWait is nil unless the route is ordered and has had a message for a second.
	LongestWait *delivery.KeyWait `json:"longest_wait,omitempty"`
	// HeldAddresses is nil unless an address is on hold, or messages still wait for one that was.
	HeldAddresses *delivery.AddressWait `json:"held_addresses,omitempty"`
	// Requests is nil unless the route carries requests.
	Requests *RequestReport `json:"requests,omitempty"`
}

// GuestReport names a module that a route runs.
type GuestReport struct {
	Guest  string `json:"guest"`
	SHA256 string `json:"sha256"`
}

// OutputReport has the durability that was observed at an output's destination. Level is empty until the output has been inspected.
type OutputReport struct {
	Output     string       `json:"output"`
	Level      config.Level `json:"level,omitempty"`
	Unverified bool         `json:"unverified,omitempty"`
}

// Ready reports whether a route is doing what it was asked to.
func (r *RouteReport) Ready() bool {
	return r.State == delivery.Flowing || r.State == delivery.Limited || r.State == Paused || r.State == Standby
}

// Route returns nil if the replica has no such route.
func (r *Report) Route(name string) *RouteReport {
	if i := slices.IndexFunc(r.Routes, func(route RouteReport) bool { return route.Route == name }); i >= 0 {
		return &r.Routes[i]
	}
	return nil
}

// PutReport stores a replica's report, less the details for which there is no room.
func (c Cluster) PutReport(ctx context.Context, r Report) error {
	r.Version = store.FormatVersion
	r.Incidents = fitIncidents(r.Incidents, roomForIncidentDetails)
	r.Risks, r.OmittedRisks = fitRisks(r.Risks, roomForRisks)
	r.Routes = fitWaits(r.Routes, roomForWaits)
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return c.StatusBucket.Put(ctx, reportPrefix+r.ID, data)
}

// fitWaits returns a copy of routes. Those for which there is no room lack their longest wait, and have only the counts of their held addresses.
func fitWaits(routes []RouteReport, room int) []RouteReport {
	routes = slices.Clone(routes)
	for i := range routes {
		r := &routes[i]
		if held := r.HeldAddresses; held != nil && !takeRoom(&room, *held) {
			r.HeldAddresses = &delivery.AddressWait{Messages: held.Messages, Addresses: held.Addresses}
		}
		if r.LongestWait != nil && !takeRoom(&room, *r.LongestWait) {
			r.LongestWait = nil
		}
	}
	return routes
}

// takeRoom subtracts the size of an item of a JSON array from room, if it fits.
func takeRoom[T IncidentDetail | RiskReport | delivery.AddressWait | delivery.KeyWait](room *int, item T) bool {
	data, err := json.Marshal(item)
	size := len(data) + len(",")
	if err != nil || size > *room {
		return false
	}
	*room -= size
	return true
}

// Reports returns the latest report of each replica whose report has not expired.
func (c Cluster) Reports(ctx context.Context) ([]Report, error) {
	keys, err := c.StatusBucket.Keys(ctx, reportPrefix)
	if err != nil {
		return nil, err
	}
	var reports []Report
	for _, key := range keys {
		report, _, err := read[*Report](ctx, c.StatusBucket, key, "a replica's report")
		if err != nil {
			return nil, err
		}
		if report != nil { // it is nil if it has expired since Keys
			reports = append(reports, *report)
		}
	}
	slices.SortFunc(reports, func(a, b Report) int { return strings.Compare(a.Replica, b.Replica) })
	return reports, nil
}
