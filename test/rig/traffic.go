package rig

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

// window is how many messages the test's clients have in flight.
const window = 1000

// CreateStream creates a file stream.
func (r *Rig) CreateStream(name string, subjects ...string) {
	r.tb.Helper()
	_, err := r.JetStream().CreateStream(context.Background(), jetstream.StreamConfig{Name: name, Subjects: subjects})
	r.check(err)
}

// CreateQueue creates a quorum queue.
func (r *Rig) CreateQueue(name string) {
	r.tb.Helper()
	r.DeclareQueue(name, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
}

// PublishNATS returns once a stream has stored every message.
func (r *Rig) PublishNATS(subject string, messages []Message) {
	r.tb.Helper()
	js := r.JetStream()
	for batch := range slices.Chunk(messages, window) {
		acks := make([]jetstream.PubAckFuture, len(batch))
		for i, m := range batch {
			var err error
			acks[i], err = js.PublishAsync(cmp.Or(m.Subject, subject), m.Body, jetstream.WithMsgID(m.ID))
			r.check(err)
		}
		for i, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				r.tb.Fatalf("publishing %s: %v", batch[i].ID, err)
			}
		}
	}
}

// PublishQueue returns once the queue has confirmed every message.
func (r *Rig) PublishQueue(queue string, messages []Message) {
	r.tb.Helper()
	r.PublishExchange("", queue, messages)
}

// PublishExchange returns once every message is routed and confirmed.
func (r *Rig) PublishExchange(exchange, key string, messages []Message) {
	r.tb.Helper()
	ch := r.Channel()
	defer ch.Close()
	r.check(ch.Confirm(false))
	returns := ch.NotifyReturn(make(chan amqp.Return, window))
	for batch := range slices.Chunk(messages, window) {
		confirms := make([]*amqp.DeferredConfirmation, len(batch))
		for i, m := range batch {
			var err error
			confirms[i], err = ch.PublishWithDeferredConfirm(exchange, cmp.Or(m.Subject, key), true, false,
				amqp.Publishing{MessageId: m.ID, Body: m.Body, DeliveryMode: amqp.Persistent})
			r.check(err)
		}
		deadline := time.After(Patience)
		for i, confirm := range confirms {
			select {
			case <-confirm.Done():
			case <-deadline:
			}
			if !confirm.Acked() {
				r.tb.Fatalf("RabbitMQ did not confirm %s", batch[i].ID)
			}
		}
		// A return comes before its confirm.
		if len(returns) > 0 {
			r.tb.Fatalf("no queue took %s", (<-returns).MessageId)
		}
	}
}

// PublishAMQP publishes one message with any properties, and returns once it is confirmed.
func (r *Rig) PublishAMQP(exchange, key string, m amqp.Publishing) {
	r.tb.Helper()
	ch := r.Channel()
	defer ch.Close()
	PublishOn(r.tb, ch, exchange, key, m)
}

// PublishOn is PublishAMQP on a channel of the caller's, such as one with another login.
func PublishOn(tb testing.TB, ch *amqp.Channel, exchange, key string, m amqp.Publishing) {
	tb.Helper()
	Must(tb, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, true, false, m)
	Must(tb, err)
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	if acked, err := confirm.WaitContext(ctx); !acked {
		tb.Fatalf("RabbitMQ did not confirm: %v", err)
	}
}

func (r *Rig) queueLength(name string) (int, error) {
	r.tb.Helper()
	queue, err := r.countQueue(name)
	return queue.Messages, err
}

// countQueue asks again after a slow answer of zero, which RabbitMQ gives for a quorum queue that takes 250 ms to count itself.
func (r *Rig) countQueue(name string) (amqp.Queue, error) {
	r.tb.Helper()
	ch := r.Channel()
	defer ch.Close()
	for deadline := time.Now().Add(Patience); ; {
		askedAt := time.Now()
		queue, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil || queue.Messages+queue.Consumers > 0 || time.Since(askedAt) < 250*time.Millisecond || askedAt.After(deadline) {
			return queue, err
		}
	}
}

