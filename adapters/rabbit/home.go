package rabbit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// A queue with no dead-letter routing key dead-letters a message with the keys
// that it arrived with. So a dead letter must return to its queue with its own
// keys, or a second rejection may match no binding, and RabbitMQ discards it.
// The default exchange cannot do that. A home exchange can: it is a fanout
// exchange of the router's, bound to that one queue.

// maxBoundQueues bounds the home exchanges that a publisher remembers having bound.
const maxBoundQueues = 4096

// homeExchanges are the home exchanges of one publisher.
type homeExchanges struct {
	output *Output
	// bound has the queues that were bound, and failed those that could not be during this batch.
	bound  map[string]bool
	failed map[string]broker.Evidence
	// resent has the jobs in flight that were returned once.
	resent map[*broker.Job]bool
}

func newHomeExchanges(o *Output) *homeExchanges {
	return &homeExchanges{output: o, bound: map[string]bool{}, failed: map[string]broker.Evidence{}, resent: map[*broker.Job]bool{}}
}

func (h *homeExchanges) exchange(queue string) string {
	return homeExchange(h.output.route.Rules.Deployment, queue)
}

func homeExchange(deployment, queue string) string {
	prefix := "router." + deployment + ".home."
	if len(prefix)+len(queue) > maxKey {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(queue)))
	}
	return prefix + queue
}

// isHomeExchange recognises the home exchanges of every deployment.
func isHomeExchange(name string) bool {
	return strings.HasPrefix(name, "router.") && strings.Contains(name, ".home.")
}

// bind makes sure that a queue is bound to its home exchange, or says why it is not.
func (h *homeExchanges) bind(ctx context.Context, queue string) (refusal broker.Evidence, bound bool) {
	if refusal, failed := h.failed[queue]; failed || h.bound[queue] {
		return refusal, !failed
	}
	if len(queue) > maxKey {
		return broker.Unsent(broker.InvalidAddress, fmt.Sprintf("the queue's name is %d bytes long, and AMQP's limit is %d", len(queue), maxKey)), false
	}
	if err := h.declare(ctx, queue); err != nil {
		h.failed[queue] = h.bindFailure(queue, err)
		return h.failed[queue], false
	}
	if len(h.bound) == maxBoundQueues {
		clear(h.bound)
	}
	h.bound[queue] = true
	return broker.Evidence{}, true
}

// rebind reports whether to send a returned job once more. A queue that was
// deleted and made again has lost its binding, and the next send restores it.
func (h *homeExchanges) rebind(job *broker.Job) bool {
	delete(h.bound, job.Address)
	first := !h.resent[job]
	h.resent[job] = true
	return first
}

func (h *homeExchanges) declare(ctx context.Context, queue string) error {
	broker, exchange := h.output.broker, h.exchange(queue)
	// No exchange is made for a queue that does not exist. Some versions refuse the question.
	if _, err := broker.peek(ctx, queue); err != nil && code(err) != amqp.AccessRefused {
		return err
	}
	return broker.bindFanout(ctx, exchange, queue)
}

// bindFanout declares a fanout exchange of the router's, and binds a queue to it.
func (b *Broker) bindFanout(ctx context.Context, exchange, queue string) error {
	return b.ask(ctx, func(ch *amqp.Channel) error {
		// A policy's alternate exchange would take the message once the queue is deleted, and
		// the publish would look delivered. An argument overrides a policy, and this one leads nowhere.
		arguments := amqp.Table{"alternate-exchange": exchange}
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, arguments); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	})
}

// bindFailure is the evidence for a dead letter whose queue could not be bound. What
// concerns that one queue fails the message, which is then parked, and holds up no other.
func (h *homeExchanges) bindFailure(queue string, err error) broker.Evidence {
	if _, connecting := errors.AsType[*connectError](err); connecting {
		return broker.Unavailable(err)
	}
	switch code(err) {
	case amqp.NotFound:
		cause := broker.NoRoute
		if h.output.conf.Address.Fixed() {
			cause = broker.Missing
		}
		return broker.Unsent(cause, fmt.Sprintf("queue %q does not exist", queue))
	case amqp.AccessRefused:
		return broker.Unsent(broker.NoRoute, h.denied(queue, err.Error()))
	case amqp.ResourceLocked, amqp.PreconditionFailed:
		return broker.Unsent(broker.NoRoute, fmt.Sprintf("queue %q cannot be bound to exchange %q, which returns its dead letters: %v", queue, h.exchange(queue), err))
	default:
		return broker.Unavailable(err)
	}
}

func (h *homeExchanges) denied(queue, answer string) string {
	return fmt.Sprintf("to return a dead letter with its own routing key, the router's user needs write permission on queue %q, "+
		"and configure, write and read permission on exchange %q: %s", queue, h.exchange(queue), answer)
}
