package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// client acts as the applications on both sides of the router.
type client struct {
	environment *environment
	nats        *nats.Conn
	js          jetstream.JetStream
	amqp        *amqp.Connection
	channel     *amqp.Channel
	// taken is what has been read from queues, and so is no longer in them.
	taken map[place][]rig.Message
}

func connect(s *environment) (_ *client, err error) {
	c := &client{environment: s, taken: map[place][]rig.Message{}}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	token, err := os.ReadFile(s.tokenPath())
	if err != nil {
		return nil, err
	}
	c.nats, err = nats.Connect("nats://"+s.natsAddr, nats.Token(strings.TrimSpace(string(token))))
	if err != nil {
		return nil, err
	}
	c.js, err = jetstream.New(c.nats)
	if err != nil {
		return nil, err
	}
	c.amqp, err = amqp.Dial(s.vhost.URL())
	if err != nil {
		return nil, err
	}
	c.channel, err = c.amqp.Channel()
	if err != nil {
		return nil, err
	}
	return c, c.channel.Confirm(false)
}

func (c *client) close() {
	c.nats.Close()
	if c.amqp != nil {
		_ = c.amqp.Close()
	}
}

func (c *client) send(ctx context.Context, s sample) error {
	if s.from == orders {
		_, err := c.js.Publish(ctx, "orders.new", []byte(s.body), jetstream.WithMsgID(s.id))
		return err
	}
	confirm, err := c.channel.PublishWithDeferredConfirm("", s.from.name, false, false,
		amqp.Publishing{MessageId: s.id, Body: []byte(s.body), ContentType: "application/json", DeliveryMode: amqp.Persistent})
	if err != nil {
		return err
	}
	acked, err := confirm.WaitContext(ctx)
	if err == nil && !acked {
		return errors.New("RabbitMQ refused it")
	}
	return err
}

// readAll reads every destination and the parked store.
func (c *client) readAll(ctx context.Context) (copiesByID, error) {
	seen := copiesByID{}
	for _, p := range []place{normal, review, ledger, audit, parcels} {
		messages, err := c.read(ctx, p)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", p, err)
		}
		for _, m := range messages {
			id, _, _ := strings.Cut(m.ID, "#") // A part's id is that of its batch, with its number.
			seen[id] = append(seen[id], foundCopy{place: p, subject: m.Subject, body: string(m.Body)})
		}
	}
	list := c.environment.command(ctx, "parked", "list", "--json")
	list.Stderr = os.Stderr
	listing, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("router parked list: %w", err)
	}
	parked, err := rig.ParseParked(string(listing))
	for _, p := range parked {
		seen[p.MessageID] = append(seen[p.MessageID], foundCopy{place: place{parkedAs, p.Reason}, detail: p.Detail})
	}
	return seen, err
}

func (c *client) read(ctx context.Context, p place) ([]rig.Message, error) {
	if p.kind == inStream {
		return rig.ReadStream(ctx, c.js, p.name)
	}
	for {
		d, found, err := c.channel.Get(p.name, true)
		if !found {
			return c.taken[p], err
		}
		c.taken[p] = append(c.taken[p], rig.FromAMQP(&d))
	}
}
