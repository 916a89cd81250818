package connection

import (
	"context"
	"fmt"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/config"
)

// NoDeliveryLimit lifts a quorum queue's delivery limit. It is not -1, which
// RabbitMQ 3.13 takes as a limit that the first requeue exceeds.
const NoDeliveryLimit = math.MaxInt32

// OwnQueueArguments returns the arguments of a queue that the router creates.
func OwnQueueArguments() amqp.Table {
	return amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": int64(NoDeliveryLimit)}
}

// Presence is whether a queue or exchange is there.
type Presence uint8

// The values of Presence.
const (
	Present Presence = iota
	// ToBeCreated means that it is missing and has `create = true`, and that the caller only inspects.
	ToBeCreated
)

func (cl *Client) declaredQueue(name string) (config.Queue, bool) {
	i := slices.IndexFunc(cl.Conf.Queues, func(q config.Queue) bool { return q.Name == name })
	if i < 0 {
		return config.Queue{}, false
	}
	return cl.Conf.Queues[i], true
}

// QueueCounts returns a queue's numbers of ready messages and of consumers, by a passive declare.
func (cl *Client) QueueCounts(ctx context.Context, name string) (amqp.Queue, error) {
	var queue amqp.Queue
	if err := cl.WithChannel(ctx, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return queue, nil
}

// DeclareQueue declares a durable queue.
func (cl *Client) DeclareQueue(ctx context.Context, name string, arguments amqp.Table) error {
	return cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// EnsureQueue checks that a queue exists, and calls onMissing, which may be nil, if it does not.
// With create it makes a queue that has `create = true`, and its bindings.
func (cl *Client) EnsureQueue(ctx context.Context, name string, create bool, onMissing func()) (Presence, error) {
	declared, ok := cl.declaredQueue(name)
	_, err := cl.QueueCounts(ctx, name)
	if ReplyCode(err) == amqp.NotFound && onMissing != nil {
		onMissing()
	}
	switch {
	case ReplyCode(err) == amqp.AccessRefused:
		// Some versions let only those who may configure a queue ask about it.
		// Publishing and consuming will show whether it is there.
		err = nil
	case ReplyCode(err) != amqp.NotFound:
	case !ok:
		return 0, Missingf("queue %q does not exist: create it, or set create = true", name)
	case !create:
		return ToBeCreated, nil
	default:
		err = cl.DeclareQueue(ctx, name, OwnQueueArguments())
	}
	if err != nil {
		return 0, fmt.Errorf("queue %q: %w", name, err)
	}
	for _, binding := range declared.Bindings {
		if _, err := cl.EnsureExchange(ctx, binding.Exchange, create); err != nil {
			return 0, err
		}
		if !create {
			continue
		}
		if err := cl.WithChannel(ctx, func(ch *amqp.Channel) error {
			return ch.QueueBind(name, binding.RoutingKey, binding.Exchange, false, nil)
		}); err != nil {
			return 0, fmt.Errorf("binding queue %q to exchange %q: %w", name, binding.Exchange, err)
		}
	}
	return Present, nil
}

// EnsureExchange checks that an exchange exists. With create it makes one that has `create = true`.
func (cl *Client) EnsureExchange(ctx context.Context, name string, create bool) (Presence, error) {
	err := cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeTopic, true, false, false, false, nil)
	})
	switch {
	case ReplyCode(err) == amqp.AccessRefused:
		err = nil // as for a queue
	case ReplyCode(err) != amqp.NotFound:
	case !slices.ContainsFunc(cl.Conf.Exchanges, func(e config.Exchange) bool { return e.Name == name }):
		return 0, Missingf("exchange %q does not exist: create it, or set create = true", name)
	case !create:
		return ToBeCreated, nil
	default:
		err = cl.WithChannel(ctx, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, amqp.ExchangeTopic, true, false, false, false, nil)
		})
	}
	if err != nil {
		return 0, fmt.Errorf("exchange %q: %w", name, err)
	}
	return Present, nil
}

// EnsureBoundQueues makes the declared queues that are bound to an exchange, so that
// nothing published to it at start is unroutable because they are missing.
func (cl *Client) EnsureBoundQueues(ctx context.Context, exchange string) error {
	for _, queue := range cl.Conf.Queues {
		if slices.ContainsFunc(queue.Bindings, func(binding config.Binding) bool { return binding.Exchange == exchange }) {
			if _, err := cl.EnsureQueue(ctx, queue.Name, true, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// BindFanout declares a fanout exchange of the router's, and binds a queue to it.
func (cl *Client) BindFanout(ctx context.Context, exchange, queue string) error {
	return cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		// A policy's alternate exchange would take the message once the queue is deleted, and
		// the publish would look delivered. An argument overrides a policy, and this one names the exchange itself.
		arguments := amqp.Table{"alternate-exchange": exchange}
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, arguments); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	})
}
