package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

// floorVariable holds a floorJob as JSON, and makes this program the bare client loop that the router is compared with.
const floorVariable = "ROUTER_BENCH_FLOOR"

type floorJob struct {
	From, To     broker
	NATS, Rabbit string
	Window       int
	// Requests makes it the relay for request/reply.
	Requests bool
}

// windowFor narrows the window for large bodies, since NATS drops a client that is 64 MiB behind.
func windowFor(size int) int { return min(window, 32*kib*kib/size) }

// A confirm waits until the broker has stored one message.
type confirm func() error

// publisher sends header only to NATS.
func publisher(ctx context.Context, to broker, js jetstream.JetStream, ch *amqp.Channel, header nats.Header) func(address string, body []byte) (confirm, error) {
	if to == natsBroker {
		return func(address string, body []byte) (confirm, error) {
			future, err := js.PublishMsgAsync(&nats.Msg{Subject: address, Header: header, Data: body})
			return func() error {
				select {
				case <-future.Ok():
					return nil
				case err := <-future.Err():
					return err
				case <-ctx.Done():
					return ctx.Err()
				}
			}, err
		}
	}
	return func(address string, body []byte) (confirm, error) {
		deferred, err := ch.PublishWithDeferredConfirm(exchange, address, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		return func() error {
			stored, err := deferred.WaitContext(ctx)
			if err == nil && !stored {
				return errors.New("RabbitMQ refused a message")
			}
			return err
		}, err
	}
}

// consume calls take for each message, in order, until something fails.
func consume(ctx context.Context, from broker, js jetstream.JetStream, url, name string, limit int, take func(body []byte, ack func() error) error) error {
	if from == natsBroker {
		consumer, err := js.CreateConsumer(ctx, name, jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: limit})
		if err != nil {
			return err
		}
		messages, err := consumer.Messages(jetstream.PullMaxMessages(limit))
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, messages.Stop)()
		for {
			m, err := messages.Next()
			if err != nil {
				return err
			}
			if err := take(m.Data(), m.Ack); err != nil {
				return err
			}
		}
	}
	conn, ch, err := dialRabbit(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := ch.Qos(limit, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.ConsumeWithContext(ctx, name, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		tag := d.DeliveryTag
		if err := take(d.Body, func() error { return ch.Ack(tag, false) }); err != nil {
			return err
		}
	}
	return errors.New("RabbitMQ ended the deliveries")
}

// runFloor publishes each message as it comes and acks it after its confirm. It returns only on a failure.
func runFloor(text string) error {
	var job floorJob
	if err := json.Unmarshal([]byte(text), &job); err != nil {
		return err
	}
	if job.Requests {
		return runRelay(job)
	}
	js, err := dialNATS(job.NATS)
	if err != nil {
		return err
	}
	_, ch, err := dialRabbit(job.Rabbit)
	if err != nil {
		return err
	}
	type flight struct {
		wait confirm
		ack  func() error
	}
	ctx := context.Background()
	flights, failed := make(chan flight, job.Window), make(chan error, 2)
	go func() {
		publish, address := publisher(ctx, job.To, js, ch, nil), subject(sink(0))
		failed <- consume(ctx, job.From, js, job.Rabbit, source(0), job.Window, func(body []byte, ack func() error) error {
			wait, err := publish(address, body)
			if err == nil {
				flights <- flight{wait, ack}
			}
			return err
		})
	}()
	go func() {
		var err error
		for err == nil {
			f := <-flights
			err = f.wait()
			if err == nil {
				err = f.ack()
			}
		}
		failed <- err
	}()
	return <-failed
}
