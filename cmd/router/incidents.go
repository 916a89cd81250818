package main

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
)

// incidents logs what the adapters report, and keeps a summary of it for status and metrics.
type incidents struct {
	log *slog.Logger
	// storeAnswers is set before any route starts, and is nil outside `router run`.
	storeAnswers func() bool

	mu   sync.Mutex
	seen map[incidentKey]cluster.IncidentSummary
}

type incidentKey struct {
	route string
	kind  broker.IncidentKind
}

func newIncidents(log *slog.Logger) *incidents {
	return &incidents{log: log, seen: map[incidentKey]cluster.IncidentSummary{}}
}

// report is an broker.IncidentReporter.
func (i *incidents) report(incident broker.Incident) {
	i.keep(incident)
	var attrs []slog.Attr
	if incident.Route != "" {
		attrs = append(attrs, slog.String("route", incident.Route))
	}
	attrs = append(attrs, slog.String("kind", string(incident.Kind)))
	if incident.Messages > 0 {
		attrs = append(attrs, slog.Uint64("messages", incident.Messages))
	}
	if incident.Detail != "" {
		attrs = append(attrs, slog.String("detail", incident.Detail))
	}
	if incident.Fix != "" {
		attrs = append(attrs, slog.String("fix", incident.Fix))
	}
	i.log.LogAttrs(context.Background(), slog.LevelError, "incident", attrs...)
}

// isExclusive reports whether no other replica reports the incident. While the store answers, replicas
// agree through it on which of them reports the messages that a source discarded or skipped.
func (i *incidents) isExclusive(incident broker.Incident) bool {
	return (incident.Kind == broker.SourceDiscarded || incident.Kind == broker.SourceSkipped) && i.storeAnswers != nil && i.storeAnswers()
}

func (s *supervisor) storeAnswers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.storeErr == nil
}

func (i *incidents) keep(incident broker.Incident) {
	exclusive := i.isExclusive(incident) // before i.mu, which the supervisor takes after its own lock
	i.mu.Lock()
	defer i.mu.Unlock()
	key := incidentKey{incident.Route, incident.Kind}
	summary := i.seen[key]
	summary.Route, summary.Kind = incident.Route, incident.Kind
	summary.Record(incident, time.Now().UTC().Truncate(time.Second))
	if exclusive {
		summary.Exclusive.Add(incident)
	}
	i.seen[key] = summary
}

func (i *incidents) summaries() []cluster.IncidentSummary {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.SortedFunc(maps.Values(i.seen), cluster.CompareIncidents)
}

// forget is for a route that a reload has removed.
func (i *incidents) forget(route string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.seen, func(key incidentKey, _ cluster.IncidentSummary) bool { return key.route == route })
}