func (r *Rig) streamLength(name string) (int, error) {
	r.tb.Helper()
	stream, err := r.lookUpStream(name)
	if err != nil {
		return 0, err
	}
	return int(stream.CachedInfo().State.Msgs), nil
}

func atLeast(where string, have, want int) error {
	if have < want {
		return fmt.Errorf("%s holds %d messages, want %d", where, have, want)
	}
	return nil
}

// waitForLength starts its timeout again with each arrival, so a long transfer
// on a slow machine is not a failure.
func (r *Rig) waitForLength(name string, want int, length func(string) (int, error)) {
	r.tb.Helper()
	for most := -1; most < want; {
		Eventually(r.tb, func() error {
			have, err := length(name)
			if err != nil {
				return err
			}
			if have <= most {
				return atLeast(name, have, want)
			}
			most = have
			return nil
		})
	}
}

// WaitForQueue waits until the queue has at least n messages ready.
func (r *Rig) WaitForQueue(name string, n int) {
	r.tb.Helper()
	r.waitForLength(name, n, r.queueLength)
}

// WaitForEmptyQueue waits until the queue has no message ready. Its consumers may still hold some.
func (r *Rig) WaitForEmptyQueue(name string) {
	r.tb.Helper()
	Eventually(r.tb, func() error {
		n, err := r.queueLength(name)
		if err == nil && n > 0 {
			err = fmt.Errorf("queue %s still holds %d messages", name, n)
		}
		return err
	})
}

// WaitForStream waits until the stream holds at least n messages.
func (r *Rig) WaitForStream(name string, n int) {
	r.tb.Helper()
	r.waitForLength(name, n, r.streamLength)
}

// DrainQueue takes all that is ready in the queue now. Stop the router first,
// or a late duplicate can go unseen.
func (r *Rig) DrainQueue(name string) []Message {
	r.tb.Helper()
	n, err := r.queueLength(name)
	r.check(err)
	ch := r.Channel()
	defer ch.Close()
	r.check(ch.Qos(window, 0, false))
	deliveries, err := ch.Consume(name, "", false, false, false, false, nil)
	r.check(err)
	all := make([]Message, 0, n)
	for len(all) < n {
		select {
		case d, open := <-deliveries:
			if !open {
				r.tb.Fatalf("queue %s closed after %d of %d messages", name, len(all), n)
			}
			all = append(all, FromAMQP(&d))
			if len(all)%(window/4) == 0 || len(all) == n {
				r.check(d.Ack(true))
			}
		case <-time.After(Patience):
			r.tb.Fatalf("queue %s gave %d of %d messages", name, len(all), n)
		}
	}
	return all
}

// ReadStream returns all that the stream holds now, in order.
func (r *Rig) ReadStream(name string) []Message {
	r.tb.Helper()
	all, err := ReadStream(context.Background(), r.JetStream(), name)
	r.check(err)
	return all
}

// ReadStream returns all that a stream holds now, for use outside a test.
func ReadStream(ctx context.Context, js jetstream.JetStream, name string) ([]Message, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	all := make([]Message, stream.CachedInfo().State.Msgs)
	for i := range all {
		m, err := messages.Next(jetstream.NextMaxWait(Patience))
		if err != nil {
			return nil, fmt.Errorf("stream %s gave %d of %d messages: %w", name, i, len(all), err)
		}
		// On the router's messages, Nats-Msg-Id is a duplicate key, not the id.
		id := cmp.Or(m.Headers().Get("Router-Message-Id"), m.Headers().Get(jetstream.MsgIDHeader))
		all[i] = Message{ID: id, Subject: m.Subject(), Body: m.Data()}
	}
	return all, nil
}

// FromAMQP returns a delivery as a Message.
func FromAMQP(d *amqp.Delivery) Message {
	return Message{ID: d.MessageId, Subject: d.RoutingKey, Body: d.Body}
}
