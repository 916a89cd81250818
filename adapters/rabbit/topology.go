package rabbit

import (
	"context"
	"fmt"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/config"
)

// noDeliveryLimit lifts a quorum queue's delivery limit. It is not -1, which
// RabbitMQ 3.13 takes as a limit that the first requeue exceeds.
const noDeliveryLimit = math.MaxInt32

func ownQueueArguments() amqp.Table {
	return amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": int64(noDeliveryLimit)}
}

// presence is whether a queue or exchange is there.
type presence uint8

const (
	present presence = iota
	// toBeCreated is missing, declared with `create = true`, and was not to be created yet.
	toBeCreated
)

func (b *Broker) declaredQueue(name string) (config.Queue, bool) {
	i := slices.IndexFunc(b.conf.Queues, func(q config.Queue) bool { return q.Name == name })
	if i < 0 {
		return config.Queue{}, false
	}
	return b.conf.Queues[i], true
}

// peek asks about a queue without changing it.
func (b *Broker) peek(ctx context.Context, name string) (amqp.Queue, error) {
	var queue amqp.Queue
	if err := b.ask(ctx, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return queue, nil
}

func (b *Broker) declareQueue(ctx context.Context, name string, arguments amqp.Table) error {
	return b.ask(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// ensureQueue finds a queue. With create it makes a declared one, and its bindings.
func (b *Broker) ensureQueue(ctx context.Context, name string, create bool) (presence, error) {
	return b.ensureQueueNoting(ctx, name, create, func() {})
}

// ensureQueueNoting is ensureQueue that calls noteMissing if the queue is not there.
func (b *Broker) ensureQueueNoting(ctx context.Context, name string, create bool, noteMissing func()) (presence, error) {
	declared, ok := b.declaredQueue(name)
	_, err := b.peek(ctx, name)
	if code(err) == amqp.NotFound {
		noteMissing()
	}
	switch {
	case code(err) == amqp.AccessRefused:
		// Some versions let only those who may configure a queue ask about it.
		// Publishing and consuming will show whether it is there.
		err = nil
	case code(err) != amqp.NotFound:
	case !ok:
		return 0, missing("queue %q does not exist: create it, or set create = true", name)
	case !create:
		return toBeCreated, nil
	default:
		err = b.declareQueue(ctx, name, ownQueueArguments())
	}
	if err != nil {
		return 0, fmt.Errorf("queue %q: %w", name, err)
	}
	for _, binding := range declared.Bindings {
		if _, err := b.ensureExchange(ctx, binding.Exchange, create); err != nil {
			return 0, err
		}
		if !create {
			continue
		}
		if err := b.ask(ctx, func(ch *amqp.Channel) error {
			return ch.QueueBind(name, binding.RoutingKey, binding.Exchange, false, nil)
		}); err != nil {
			return 0, fmt.Errorf("binding queue %q to exchange %q: %w", name, binding.Exchange, err)
		}
	}
	return present, nil
}

func (b *Broker) ensureExchange(ctx context.Context, name string, create bool) (presence, error) {
	err := b.ask(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeTopic, true, false, false, false, nil)
	})
	switch {
	case code(err) == amqp.AccessRefused:
		err = nil // as for a queue
	case code(err) != amqp.NotFound:
	case !slices.ContainsFunc(b.conf.Exchanges, func(e config.Exchange) bool { return e.Name == name }):
		return 0, missing("exchange %q does not exist: create it, or set create = true", name)
	case !create:
		return toBeCreated, nil
	default:
		err = b.ask(ctx, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, amqp.ExchangeTopic, true, false, false, false, nil)
		})
	}
	if err != nil {
		return 0, fmt.Errorf("exchange %q: %w", name, err)
	}
	return present, nil
}

// ensureBound makes the declared queues that are bound to an exchange, so that
// nothing published to it at start is unroutable for want of them.
func (b *Broker) ensureBound(ctx context.Context, exchange string) error {
	for _, queue := range b.conf.Queues {
		if slices.ContainsFunc(queue.Bindings, func(binding config.Binding) bool { return binding.Exchange == exchange }) {
			if _, err := b.ensureQueue(ctx, queue.Name, true); err != nil {
				return err
			}
		}
	}
	return nil
}
