package connection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/config"
)

// AMQP has no query for permissions. Each check in this file makes a request that needs one, and that changes nothing.
// RabbitMQ checks permissions first, and matches them against a name whether that is a queue's or an exchange's.

// DefaultExchange is the name by which permissions know the exchange that has none.
const DefaultExchange = "amq.default"

// Explain says what a denied request means. format follows "may not". Any other error is returned as it is.
func Explain(err error, format string, args ...any) error {
	if !IsDenied(err) {
		return err
	}
	return fmt.Errorf("the router's user may not %s: %w", fmt.Sprintf(format, args...), err)
}

// ignoreOtherRefusals returns nil for a refusal that comes only after the permissions have been checked.
func ignoreOtherRefusals(err error) error {
	if IsRefusal(err) && !IsDenied(err) {
		return nil
	}
	return err
}

// CheckConfigure tries the configure permission on a name, by declaring an auto-delete quorum queue, which cannot exist.
func (cl *Client) CheckConfigure(ctx context.Context, name string) error {
	return ignoreOtherRefusals(cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, true, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		return err
	}))
}

// CheckBind tries the write permission on queue and the read permission on the exchange, by removing a binding that nobody makes.
func (cl *Client) CheckBind(ctx context.Context, queue string, b config.Binding) error {
	return ignoreOtherRefusals(cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		return ch.QueueUnbind(queue, b.RoutingKey, b.Exchange, amqp.Table{"x-router-probe": true})
	}))
}

// CheckOwnQueue tries what the router needs to declare a queue of its own, publish to it and read it. unused is a
// name of the router's that no queue ever has. Unlike CheckConfigure, this leaves no error in the broker's log.
func (cl *Client) CheckOwnQueue(ctx context.Context, unused string) error {
	if err := cl.CheckBind(ctx, DefaultExchange, config.Binding{Exchange: unused}); err != nil {
		return err
	}
	return ignoreOtherRefusals(cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(unused, true, true, false)
		return err
	}))
}

// CheckPublish tries the write permission on an exchange. key is nil if it varies.
func (cl *Client) CheckPublish(ctx context.Context, exchange string, key *string) error {
	err := ignoreOtherRefusals(cl.TryPublish(ctx, exchange, key))
	return Explain(err, "publish to exchange %q: give it write permission on that name", cmp.Or(exchange, DefaultExchange))
}

// TryPublish publishes in a transaction that it rolls back. So the broker refuses it, as it would any
// publish, if the exchange is missing or internal, or if the user may not write to it. key is nil if it varies.
func (cl *Client) TryPublish(ctx context.Context, exchange string, key *string) error {
	c, err := cl.Publishing(ctx)
	if err != nil {
		return err
	}
	routingKey := ""
	if key != nil {
		routingKey = *key
	}
	err = c.tryPublish(ctx, exchange, routingKey, nil)
	// Topic permissions go by routing key, and only the text tells their refusal from the exchange's.
	if reply, ok := errors.AsType[*amqp.Error](err); ok && key == nil && IsDenied(err) && strings.Contains(reply.Reason, "access to topic '") {
		return nil
	}
	return err
}

func (c *Conn) tryPublish(ctx context.Context, exchange, routingKey string, body []byte) error {
	return c.WithChannel(ctx, func(ch *amqp.Channel) error {
		closes := ch.NotifyClose(make(chan *amqp.Error, 1))
		if err := ch.Tx(); err != nil {
			return err
		}
		if err := ch.Publish(exchange, routingKey, false, false, amqp.Publishing{Body: body}); err != nil {
			return err
		}
		if err := ch.TxRollback(); err != nil {
			return closeReason(ch, closes, err)
		}
		return nil
	})
}

// closeReason returns why the broker closed a channel, or otherwise if it did not.
func closeReason(ch *amqp.Channel, closes <-chan *amqp.Error, otherwise error) error {
	if ch.IsClosed() {
		if why := <-closes; why != nil {
			return why
		}
	}
	return otherwise
}
