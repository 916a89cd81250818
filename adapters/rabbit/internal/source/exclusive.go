package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

// access is how a source's sessions get at the queue: beside other consumers, or exclusively.
type access interface {
	isExclusive() bool
	// check refuses a queue that cannot be read in this way.
	check(ctx context.Context, q queueSettings) error
	// lease returns the link for a new session.
	lease() connection.Lease
	// acquire is called before a session consumes on c.
	acquire(ctx context.Context, c *connection.Conn, q queueSettings) error
	// openFailed is called when no session could be opened.
	openFailed(ctx context.Context, why error)
	// sessionEnded releases the session's lease, or keeps it for the next.
	sessionEnded(s *session)
}

func newAccess(s *Source) access {
	if s.rules.Ordered {
		return exclusiveAccess{s}
	}
	return sharedAccess{s}
}

// sharedAccess lets any number of consumers read the queue.
type sharedAccess struct{ *Source }

func (sharedAccess) isExclusive() bool                                              { return false }
func (sharedAccess) check(context.Context, queueSettings) error                     { return nil }
func (sharedAccess) acquire(context.Context, *connection.Conn, queueSettings) error { return nil }
func (sharedAccess) openFailed(context.Context, error)                              {}
func (sharedAccess) sessionEnded(s *session)                                        { s.lease.Release() }

func (a sharedAccess) lease() connection.Lease {
	a.shared.lock.keep(nil) // the route may have been ordered before a reload
	return a.client.Lease(a.rules.Name)
}

// exclusiveAccess allows one consumer across all replicas: the one whose connection has declared
// an exclusive queue, the lock. The broker deletes the lock when that connection ends, which
// is also when the owner's delivery goes back to the head of the source queue.
type exclusiveAccess struct{ *Source }

// consumerChecks is how many times the consumers are counted again before they are taken for competitors.
const consumerChecks = 20

var errStandby = &broker.OutageError{Cause: broker.Standby, Err: errors.New("another replica runs this ordered route")}

func (exclusiveAccess) isExclusive() bool { return true }

// check refuses a queue that has consumers, unless a replica holds the lock.
func (a exclusiveAccess) check(ctx context.Context, q queueSettings) error {
	return a.awaitNoConsumers(ctx, q, func() bool {
		_, err := a.client.QueueCounts(ctx, a.ownName("lock"))
		return connection.ReplyCode(err) == amqp.ResourceLocked
	})
}

// lease returns the link that still holds the lock, if there is one, or else a new one.
func (a exclusiveAccess) lease() connection.Lease {
	if kept := a.shared.lock.kept.Swap(nil); kept != nil {
		if kept.client.SharesConnections(a.client) {
			return kept.Lease
		}
		kept.Release()
	}
	return a.client.ExclusiveLease(a.rules.Name)
}

// acquire takes the lock.
func (a exclusiveAccess) acquire(ctx context.Context, c *connection.Conn, q queueSettings) error {
	err := a.declareLock(ctx, c)
	if connection.ReplyCode(err) == amqp.ResourceLocked {
		return errStandby
	}
	if err != nil {
		return fmt.Errorf("taking the lock of an ordered route: %w", err)
	}
	a.shared.lock.owner.Store(c)
	// Until the queue has seen the last owner go, it would deliver the message after that owner's.
	return a.awaitNoConsumers(ctx, q, func() bool { return false })
}

// openFailed ends the idle consumer if another replica has the lock, and has a consumer that keeps the queue in use.
func (a exclusiveAccess) openFailed(ctx context.Context, why error) {
	if _, idle := a.shared.guard.consumers(); idle > 0 && errors.Is(why, errStandby) {
		if queue, err := a.client.QueueCounts(ctx, a.conf.Queue); err == nil && queue.Consumers > idle {
			a.shared.guard.release()
		}
	}
}

// sessionEnded keeps the lock if the route asks for that, or while there is an idle consumer, which another replica would take for a competitor.
func (a exclusiveAccess) sessionEnded(s *session) {
	demand, _ := s.TakeCommands()
	_, idle := a.shared.guard.consumers()
	if s.ch.IsClosed() && s.conn.Alive() && (idle > 0 || demand.KeepLock) {
		a.shared.lock.keep(&keptLease{s.lease, a.client})
	} else {
		s.lease.Release()
	}
}

// awaitNoConsumers waits until the queue has no consumer but this process's idle one, or until isReplica explains the others.
func (a exclusiveAccess) awaitNoConsumers(ctx context.Context, q queueSettings, isReplica func() bool) error {
	if q.info != nil && q.info.HasSingleActiveConsumer() {
		return nil // the broker keeps the order itself
	}
	for checks := 0; ; checks++ {
		queue, err := a.client.QueueCounts(ctx, a.conf.Queue)
		_, idle := a.shared.guard.consumers()
		switch {
		case err != nil:
			return fmt.Errorf("counting the consumers of queue %q: %w", a.conf.Queue, err)
		case queue.Consumers <= idle, isReplica():
			return nil
		case checks == consumerChecks:
			return connection.ConfigErrorf("routes."+a.rules.Name+".ordered",
				"queue %q has competing workers (%d consumers), which would overtake each other: stop them, or remove this key",
				a.conf.Queue, queue.Consumers)
		}
		if !wait.Sleep(ctx, connection.PollInterval) {
			return ctx.Err()
		}
	}
}

// queueLock is this process's part in the lock of one queue.
type queueLock struct {
	// owner is the connection that last took the lock, or nil.
	owner atomic.Pointer[connection.Conn]
	// kept holds that connection open between two sessions.
	kept atomic.Pointer[keptLease]
}

type keptLease struct {
	connection.Lease
	client *connection.Client
}

// keep replaces the kept lease, and releases the earlier one. next may be nil.
func (l *queueLock) keep(next *keptLease) {
	if earlier := l.kept.Swap(next); earlier != nil {
		earlier.Release()
	}
}

// renewLock declares the lock again if this process has it. It has no consumer, so an `expires` policy would delete it.
func (s *Source) renewLock(ctx context.Context) {
	if c := s.shared.lock.owner.Load(); c != nil && c.Alive() {
		_ = s.declareLock(ctx, c) // the next call tries again
	}
}

func (s *Source) declareLock(ctx context.Context, c *connection.Conn) error {
	return c.WithChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(s.ownName("lock"), false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		return err
	})
}
