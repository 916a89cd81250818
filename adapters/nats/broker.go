// Package nats is the adapter for NATS JetStream. It joins the packages beneath it into a
// broker.Broker, and is the only one of them that cmd/router names:
//
//   - natsconn is the connection, which all the others share.
//   - source reads a stream, and deadletters reads what another application's consumer gave up on.
//   - output publishes to streams.
//   - requests hears callers and asks servers on core NATS.
//   - natswire converts headers.
//   - natsstore keeps the router's own state.
//   - embedded runs a NATS server inside the router.
//
// Of engine/ they may import message, config, broker and store.
package nats

import (
	"context"
	"log/slog"

	"wasmrouter/adapters/nats/deadletters"
	"wasmrouter/adapters/nats/embedded"
	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natsstore"
	"wasmrouter/adapters/nats/output"
	"wasmrouter/adapters/nats/requests"
	"wasmrouter/adapters/nats/source"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Store is the router's own state on a Broker. It implements store.Store.
type Store = natsstore.Store

// Broker is one NATS server or cluster. Everything on it shares one connection.
type Broker struct {
	client *natsconn.Client
	// storeStreams outlasts a reload, as the connection does.
	storeStreams *natsstore.SeenStreams
	// replyRules outlast a reload too, because the requests that it does not change keep running.
	replyRules *requests.ReplyRules
	log        *slog.Logger
	// plan and store are set by UsePlan.
	plan  *config.Plan
	store *Store
}

// NewBroker returns a Broker that connects when it is first used.
func NewBroker(conf *config.Broker, report broker.IncidentReporter, log *slog.Logger) *Broker {
	return &Broker{
		client: natsconn.New(conf, report, broker.NewChangeLog(log, conf.Name)), storeStreams: natsstore.NewSeenStreams(),
		replyRules: &requests.ReplyRules{}, log: log,
	}
}

// With returns the broker under a reloaded conf that connects in the same way. The two share their connection.
func (b *Broker) With(conf *config.Broker) *Broker {
	next := *b
	next.client = b.client.With(conf)
	return &next
}

// UsePlan gives the broker what its sources need: the other routes, and the store, which may be on another broker.
func (b *Broker) UsePlan(plan *config.Plan, store *Store) {
	b.plan, b.store = plan, store
	b.replyRules.Add(plan)
}

// Store returns the store that conf places on this broker.
func (b *Broker) Store(conf config.Store) *Store {
	return natsstore.New(b.client, conf, b.storeStreams)
}

// Source implements broker.Broker. UsePlan must have been called.
func (b *Broker) Source(route *config.Route) broker.Source {
	if route.From.DeadLettersOf != "" {
		return deadletters.New(b.client, route, b.plan, b.store)
	}
	return source.New(b.client, route, b.plan, b.store)
}

// Backlog implements broker.BacklogBroker.
func (b *Broker) Backlog(route *config.Route) broker.Backlog {
	return source.NewBacklog(b.client, route)
}

// Output implements broker.Broker.
func (b *Broker) Output(route *config.Route, to config.Output) broker.Output {
	return output.New(b.client, route, to)
}

// RequestSource implements broker.RequestBroker. UsePlan must have been called.
func (b *Broker) RequestSource(route *config.Route) broker.RequestSource {
	return requests.NewSource(b.client, route, b.replyRules, b.log)
}

// RequestOutput implements broker.RequestBroker.
func (b *Broker) RequestOutput(route *config.Route, to config.Output) broker.RequestOutput {
	return requests.NewOutput(b.client, route, to, b.log)
}

// Close closes the connection.
func (b *Broker) Close() { b.client.Close() }

// StartEmbedded starts the server that conf declares, and waits until it takes clients.
// It takes the server over from a command that is serving it, and fails at once if another router has it.
func StartEmbedded(conf *config.Broker, log *slog.Logger) (stop func(), err error) {
	return embedded.Start(conf, log)
}

// EmbeddedUse says what a command does with an embedded broker.
type EmbeddedUse = embedded.Use

// The uses of an embedded broker.
const (
	// UseData is for every command but `check --live`.
	UseData = embedded.UseData
	// UseForCheck leaves nothing behind if the broker has never been started.
	UseForCheck = embedded.UseForCheck
)

// OpenEmbedded makes an embedded broker reachable for a command other than `run`, until stop is called. The command
// serves the broker itself whenever no other process does, and hands it over when a router starts.
//
// Call it before NewBroker, because UseForCheck may point conf at a temporary server. Call stop after Close.
func OpenEmbedded(ctx context.Context, conf *config.Broker, use EmbeddedUse, log *slog.Logger) (stop func(), err error) {
	return embedded.Open(ctx, conf, use, log)
}
