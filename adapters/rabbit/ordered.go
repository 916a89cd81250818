package rabbit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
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

var errStandby = &broker.OutageError{Cause: broker.Standby, Err: errors.New("another replica runs this ordered route")}

// orderLock is this process's ownership of an ordered route.
type orderLock struct {
	mu sync.Mutex
	// conn is the connection that took the lock, or nil.
	conn *conn
	// kept is the lease of conn between two sessions, and pool is where it came from.
	kept *lease
	pool *pool
}

func (l *orderLock) owner() *conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

func (l *orderLock) taken(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = c
}

// swap replaces the kept lease, and returns the earlier one with its pool.
func (l *orderLock) swap(kept *lease, from *pool) (*lease, *pool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier, earlierPool := l.kept, l.pool
	l.kept, l.pool = kept, from
	return earlier, earlierPool
}

// release ends the kept lease, if there is one.
func (l *orderLock) release() {
	if kept, _ := l.swap(nil, nil); kept != nil {
		kept.release()
	}
}

// renew declares the lock again. It has no consumer, so an `expires` policy would delete it.
func (l *orderLock) renew(ctx context.Context, s *Source) {
	if c := l.owner(); c != nil && c.Alive() {
		_ = s.declareLock(ctx, c) // the next call tries again
	}
}

// takeLease returns the link for a new session. An ordered route's lock lasts as long as its connection.
func (s *Source) takeLease() lease {
	if kept, from := s.shared.lock.swap(nil, nil); kept != nil {
		if s.rules.Ordered && from == s.broker.consuming {
			return *kept
		}
		kept.release()
	}
	return s.broker.consuming.take(s.rules.Name, s.rules.Ordered)
}

// releaseLease ends a session's use of its link. An ordered route keeps its lock while it has an idle
// consumer, which another replica would take for a competitor, or a retry that another would make too soon.
func (s *session) releaseLease(l lease) {
	source := s.source
	_, idle := source.shared.guard.consumers()
	if source.rules.Ordered && s.ch.IsClosed() && s.conn.Alive() && (idle > 0 || source.retryAt.Load() != nil) {
		source.shared.lock.release()
		source.shared.lock.swap(&l, source.broker.consuming)
		return
	}
	l.release()
}

// giveUpLease follows a failure to open a session. A replica that finds the
// lock with another leaves the queue to it, once that one has a consumer there.
func (s *Source) giveUpLease(ctx context.Context, l lease, why error) {
	l.release()
	if !errors.Is(why, errStandby) {
		return
	}
	s.retryAt.Store(nil)
	if _, idle := s.shared.guard.consumers(); idle > 0 {
		if queue, err := s.broker.peek(ctx, s.conf.Queue); err == nil && queue.Consumers > idle {
			s.shared.guard.release()
		}
	}
}

func (s *Source) declareLock(ctx context.Context, c *conn) error {
	return c.ask(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(s.ownName("lock"), false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		return err
	})
}

// lock makes c the route's one consuming connection.
func (s *Source) lock(ctx context.Context, c *conn, t terms) error {
	err := s.declareLock(ctx, c)
	if code(err) == amqp.ResourceLocked {
		return errStandby
	}
	if err != nil {
		return fmt.Errorf("taking the lock of an ordered route: %w", err)
	}
	s.shared.lock.taken(c)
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
		_, idle := s.shared.guard.consumers()
		switch {
		case err != nil:
			return fmt.Errorf("counting the consumers of queue %q: %w", s.conf.Queue, err)
		case queue.Consumers <= idle, excused():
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
