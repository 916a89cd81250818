// Package deployment joins a plan to its brokers, its store and its guests, and assembles routes
// from them. It knows the adapters only as ports: the caller supplies them through [Connect].
//
// It may import message, config, broker, store, pipeline, route, request, sandbox, attempts, parking and cluster.
package deployment

import (
	"context"
	"log/slog"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/route"
	"wasmrouter/engine/sandbox"
	"wasmrouter/engine/store"
)

// MaxParallelCalls bounds how many routes call their brokers at once to prepare, inspect or count.
const MaxParallelCalls = 16

// Brokers has the adapter for each broker of a plan.
type Brokers map[*config.Broker]broker.Broker

// Matching returns the adapter that connects in the same way as conf does, or nil.
func (b Brokers) Matching(conf *config.Broker) broker.Broker {
	for other, adapter := range b {
		if other.Fingerprint() == conf.Fingerprint() {
			return adapter
		}
	}
	return nil
}

// Connect makes the adapters for a plan. They must not connect before they are used.
//
// In a reload, previous has the adapters of the running plan. A new adapter must share the
// connections of the one that previous.Matching returns, because only one of the two is closed.
type Connect func(plan *config.Plan, previous Brokers, report broker.IncidentReporter, log *slog.Logger) (Brokers, store.Store)

// Options are the same for every plan of one process.
type Options struct {
	Connect Connect
	Log     *slog.Logger
	// Identity names this process to operators: in status, in a pause and in the journal.
	Identity string
	// Tracing is nil unless the process exports traces.
	Tracing route.Tracing
}

// Deployment is one version of the routes file, with the adapters and guests that it names.
type Deployment struct {
	Options
	Plan *config.Plan
	// Store, Parked and Cluster are zero unless Plan.HasStore.
	Store   store.Store
	Parked  *parking.Store
	Cluster cluster.Cluster

	onIncident broker.IncidentReporter
	brokers    Brokers
	guests     map[*config.Guest]*sandbox.Guest
	// previousGuests are the guests that were running before a reload, by their settings.
	previousGuests map[config.Fingerprint]*sandbox.Guest
	// keptGuests are those of routes that run on from an earlier plan.
	keptGuests []*sandbox.Guest
}

// New returns a deployment whose guests are not loaded yet. It logs every
// incident that an adapter reports, and passes it to onIncident unless that is nil.
func New(plan *config.Plan, options Options, onIncident broker.IncidentReporter) *Deployment {
	empty := &Deployment{Options: options, onIncident: func(incident broker.Incident) {
		if onIncident != nil {
			onIncident(incident)
		}
		logIncident(options.Log, incident)
	}}
	return empty.Next(plan)
}

// Next returns the deployment for a reloaded plan. It shares with d every connection and guest that has not changed.
func (d *Deployment) Next(plan *config.Plan) *Deployment {
	next := &Deployment{
		Options: d.Options, Plan: plan, onIncident: d.onIncident,
		guests: map[*config.Guest]*sandbox.Guest{}, previousGuests: map[config.Fingerprint]*sandbox.Guest{},
	}
	for conf, guest := range d.guests {
		next.previousGuests[conf.Fingerprint()] = guest
	}
	next.brokers, next.Store = d.Connect(plan, d.brokers, d.onIncident, d.Log)
	if !plan.HasStore() {
		return next
	}
	next.Parked = &parking.Store{Log: next.Store, Now: time.Now}
	next.Cluster = cluster.Cluster{ControlBucket: next.Store.Bucket(store.ControlBucket), StatusBucket: next.Store.Bucket(store.StatusBucket)}
	return next
}

// Keep takes over the connections and guests of a route that runs on from previous, so that they are closed with d.
func (d *Deployment) Keep(running *Assembly, previous *Deployment) {
	for _, conf := range brokersOf(running.Config) {
		if d.brokers.Matching(conf) == nil {
			d.brokers[conf] = previous.brokers.Matching(conf)
		}
	}
	d.keptGuests = append(d.keptGuests, running.guests...)
}

// Close closes every connection and guest.
func (d *Deployment) Close() { d.CloseExcept(&Deployment{}) }

// CloseExcept closes the connections and guests that d does not share with other.
func (d *Deployment) CloseExcept(other *Deployment) {
	for conf, adapter := range d.brokers {
		if other.brokers.Matching(conf) == nil {
			adapter.Close()
		}
	}
	d.closeGuestsExcept(other)
}

func logIncident(log *slog.Logger, incident broker.Incident) {
	var attrs []slog.Attr
	addText := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, value))
		}
	}
	addText("route", incident.Route)
	addText("kind", string(incident.Kind))
	if incident.Messages > 0 {
		attrs = append(attrs, slog.Uint64("messages", incident.Messages))
	}
	addText("detail", incident.Detail)
	addText("fix", incident.Fix)
	log.LogAttrs(context.Background(), slog.LevelError, "incident", attrs...)
}
