package source

import (
	"context"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
)

// LengthOf returns what measures a queue. It is nil if the queue may be a stream, whose length RabbitMQ reports late.
func LengthOf(ctx context.Context, client *connection.Client, queue string) broker.MeasureQueue {
	if kind, err := probeKind(ctx, client, queue); err != nil || kind == streamQueue {
		return nil
	}
	return func(ctx context.Context) (broker.QueueLength, error) {
		counts, err := client.QueueCounts(ctx, queue)
		return broker.QueueLength{Ready: counts.Messages, Consumers: counts.Consumers}, err
	}
}
