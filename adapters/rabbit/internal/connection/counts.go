package connection

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

const (
	// slowCount is a little less than the 250 ms that RabbitMQ gives a quorum queue to count itself.
	slowCount = 200 * time.Millisecond
	// sureCountTries lets a queue be slow for about five seconds.
	sureCountTries = 20
)

// QueueCounts returns a queue's numbers of ready messages and of consumers, by a passive declare.
// RabbitMQ reports a quorum queue that is slow to answer as empty and unused.
func (cl *Client) QueueCounts(ctx context.Context, name string) (amqp.Queue, error) {
	return cl.countWith(ctx, name, countOnce)
}

// SureQueueCounts is QueueCounts for a caller that acts on an empty or unused queue. It fails if the queue stays too slow to tell.
func (cl *Client) SureQueueCounts(ctx context.Context, name string) (amqp.Queue, error) {
	return cl.countWith(ctx, name, countUntilSure)
}

func (cl *Client) countWith(ctx context.Context, name string, count func(*amqp.Channel, string) (amqp.Queue, error)) (amqp.Queue, error) {
	var queue amqp.Queue
	if err := cl.WithChannel(ctx, func(ch *amqp.Channel) (err error) {
		queue, err = count(ch, name)
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return queue, nil
}

func countOnce(ch *amqp.Channel, name string) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(name, false, false, false, false, nil)
}

// countUntilSure tells a slow queue from a slow link by timing calls that the channel answers by itself.
func countUntilSure(ch *amqp.Channel, name string) (amqp.Queue, error) {
	var roundTrip time.Duration
	for range sureCountTries {
		askedAt := time.Now()
		queue, err := countOnce(ch, name)
		took := time.Since(askedAt)
		if err != nil || queue.Messages+queue.Consumers > 0 || took-roundTrip < slowCount {
			return queue, err
		}
		for range 2 {
			askedAt = time.Now()
			if err := ch.Qos(0, 0, false); err != nil {
				return queue, err
			}
			roundTrip = broker.Quickest(roundTrip, time.Since(askedAt))
		}
	}
	return amqp.Queue{}, &broker.OutageError{Cause: broker.TimedOut, Err: fmt.Errorf("queue %q is too slow to say how many messages it has", name)}
}
