package connection

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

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

// Mode says what to do about a missing thing that has `create`.
type Mode uint8

// The values of Mode.
const (
	// Inspect changes nothing.
	Inspect Mode = iota
	Create
)

// Presence is whether a queue or exchange is there.
type Presence uint8

// The values of Presence.
const (
	Present Presence = iota
	// ToBeCreated means that it is missing and has `create`, and that the caller only inspects.
	ToBeCreated
	// Exclusive means that a queue belongs to another client's connection.
	Exclusive
)

// topologyState is what a client remembers of the things that it makes. It outlasts reloads.
type topologyState struct {
	mu sync.Mutex
	// locks has a lock for each thing that is being checked or made, so that only one route makes and logs it.
	locks map[string]chan struct{}
	// sets has the state of each BindingSet by its id, and running the id of each queue's latest set that a source ran with.
	sets    map[string]setState
	running map[string]string
}

func newTopologyState() *topologyState {
	return &topologyState{locks: map[string]chan struct{}{}, sets: map[string]setState{}, running: map[string]string{}}
}

// locked runs fn while no other call with that name runs.
func (t *topologyState) locked(ctx context.Context, name string, fn func() error) error {
	for {
		t.mu.Lock()
		released, held := t.locks[name]
		if !held {
			t.locks[name] = make(chan struct{})
		}
		t.mu.Unlock()
		if !held {
			break
		}
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.locks[name])
		delete(t.locks, name)
	}()
	return fn()
}

func describeQueue(name string) string { return fmt.Sprintf("queue %q", name) }

func describeExchange(name, kind string) string { return fmt.Sprintf("%s exchange %q", kind, name) }

func describeBinding(queue string, b config.Binding) string {
	return fmt.Sprintf("binding of queue %q to exchange %q by key %q", queue, b.Exchange, b.RoutingKey)
}

func (cl *Client) declaredQueue(name string) (config.Queue, bool) {
	i := slices.IndexFunc(cl.Conf.Queues, func(q config.Queue) bool { return q.Name == name })
	if i < 0 {
		return config.Queue{}, false
	}
	return cl.Conf.Queues[i], true
}

// DeclareQueue declares a durable queue.
func (cl *Client) DeclareQueue(ctx context.Context, name string, arguments amqp.Table) error {
	return cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// DeclareLastingQueue is DeclareQueue for a queue that stays. It logs the queue if that is new.
func (cl *Client) DeclareLastingQueue(ctx context.Context, name string, arguments amqp.Table) error {
	what := describeQueue(name)
	return cl.topology.locked(ctx, what, func() error {
		_, before := cl.QueueCounts(ctx, name)
		if before != nil && !IsRefusal(before) {
			return before
		}
		err := cl.DeclareQueue(ctx, name, arguments)
		if err == nil && ReplyCode(before) == amqp.NotFound {
			cl.Changes.Created(what)
		}
		return err
	})
}

func (cl *Client) findExchange(ctx context.Context, name string) error {
	return cl.WithChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeTopic, true, false, false, false, nil)
	})
}

// BindFanout declares a fanout exchange of the router's, and binds a queue to it.
func (cl *Client) BindFanout(ctx context.Context, exchange, queue string) error {
	what := describeExchange(exchange, amqp.ExchangeFanout)
	return cl.topology.locked(ctx, what, func() error {
		before := cl.findExchange(ctx, exchange)
		if before != nil && !IsRefusal(before) {
			return before
		}
		isNew := ReplyCode(before) == amqp.NotFound
		return cl.WithChannel(ctx, func(ch *amqp.Channel) error {
			// A policy's alternate exchange would take the message once the queue is deleted, and
			// the publish would look delivered. An argument overrides a policy, and this one names the exchange itself.
			arguments := amqp.Table{"alternate-exchange": exchange}
			if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, arguments); err != nil {
				return err
			}
			if isNew {
				cl.Changes.Created(what)
			}
			err := ch.QueueBind(queue, "", exchange, false, nil)
			if err == nil && isNew {
				cl.Changes.Created(describeBinding(queue, config.Binding{Exchange: exchange}))
			}
			return err
		})
	})
}
