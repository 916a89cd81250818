package rabbit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine"
)

// An ordered route has one consumer across all replicas: the one that holds an
// exclusive queue. The broker frees it when the owner's connection ends, which
// is also when the owner's delivery goes back to the head of the queue.

// ownName names a queue that the router keeps for the source queue.
func (s *Source) ownName(purpose string) string {
	name := fmt.Sprintf("router.%s.%s.%s", s.rules.Deployment, purpose, s.conf.Queue)
	if len(name) > maxKey {
		name = fmt.Sprintf("router.%s.%s.%x", s.rules.Deployment, purpose, sha256.Sum256([]byte(s.conf.Queue)))
	}
	return name
}

var errStandby = &engine.Outage{Cause: engine.Standby, Err: errors.New("another replica runs this ordered route")}

// lock makes c the route's one consuming connection.
func (s *Source) lock(ctx context.Context, c *conn, t terms) error {
	err := c.ask(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(s.ownName("lock"), false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		return err
	})
	if code(err) == amqp.ResourceLocked {
		return errStandby
	}
	if err != nil {
		return fmt.Errorf("taking the lock of an ordered route: %w", err)
	}
	// Until the queue has seen the last owner go, it would hand out the message after that owner's.
	return s.awaitNoConsumers(ctx, t, func() bool { return false })
}

// checkAlone refuses an ordered route whose queue has consumers other than a replica.
func (s *Source) checkAlone(ctx context.Context, t terms) error {
	if !s.rules.Ordered {
		return nil
	}
	return s.awaitNoConsumers(ctx, t, func() bool {
		_, err := s.broker.peek(ctx, s.ownName("lock"))
		return code(err) == amqp.ResourceLocked
	})
}

func (s *Source) awaitNoConsumers(ctx context.Context, t terms, excused func() bool) error {
	if t.info != nil {
		if single, _ := setting[bool](t.info.Arguments, "x-single-active-consumer"); single {
			return nil // the broker keeps the order itself
		}
	}
	for tries := 20; ; tries-- {
		queue, err := s.broker.peek(ctx, s.conf.Queue)
		switch {
		case err != nil:
			return fmt.Errorf("counting the consumers of queue %q: %w", s.conf.Queue, err)
		case queue.Consumers == 0, excused():
			return nil
		case tries == 0:
			return refuse("routes."+s.rules.Name+".ordered",
				"queue %q has competing workers (%d consumers), which would overtake each other: stop them, or remove this key",
				s.conf.Queue, queue.Consumers)
		}
		select {
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
