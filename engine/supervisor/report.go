package supervisor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/message"
	"wasmrouter/internal/wait"
)

// These keep a report within a NATS message when many routes hold, or a file has many errors.
const (
	roomForHoldDetails  = 150_000
	minHoldDetailBytes  = 300
	maxReloadErrorBytes = 4000
)

// countLife is how long counts are reused, so that frequent scrapes do not load the brokers.
const countLife = 2 * time.Second

// Report says what this replica is doing. A route that a reload replaces is the old one until that has drained.
func (s *Supervisor) Report() cluster.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := cluster.Report{
		ID: s.self.ID, Replica: s.self.Replica, Routes: []cluster.RouteReport{}, ReloadAnswered: new(s.reloadAnswered),
		Incidents: slices.SortedFunc(maps.Values(s.incidents), cluster.CompareIncidents), TailDenied: s.tail.Denied(),
	}
	if s.controls != nil {
		report.ControlsRevision = s.controls.Revision
	}
	reloadErr := cmp.Or(s.reloadErr, s.declined.err())
	if reloadErr != nil {
		report.ReloadError = message.Clip(reloadErr.Error(), maxReloadErrorBytes)
	}
	detailBytes := max(minHoldDetailBytes, roomForHoldDetails/max(1, len(s.runners)))
	seen := map[string]bool{}
	for _, r := range slices.Concat(s.draining, s.runners) {
		if !seen[r.name] && !wait.IsClosed(r.done) {
			seen[r.name] = true
			report.Routes = append(report.Routes, r.monitor.report(time.Now(), detailBytes))
		}
	}
	for _, r := range s.runners {
		report.Risks = append(report.Risks, r.monitor.currentRisks()...)
	}
	return report
}

// Controls returns the controls as this replica last read them. The caller must not change them.
func (s *Supervisor) Controls() cluster.Controls {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.controls == nil {
		return cluster.Controls{}
	}
	return *s.controls
}

type countCache struct {
	mu     sync.Mutex
	latest *deployment.Counts
	readAt time.Time
}

// Counts returns the brokers' figures, which may be a few seconds old. The caller must not change them.
func (s *Supervisor) Counts() *deployment.Counts {
	s.counts.mu.Lock()
	defer s.counts.mu.Unlock()
	if s.counts.latest == nil || time.Since(s.counts.readAt) > countLife {
		s.counts.latest = s.Deployment().Count(context.Background()) // callers share it, so none may cancel it
		s.counts.readAt = time.Now()
	}
	return s.counts.latest
}

type incidentKey struct {
	route string
	kind  broker.IncidentKind
}

// recordIncident adds an incident to the summaries that Report returns.
func (s *Supervisor) recordIncident(incident broker.Incident) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := incidentKey{incident.Route, incident.Kind}
	summary := s.incidents[key]
	summary.Route, summary.Kind = incident.Route, incident.Kind
	summary.Record(incident, time.Now().UTC().Truncate(time.Second))
	// While the store answers, replicas agree through it on which one reports the messages that a source discarded or skipped.
	if s.storeErr == nil && (incident.Kind == broker.SourceDiscarded || incident.Kind == broker.SourceSkipped) {
		summary.Exclusive.Add(incident)
	}
	s.incidents[key] = summary
}
