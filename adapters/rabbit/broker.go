// Package rabbit is the adapter for RabbitMQ. It only joins the packages under internal/: connection,
// management, source and output. amqpwire converts messages, and does no I/O.
//
// It may import message, config, broker and store.
package rabbit

import (
	"context"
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
	read    source.ReadQueues
}

// NewBroker returns a Broker that connects when it is first used.
func NewBroker(conf *config.Broker, report broker.IncidentReporter, log *slog.Logger) *Broker {
	api := management.New(conf)
	return &Broker{client: connection.NewClient(conf, broker.NewChangeLog(log, conf.Name)), api: api, sources: source.NewFactory(api, report)}
}

// With returns the broker under a reloaded conf that connects in the same way. The two share their connections.
func (b *Broker) With(conf *config.Broker) *Broker {
	return &Broker{client: b.client.With(conf), api: b.api, sources: b.sources, read: b.read}
}

// Replaces makes a new broker go on maintaining the queues of the one that had its name before a reload.
func (b *Broker) Replaces(old *Broker) { b.sources.TakeOverQueues(old.sources) }

// UsePlan tells the broker which queues the file reads, so that no answer is sent to one.
func (b *Broker) UsePlan(plan *config.Plan) { b.read = b.read.Next(plan, b.client.Conf) }

// Source implements broker.Broker.
func (b *Broker) Source(route *config.Route) broker.Source { return b.sources.New(b.client, route) }

// Backlog implements broker.BacklogBroker.
func (b *Broker) Backlog(route *config.Route) broker.Backlog {
	return b.sources.NewBacklog(b.client, route)
}

// Output implements broker.Broker.
func (b *Broker) Output(route *config.Route, to config.Output) broker.Output {
	return output.New(b.client, b.api, route, to)
}

// LengthOf implements broker.QueueBroker.
func (b *Broker) LengthOf(ctx context.Context, queue string) broker.MeasureQueue {
	return source.LengthOf(ctx, b.client, queue)
}

// RequestSource implements broker.RequestBroker. UsePlan must have been called.
func (b *Broker) RequestSource(route *config.Route) broker.RequestSource {
	return b.sources.NewRequestSource(b.client, route, b.read)
}

// RequestOutput implements broker.RequestBroker.
func (b *Broker) RequestOutput(route *config.Route, to config.Output) broker.RequestOutput {
	return output.New(b.client, b.api, route, to).ForRequests()
}

// Close implements broker.Broker.
func (b *Broker) Close() { b.client.Close() }
