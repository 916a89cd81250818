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
		counts, err := client.SureQueueCounts(ctx, queue)
		if err != nil && broker.Unavailable(err).Cause == broker.TimedOut {
			return broker.QueueLength{}, nil // an error would end the move's checks, and a zero only skips one
		}
		return broker.QueueLength{Ready: counts.Messages, Consumers: counts.Consumers}, err
	}
}
