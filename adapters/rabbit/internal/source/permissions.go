package source

import (
	"context"
	"fmt"
	"regexp"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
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

// retryPermissionRisks finds a user that may not have retry queues. The route runs without them.
func (s *Source) retryPermissionRisks(ctx context.Context) []broker.Risk {
	if s.access.isExclusive() || s.rules.Attempts <= 1 {
		return nil
	}
	queue := retryQueueID{delay: s.rules.RequeueDelay()}
	if !connection.IsDenied(s.client.CheckOwnQueue(ctx, s.ownName(queue.purpose()+".probe"))) {
		return nil
	}
	own := "^" + regexp.QuoteMeta("router."+s.rules.Deployment+".")
	return []broker.Risk{{
		What: fmt.Sprintf("the router's user may not have retry queues for queue %q, so the router parks what it would retry", s.conf.Queue),
		Fix: fmt.Sprintf("with rabbitmqctl set_permissions, add |%s to each of the user's three patterns, and |^%s$ to the one for write",
			own, regexp.QuoteMeta(connection.DefaultExchange)),
	}}
}
