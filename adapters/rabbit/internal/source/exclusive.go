package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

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
	newFlow(s *session) flow
	// watch yields an error if the queue gets consumers beside which a session cannot go on, until stop is called.
	watch(q queueSettings) (found <-chan error, stop func())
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
func (sharedAccess) newFlow(s *session) flow                                        { return unorderedFlow{s} }
func (sharedAccess) watch(queueSettings) (<-chan error, func())                     { return nil, func() {} }
func (sharedAccess) openFailed(context.Context, error)                              {}
func (sharedAccess) sessionEnded(s *session)                                        { s.lease.Release() }

func (a sharedAccess) lease() connection.Lease {
	a.shared.lock.keep(nil) // the route may have been ordered before a reload
	return a.client.Lease(a.rules.Name)
}

// exclusiveAccess allows one consumer across all replicas: the one whose connection has declared
// an exclusive queue, the lock. The broker deletes the lock when that connection ends. The next
// owner then waits until the source queue has no consumer, which is when it has taken the deliveries back.
type exclusiveAccess struct{ *Source }

const (
	// consumerChecks is how many times the consumers are counted again before they are taken for competitors.
	consumerChecks = 20
	// watchInterval is the time between two counts during a session, and watchChecks is how many in a row must show a competitor.
	watchInterval = time.Second
	watchChecks   = 3
)

var errStandby = &broker.OutageError{Cause: broker.Standby, Err: errors.New("another replica runs this ordered route")}

func (exclusiveAccess) isExclusive() bool { return true }

func (exclusiveAccess) newFlow(s *session) flow { return newOrderedFlow(s) }

// oneAtATime reports whether the route has only one message at a time, as `ordered` has by default.
// Whichever message the queue delivers next is then the next in order.
func (a exclusiveAccess) oneAtATime() bool { return a.rules.OrderBy == nil && a.rules.InFlight == 1 }

// check refuses a queue that has priorities, or that has consumers while no replica holds the lock.
func (a exclusiveAccess) check(ctx context.Context, q queueSettings) error {
	if err := a.checkPriorities(q); err != nil {
		return err
	}
	return a.awaitNoConsumers(ctx, q, func() bool {
		_, err := a.client.QueueCounts(ctx, a.ownName("lock"))
		return connection.ReplyCode(err) == amqp.ResourceLocked
	})
}

func (a exclusiveAccess) checkPriorities(q queueSettings) error {
	if a.oneAtATime() || q.info == nil || !q.info.HasPriorities() {
		return nil
	}
	return connection.ConfigErrorf(a.rules.OrderKeyPath(),
		"queue %q has x-max-priority, so a later message can overtake an earlier one: name a queue without priorities, or remove this key", a.conf.Queue)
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
	if err := a.checkPriorities(q); err != nil {
		return err
	}
	err := a.declareLock(ctx, c)
	if connection.ReplyCode(err) == amqp.ResourceLocked {
		return errStandby
	}
	if err != nil {
		return fmt.Errorf("taking the lock of an ordered route: %w", err)
	}
	a.shared.lock.owner.Store(c)
	// Until the queue has seen the last owner go, it would deliver the messages after that owner's.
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
	// The broker keeps the order itself. With a window, a change of prefetch would make another consumer the active one.
	if a.oneAtATime() && q.info != nil && q.info.HasSingleActiveConsumer() {
		return nil
	}
	for checks := 0; ; checks++ {
		queue, err := a.client.SureQueueCounts(ctx, a.conf.Queue)
		_, idle := a.shared.guard.consumers()
		switch {
		case err != nil:
			return fmt.Errorf("counting the consumers of queue %q: %w", a.conf.Queue, err)
		case queue.Consumers <= idle, isReplica():
			return nil
		case checks == consumerChecks:
			return a.competitorsError(queue.Consumers - idle)
		}
		if !wait.Sleep(ctx, connection.PollInterval) {
			return ctx.Err()
		}
	}
}

func (a exclusiveAccess) competitorsError(consumers int) error {
	return connection.ConfigErrorf(a.rules.OrderKeyPath(),
		"queue %q has competing workers (%d consumers), which would overtake each other: stop them, or remove this key", a.conf.Queue, consumers)
}

// watch looks for consumers that come later. It leaves out a route that may share a queue
// with a single active consumer, since only the management API shows that setting.
func (a exclusiveAccess) watch(q queueSettings) (<-chan error, func()) {
	if a.oneAtATime() && (q.info == nil || q.info.HasSingleActiveConsumer()) {
		return nil, func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	found := make(chan error, 1)
	var watching sync.WaitGroup
	watching.Go(func() {
		for inARow := 0; wait.Sleep(ctx, watchInterval); {
			queue, err := a.client.QueueCounts(ctx, a.conf.Queue)
			sessions, idle := a.shared.guard.consumers()
			others := queue.Consumers - sessions - idle
			if err != nil || others <= 0 {
				inARow = 0
				continue
			}
			inARow++
			if inARow == watchChecks {
				found <- a.competitorsError(others)
				return
			}
		}
	})
	return found, func() {
		cancel()
		watching.Wait()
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
