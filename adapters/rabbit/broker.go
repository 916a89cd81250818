// Package rabbit is the adapter for RabbitMQ. It only joins the packages under internal/: connection,
// management, source and output. amqpwire converts messages, and does no I/O.
//
// It may import message, config, broker and store.
package rabbit

import (
	"log/slog"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/adapters/rabbit/internal/output"
	"wasmrouter/adapters/rabbit/internal/source"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Broker is one RabbitMQ node or cluster.
type Broker struct {
	client  *connection.Client
	api     *management.API
	sources source.Factory
}

// NewBroker returns a Broker that connects when it is first used.
func NewBroker(conf *config.Broker, report broker.IncidentReporter, log *slog.Logger) *Broker {
	api := management.New(conf)
	return &Broker{client: connection.NewClient(conf, broker.NewChangeLog(log, conf.Name)), api: api, sources: source.NewFactory(api, report)}
}

// With returns the broker under a reloaded conf that connects in the same way. The two share their connections.
func (b *Broker) With(conf *config.Broker) *Broker {
	return &Broker{client: b.client.With(conf), api: b.api, sources: b.sources}
}

// Replaces makes a new broker go on maintaining the queues of the one that had its name before a reload.
func (b *Broker) Replaces(old *Broker) { b.sources.TakeOverQueues(old.sources) }

// Source implements broker.Broker.
func (b *Broker) Source(route *config.Route) broker.Source { return b.sources.New(b.client, route) }

// Output implements broker.Broker.
func (b *Broker) Output(route *config.Route, to config.Output) broker.Output {
	return output.New(b.client, b.api, route, to)
}

// Close implements broker.Broker.
func (b *Broker) Close() { b.client.Close() }
