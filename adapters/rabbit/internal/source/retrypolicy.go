package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/engine/broker"
)

const (
	// recheckInterval is how long the check of a retry queue's policy is relied on.
	recheckInterval = 30 * time.Second
	// reprobeInterval takes its place after a probe that found no problem, since a probe costs the broker a queue.
	reprobeInterval = 5 * time.Minute
)

// policyCheck is the result of checking a retry queue that was declared. problem is nil if the queue keeps its messages.
type policyCheck struct {
	until   time.Time
	problem error
}

// checkPolicy finds out whether a policy overrides a retry queue's overflow. The queue would then
// dead-letter at most once, and lose a message that the source queue does not take at that moment.
// The router's arguments beat a policy's dead-letter exchange and strategy, and its other keys only bring a retry forward.
func (r *retrier) checkPolicy(ctx context.Context, queue retryQueueID) (policyCheck, error) {
	name := r.source.retryQueueName(queue)
	if info, err := r.source.api.Queue(ctx, name); err == nil {
		switch {
		case !info.DeadLettersAtLeastOnce():
			return failedCheck(dropsRetries(name)), nil
		case queue == deferredQueueID && r.source.mayOverfillSource(ctx, info):
			return failedCheck(fmt.Errorf("a policy's message-ttl or delivery-limit would move the messages of queue %q to queue %q, which drops its oldest when it is full: "+
				"keep those keys off queues named router.*", name, r.source.conf.Queue)), nil
		default:
			return policyCheck{until: time.Now().Add(recheckInterval)}, nil
		}
	}
	switch rejects, err := r.source.probeRejectsWhenFull(ctx, queue, r.probeID); {
	case connection.ReplyCode(err) == amqp.PreconditionFailed: // as at a limit on queues
		return failedCheck(fmt.Errorf("the broker refuses the queue that tests the policy of retry queue %q: %w", name, err)), nil
	case err != nil:
		return policyCheck{}, fmt.Errorf("testing the policy of retry queue %q: %w", name, err)
	case !rejects:
		return failedCheck(dropsRetries(name)), nil
	default:
		return policyCheck{until: time.Now().Add(reprobeInterval)}, nil
	}
}

// mayOverfillSource reports whether the deferred queue can give up messages to a source queue that may then drop its head.
func (s *Source) mayOverfillSource(ctx context.Context, deferred *management.Queue) bool {
	if _, limited := deferred.DeliveryLimit(0); !limited && !deferred.Has("message-ttl") { // it has the argument, so the version's default does not matter
		return false
	}
	source, err := s.api.Queue(ctx, s.conf.Queue)
	return err != nil || source.DropsHead()
}

func failedCheck(why error) policyCheck {
	return policyCheck{until: time.Now().Add(recheckInterval), problem: &broker.OutageError{Cause: broker.Unfit, Err: why}}
}

func dropsRetries(queue string) error {
	return fmt.Errorf("a policy's overflow would let retry queue %q lose messages: give queues named router.* reject-publish, or no overflow", queue)
}

const (
	// probeExpiry removes a probe queue that a crash left behind.
	probeExpiry = 30 * time.Second
	// probePublishes allows for a quorum queue taking a few messages beyond its limit.
	probePublishes = 8
)

// probeRejectsWhenFull reports whether a retry queue keeps its overflow argument, which a policy
// would override. It overfills a new queue with nearly the same name, which the same policies match.
//
// id keeps replicas apart. It must seldom change, as RabbitMQ keeps every quorum queue's name in memory until it restarts.
func (s *Source) probeRejectsWhenFull(ctx context.Context, queue retryQueueID, id string) (bool, error) {
	client, name := s.client, s.ownName(queue.purpose()+".probe-"+id)
	c, err := client.Publishing(ctx)
	if err == nil {
		err = c.Blocked()
	}
	if err != nil {
		return false, err
	}
	if err := client.DeclareQueue(ctx, name, amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.QueueTTLArg: probeExpiry.Milliseconds(),
		amqp.QueueMaxLenArg: int64(0), amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
		// What the queue drops must go nowhere, and not to a policy's dead-letter exchange.
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.ownName("nowhere"),
	}); err != nil {
		return false, err
	}
	defer func() {
		_ = client.WithChannel(ctx, func(ch *amqp.Channel) error { // failing that, it expires
			_, err := ch.QueueDelete(name, false, false, false)
			return err
		})
	}()
	err = c.WithChannel(ctx, func(ch *amqp.Channel) error { return overfill(ch, name) })
	if errors.Is(err, errPublishRejected) {
		return true, nil
	}
	return false, err
}

var errPublishRejected = errors.New("the queue rejected a publish")

func overfill(ch *amqp.Channel, queue string) error {
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	for range probePublishes {
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{})
		switch {
		case err != nil:
			return err
		case confirm.Wait():
		case !ch.IsClosed():
			return errPublishRejected
		default:
			if why := <-closes; why != nil {
				return why
			}
			return connection.ErrLost
		}
	}
	return nil
}
