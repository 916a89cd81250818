package main

import (
	"errors"
	"log"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
)

// runRelay is the floor for requests: the least code that takes a call to the other broker
// and its answer back. It has no deadline, no bound and no headers, and reports no failure to a caller.
func runRelay(job floorJob) error {
	conn, err := nats.Connect(job.NATS)
	if err != nil {
		return err
	}
	_, ch, err := dialPlainRabbit(job.Rabbit)
	if err != nil {
		return err
	}
	if job.From == natsBroker {
		return relayToRabbit(conn, ch)
	}
	return relayToNATS(conn, ch)
}

// relayToRabbit keeps no state: the caller's reply subject is the correlation id.
func relayToRabbit(conn *nats.Conn, ch *amqp.Channel) error {
	answers, err := ch.Consume(directReply, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	_, err = conn.QueueSubscribe(rpcName, "relay", func(m *nats.Msg) {
		if err := ch.Publish("", rpcName, false, false, amqp.Publishing{ReplyTo: directReply, CorrelationId: m.Reply, Body: m.Data}); err != nil {
			log.Fatal(err)
		}
	})
	if err != nil {
		return err
	}
	for d := range answers {
		if err := conn.Publish(d.CorrelationId, d.Body); err != nil {
			return err
		}
	}
	return errors.New("RabbitMQ closed the channel")
}

// relayToNATS acks a request once its answer is sent, as the router does.
func relayToNATS(conn *nats.Conn, ch *amqp.Channel) error {
	var pending sync.Map // deliveries by their tag
	inbox := nats.NewInbox() + "."
	_, err := conn.Subscribe(inbox+"*", func(m *nats.Msg) {
		value, _ := pending.LoadAndDelete(strings.TrimPrefix(m.Subject, inbox))
		d, ok := value.(amqp.Delivery)
		if !ok {
			return
		}
		err := ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: m.Data})
		if err := errors.Join(err, d.Ack(false)); err != nil {
			log.Fatal(err)
		}
	})
	if err := errors.Join(err, ch.Qos(window, 0, false)); err != nil {
		return err
	}
	deliveries, err := ch.Consume(rpcName, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		tag := strconv.FormatUint(d.DeliveryTag, 10)
		pending.Store(tag, d)
		if err := conn.PublishRequest(rpcName, inbox+tag, d.Body); err != nil {
			return err
		}
	}
	return errors.New("RabbitMQ closed the channel")
}
