package source

import (
	"context"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// flow decides when a session consumes, passes deliveries on and sends settlements. The session's goroutine calls it.
type flow interface {
	onDelivery(d *amqp.Delivery) error
	onSettlement(settlement broker.Settlement) error
	// adjust follows every event.
	adjust(atTick bool) error
	// beforeLastAcks is called when the channel is about to be closed.
	beforeLastAcks() error
	// end is called last. It reports whether deliveries were used up that the route has not seen.
	end() (unseen bool)
}

// session is one channel. A delivery tag means nothing on any other, so the
// session ends when the channel does. One goroutine owns all its fields but the atomic ones.
type session struct {
	*broker.SessionQueue
	source   *Source
	settings queueSettings
	lease    connection.Lease
	conn     *connection.Conn
	ch       *amqp.Channel
	closes   chan *amqp.Error
	// closeStarted is set once closeSharedChannel has been called.
	closeStarted bool

	demand broker.Demand
	flow   flow
	// deferred is nil in the session that itself reads the deferred queue.
	deferred *deferredReader
	*pendingAcks
	consumer
	// arrivals counts deliveries, for the goroutine that cancels.
	arrivals atomic.Uint64
	// stalled tells Maintain that a delivery has been unsettled for longer than maintainInterval.
	stalled atomic.Bool
	// endErr, if set, ends the session once every delivery is settled.
	endErr error
}

func (s *Source) openSession(ctx context.Context, lease connection.Lease, settings queueSettings) (*session, error) {
	c, err := s.client.Connect(ctx, lease.Link)
	if err != nil {
		return nil, err
	}
	if err := s.access.acquire(ctx, c, settings); err != nil {
		return nil, err
	}
	if settings.info == nil {
		// The queue may have been replaced since it was probed.
		settings.kind, err = s.kind(ctx, freshProbe)
		if err != nil {
			return nil, err
		}
		if settings.kind == streamQueue {
			return nil, s.streamError()
		}
	}
	session, err := s.newSession(ctx, c, lease, settings)
	if err != nil {
		return nil, err
	}
	// A connection that breaks during a delivery uses that delivery up, and the router never sees it. That cannot happen on an empty queue.
	mayLoseDelivery := false
	if settings.limited {
		backlog, err := s.Backlog(ctx)
		mayLoseDelivery = err != nil || backlog > 0
	}
	session.deferred = startDeferredReader(session)
	session.Serve(func() error {
		defer s.access.sessionEnded(session)
		err := session.serve()
		session.deferred.close(context.Background())
		unseen := session.flow.end()
		s.shared.probed.Store(nil)
		session.beforeConsumerEnds(context.Background())
		session.closeSharedChannel(context.Background())
		if err != nil && unseen || errors.Is(err, connection.ErrLost) && mayLoseDelivery && session.consumersStarted > 0 {
			return &broker.LostDeliveryError{Limit: settings.limit, Err: err}
		}
		return err
	})
	return session, nil
}

// newSession opens a session's channel.
func (s *Source) newSession(ctx context.Context, c *connection.Conn, lease connection.Lease, settings queueSettings) (*session, error) {
	session := &session{SessionQueue: broker.NewSessionQueue(), source: s, settings: settings, lease: lease, conn: c, pendingAcks: newPendingAcks()}
	session.flow = s.access.newFlow(session)
	var err error
	session.ch, err = c.OpenChannel(ctx, func(ch *amqp.Channel) error {
		session.closes = ch.NotifyClose(make(chan *amqp.Error, 1))
		return nil
	})
	return session, err
}

// serve is the session's goroutine. While deliveries are not acked it has a tick,
// at which it does what it had put off in order to do more at once.
func (s *session) serve() error {
	competitors, stopWatching := s.source.access.watch(s.settings)
	defer stopWatching()
	var deferredFailed <-chan error
	if s.deferred != nil {
		deferredFailed = s.deferred.failed
	}
	var tick <-chan time.Time
	for {
		if tick == nil && len(s.unsettled)+len(s.toAck) > 0 {
			tick = time.After(connection.PollInterval)
		}
		var err error
		atTick := false
		select {
		case d, ok := <-s.deliveries:
			if ok {
				s.arrivals.Add(1)
				err = s.flow.onDelivery(&d)
			} else {
				err = s.onDeliveriesClosed()
			}
		case <-s.Commands():
			err = s.applyCommands()
		case callErr := <-s.call:
			err = s.onCallDone(callErr)
		case <-tick:
			tick, atTick = nil, true
			if err := s.checkUnsettledTime(); err != nil {
				s.closeChannel(context.Background())
				return err
			}
		case why := <-competitors:
			s.closeChannel(context.Background())
			return why
		case why := <-deferredFailed:
			s.closeChannel(context.Background())
			return why
		case why := <-s.closes:
			return s.closeError(why)
		case ctx := <-s.Closing():
			s.closeChannel(ctx)
			return nil
		}
		if err == nil {
			err = s.flow.adjust(atTick)
		}
		switch {
		case err != nil && s.ch.IsClosed():
			return s.closeError(<-s.closes) // the library sends it before anything else fails
		case err != nil:
			return connection.WithCause(err)
		case s.endErr != nil && len(s.unsettled) == 0:
			s.closeChannel(context.Background())
			return s.endErr
		}
	}
}

// checkUnsettledTime returns an error if the deliveries must go back before the broker's consumer timeout takes them.
func (s *session) checkUnsettledTime() error {
	s.settings.tighten(s.source.lastSeen.Load(), s.conn.Major)
	age := s.oldestAge()
	s.stalled.Store(age > maintainInterval)
	if age > s.settings.maxUnsettled {
		return &broker.OutageError{Cause: broker.TimedOut, Err: fmt.Errorf("deliveries were given back after being held for %s", s.settings.maxUnsettled)}
	}
	return nil
}

// closeError explains the end of the channel.
func (s *session) closeError(why *amqp.Error) error {
	if why != nil && why.Server {
		return connection.WithCause(fmt.Errorf("RabbitMQ closed the consumer of queue %q: %w", s.source.conf.Queue, why))
	}
	return connection.ErrLost
}

// applyCommands takes the route's demand and settlements.
func (s *session) applyCommands() error {
	var settlements []broker.Settlement
	s.demand, settlements = s.TakeCommands()
	if s.deferred != nil {
		settlements = s.deferred.takeCommands(s.demand, settlements)
	}
	for _, settlement := range settlements {
		if err := s.flow.onSettlement(settlement); err != nil {
			return err
		}
	}
	return nil
}

// settle queues an ack or sends a reject. RabbitMQ has no NakWithDelay, and the route sends none to a source with retry queues.
func (s *session) settle(settlement broker.Settlement) error {
	switch settlement.Action {
	case broker.Ack:
		s.queueAck(settlement.Tag)
	case broker.Reject:
		return s.reject(s.ch, settlement.Tag)
	}
	return nil
}

func (s *session) requeue(tag uint64) error { return s.ch.Nack(tag, false, true) }

func (s *session) decode(d *amqp.Delivery) *broker.Delivery {
	if d.Redelivered {
		s.settings.tighten(s.source.lastSeen.Load(), s.conn.Major) // a policy may have been set since the session began
	}
	return s.source.decode(d, &s.settings)
}

func (s *Source) decode(d *amqp.Delivery, settings *queueSettings) *broker.Delivery {
	queue := s.origin
	m, retry, failure := amqpwire.Decode(d, queue, s.retryOwner())
	out := &broker.Delivery{Message: m, Tag: d.DeliveryTag, Redelivered: d.Redelivered, Progress: s.fromRetry(retry), Failure: failure}
	if m.ID == "" {
		m.ID = newID() // a retry carries it; identical messages with no id stay distinct
		out.IdentityWithoutID = func() message.Identity {
			original := *m
			original.ID = ""
			return message.ContentIdentity(queue, &original)
		}
	}
	out.Identity, out.IdentityIsContent = message.ContentIdentity(queue, m), true
	if s.keepsDirectReply && amqpwire.IsDirectReply(d.ReplyTo) {
		m.Properties.ReplyTo = d.ReplyTo
	}
	s.noteSize(m.Size())
	if settings.limited {
		out.Limited, out.DeliveriesLeft = true, settings.limit-deliveryCount(d)
		out.LimitUnknown = settings.limitOrigin == limitAssumed && deliveryCount(d) > 0
	}
	return out
}

var idEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// newID returns 128 random bits as text. They come from the runtime's ChaCha8, which needs no system call.
func newID() string {
	var bits [16]byte
	binary.LittleEndian.PutUint64(bits[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(bits[8:], rand.Uint64())
	return idEncoding.EncodeToString(bits[:])
}

// deliveryCount is how often the queue has had the message back. On a first
// delivery the header is the publisher's own.
func deliveryCount(d *amqp.Delivery) int {
	if !d.Redelivered {
		return 0
	}
	count, _ := d.Headers["x-delivery-count"].(int64)
	return int(max(count, 0))
}
