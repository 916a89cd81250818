package source

import (
	"context"
	"fmt"
	"regexp"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// CheckAccess implements broker.Endpoint.
func (s *Source) CheckAccess(ctx context.Context) error {
	setup := s.client.NewSetup(s.rules.Deployment, connection.Inspect)
	presence, err := s.ensureQueue(ctx, setup)
	if err != nil {
		return err
	}
	if err := setup.CheckAccess(ctx); err != nil {
		return err
	}
	_, err = probeKind(ctx, s.client, s.conf.Queue) // it consumes, and takes no message
	if err != nil && (presence != connection.ToBeCreated || connection.ReplyCode(err) != amqp.NotFound) {
		return connection.Explain(err, "read queue %q: give it read permission on that name", s.conf.Queue)
	}
	if s.access.isExclusive() {
		lock := s.ownName("lock")
		return connection.Explain(s.client.CheckConfigure(ctx, lock), "declare queue %q, the lock of an ordered route: give it configure permission on that name", lock)
	}
	return nil
}

// retryPermissionRisks finds a user that may not have retry queues, or may not keep a retried message's routing key. The route runs all the same.
func (s *Source) retryPermissionRisks(ctx context.Context) []broker.Risk {
	if s.access.isExclusive() || s.rules.Attempts <= 1 && !s.rules.MayDefer() {
		return nil
	}
	queue := retryQueueID{delay: s.rules.RequeueDelay()}
	unused := s.ownName(queue.purpose() + ".probe")
	own := "^" + regexp.QuoteMeta("router."+s.rules.Deployment+".")
	mayNotBind := func(queue string) bool {
		return connection.IsDenied(s.client.CheckBind(ctx, queue, config.Binding{Exchange: unused}))
	}
	switch {
	case connection.IsDenied(s.client.CheckOwnQueue(ctx, unused)):
		return []broker.Risk{{
			What: fmt.Sprintf("the router's user may not have retry queues for queue %q, so %s", s.conf.Queue, s.withoutRetryQueues()),
			Fix: fmt.Sprintf("with rabbitmqctl set_permissions, add |%s to each of the user's three patterns, and |^%s$ to the one for write",
				own, regexp.QuoteMeta(connection.DefaultExchange)),
		}}
	case mayNotBind(s.conf.Queue) || mayNotBind(unused):
		return []broker.Risk{{
			What: fmt.Sprintf("the router's user may not bind queues for retries, so a retried message returns with %q as its routing key, "+
				"and the queue's dead-letter exchange may not route it", s.conf.Queue),
			Fix: fmt.Sprintf("with rabbitmqctl set_permissions, add |^%s$|%s to the user's pattern for write", regexp.QuoteMeta(s.conf.Queue), own),
		}}
	}
	return nil
}
