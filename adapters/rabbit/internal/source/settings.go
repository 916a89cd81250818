package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
)

// maxUnsettledTime is well inside RabbitMQ's default consumer timeout of 30 minutes.
const maxUnsettledTime = 10 * time.Minute

// queueSettings is what a session must know about its queue.
type queueSettings struct {
	// limited means that the queue gives up on a message after limit redeliveries.
	limited     bool
	limit       int
	limitOrigin limitOrigin
	// maxUnsettled is how long a delivery may stay unsettled.
	maxUnsettled time.Duration
	// info is nil if the queue cannot be inspected.
	info *management.Queue
	kind queueKind
}

// limitOrigin is how the router knows a delivery limit.
type limitOrigin uint8

const (
	limitAssumed limitOrigin = iota
	limitConfigured
	limitSeen
	// limitLastSeen is from another answer of the management API than the one at the session's start.
	limitLastSeen
)

func (o limitOrigin) String() string {
	return [...]string{"assumed", "from delivery_limit", "seen", "last seen"}[o]
}

// tighten lowers the limits to those that were last seen. It never raises one, since the queue may have been replaced.
func (q *queueSettings) tighten(seen *management.Queue, majorVersion int) {
	if seen == nil {
		return
	}
	if limit, limited := seen.DeliveryLimit(majorVersion); limited && (!q.limited || limit < q.limit) {
		q.limit, q.limited, q.limitOrigin = limit, true, limitLastSeen
	}
	if timeout, ok := seen.ConsumerTimeout(); ok {
		q.maxUnsettled = min(q.maxUnsettled, timeout/2)
	}
}

// readSettings asks the management API about the queue, or else assumes and probes. It refuses a queue that is not safe to read.
func (s *Source) readSettings(ctx context.Context) (queueSettings, error) {
	q := queueSettings{maxUnsettled: maxUnsettledTime, limited: true, limit: management.DefaultDeliveryLimit}
	c, err := s.client.Admin(ctx)
	if err != nil {
		return q, err
	}
	info, apiErr := s.api.Queue(ctx, s.conf.Queue)
	if apiErr == nil {
		s.lastSeen.Store(info)
		q.info, q.kind, q.limitOrigin = info, kindOf(info), limitSeen
		q.limit, q.limited = info.DeliveryLimit(c.Major)
	} else {
		// Even a queue that the router declared may have a limit, since a policy's lower one wins.
		if s.conf.DeliveryLimit > 0 {
			q.limit, q.limitOrigin = s.conf.DeliveryLimit, limitConfigured
		}
		q.kind, err = s.kind(ctx, anyAge)
		if err != nil && connection.ReplyCode(err) != amqp.AccessRefused { // a session reports that
			return q, err
		}
	}
	if q.kind == streamQueue {
		return q, s.streamError()
	}
	last := s.lastSeen.Load()
	q.tighten(last, c.Major)
	if q.limited && q.limit == 0 {
		return q, connection.ConfigErrorf(s.conf.Key+".queue", "queue %q drops a message at its first requeue, so a crash would lose it: %s",
			s.conf.Queue, last.DeliveryLimitFix())
	}
	if s.rules.NativeDeadLetter {
		return q, s.checkDeadLettering(ctx, info, apiErr)
	}
	return q, nil
}

// checkNewQueue refuses what readSettings would refuse in the queue that `create` makes, under the policies that it would get.
func (s *Source) checkNewQueue(ctx context.Context) error {
	if !s.rules.NativeDeadLetter {
		return nil
	}
	info, err := s.api.NewQueue(ctx, s.conf.Queue)
	return s.checkDeadLettering(ctx, info, err)
}

func (s *Source) streamError() error {
	return connection.ConfigErrorf(s.conf.Key+".queue", "%q is a stream, which an ack does not advance: name a quorum or classic queue", s.conf.Queue)
}

// checkDeadLettering makes sure that a rejected message ends up in a queue.
func (s *Source) checkDeadLettering(ctx context.Context, q *management.Queue, apiErr error) error {
	key := s.conf.Key + ".native_dead_letter"
	switch {
	case errors.Is(apiErr, management.ErrForbidden), errors.Is(apiErr, management.ErrNotListed):
		return connection.ConfigErrorf(key, "cannot be shown to be safe, because %s; or remove this key", apiErr)
	case apiErr != nil:
		return fmt.Errorf("native_dead_letter cannot be checked yet: %w", apiErr)
	}
	exchange, ok := q.Text("dead-letter-exchange")
	if !ok {
		return connection.ConfigErrorf(key, "queue %q has no dead-letter exchange, so rejected messages would vanish: give it one, or remove this key", q.Name)
	}
	if !q.DeadLettersAtLeastOnce() {
		return connection.ConfigErrorf(key, "queue %q may lose what it dead-letters: make it a quorum queue with dead-letter-strategy at-least-once "+
			"and overflow reject-publish, or remove this key", q.Name)
	}
	var routingKey *string
	fix := "bind one"
	if fixed, ok := q.Text("dead-letter-routing-key"); ok {
		routingKey = &fixed
	} else if s.rules.Attempts > 1 && !s.access.isExclusive() { // an ordered route uses no retry queue
		routingKey = &q.Name
		fix = fmt.Sprintf("bind one by the key %q, which is what a retried message has, or set dead-letter-routing-key on the queue", q.Name)
	}
	// The default exchange and the queue's own name would only put the message back in the queue.
	if exchange != "" || routingKey != nil && *routingKey != q.Name {
		if hasQueue, err := s.api.HasQueueFor(ctx, exchange, routingKey); hasQueue || err != nil {
			return err
		}
	}
	return connection.ConfigErrorf(key, "no queue is bound to take what queue %q dead-letters to exchange %q: %s, or remove this key", q.Name, exchange, fix)
}
