package output

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
)

// maxBoundQueues bounds the return exchanges that a publisher remembers having bound.
const maxBoundQueues = 4096

// returnExchanges are the exchanges by which one publisher returns dead letters to their queues. See amqpwire.ReturnExchange.
type returnExchanges struct {
	output *Output
	// bound has the queues that were bound, and failed those that could not be during this batch.
	bound  map[string]bool
	failed map[string]broker.Evidence
	// resent has the jobs in flight that were returned once.
	resent map[*broker.Job]bool
}

func newReturnExchanges(o *Output) *returnExchanges {
	return &returnExchanges{output: o, bound: map[string]bool{}, failed: map[string]broker.Evidence{}, resent: map[*broker.Job]bool{}}
}

func (r *returnExchanges) exchange(queue string) string {
	return amqpwire.ReturnExchange(r.output.route.Rules.Deployment, queue)
}

// bind makes sure that a queue is bound to its return exchange, or says why it is not.
func (r *returnExchanges) bind(ctx context.Context, queue string) (notSent broker.Evidence, bound bool) {
	if notSent, failed := r.failed[queue]; failed || r.bound[queue] {
		return notSent, !failed
	}
	if len(queue) > amqpwire.MaxShortString {
		return broker.Unsent(broker.InvalidAddress, fmt.Sprintf("the queue's name is %d bytes long, and AMQP's limit is %d", len(queue), amqpwire.MaxShortString)), false
	}
	if err := r.declare(ctx, queue); err != nil {
		r.failed[queue] = r.bindFailure(queue, err)
		return r.failed[queue], false
	}
	if len(r.bound) == maxBoundQueues {
		clear(r.bound)
	}
	r.bound[queue] = true
	return broker.Evidence{}, true
}

// rebind reports whether to send a returned job once more. A queue that was
// deleted and made again has lost its binding, and the next send restores it.
func (r *returnExchanges) rebind(job *broker.Job) bool {
	delete(r.bound, job.Address)
	first := !r.resent[job]
	r.resent[job] = true
	return first
}

func (r *returnExchanges) declare(ctx context.Context, queue string) error {
	client := r.output.client
	// No exchange is made for a queue that does not exist. Some versions refuse the passive declare.
	if _, err := client.QueueCounts(ctx, queue); err != nil && connection.ReplyCode(err) != amqp.AccessRefused {
		return err
	}
	return client.BindFanout(ctx, r.exchange(queue), queue)
}

// bindFailure is the evidence for a dead letter whose queue could not be bound. An error that concerns
// only that queue is the fault of the message, which is then parked and delays no other.
func (r *returnExchanges) bindFailure(queue string, err error) broker.Evidence {
	if connection.IsConnectError(err) {
		return broker.Unavailable(err)
	}
	switch connection.ReplyCode(err) {
	case amqp.NotFound:
		cause := broker.NoRoute
		if r.output.conf.Address.Fixed() {
			cause = broker.Missing
		}
		return broker.Unsent(cause, fmt.Sprintf("queue %q does not exist", queue))
	case amqp.AccessRefused:
		return broker.Unsent(broker.NoRoute, r.deniedDetail(queue, err.Error()))
	case amqp.ResourceLocked, amqp.PreconditionFailed:
		return broker.Unsent(broker.NoRoute, fmt.Sprintf("queue %q cannot be bound to exchange %q, which returns its dead letters: %v", queue, r.exchange(queue), err))
	default:
		return broker.Unavailable(err)
	}
}

func (r *returnExchanges) deniedDetail(queue, answer string) string {
	return fmt.Sprintf("to return a dead letter with its own routing key, the router's user needs write permission on queue %q, "+
		"and configure, write and read permission on exchange %q: %s", queue, r.exchange(queue), answer)
}
