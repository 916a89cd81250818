package rabbit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// session is one channel. A delivery tag means nothing on any other, so the
// session ends when the channel does. One goroutine owns all its fields but the atomic ones.
type session struct {
	*broker.SessionQueue
	source *Source
	terms  terms
	conn   *conn
	ch     *amqp.Channel
	closes chan *amqp.Error
	// shared is whether other sessions may be on conn, and left whether ch is being closed there.
	shared, left bool

	demand broker.Demand
	*tags
	consumer
	// waiting is the delivery that an ordered route is to get again at due. With
	// none, due is when to consume: an earlier session gave that delivery back.
	waiting *broker.Delivery
	due     <-chan time.Time
	// arrivals counts deliveries, for the goroutine that cancels.
	arrivals atomic.Uint64
	// stalled is whether a delivery has been held for longer than an upkeep interval, for the upkeep.
	stalled atomic.Bool
	// ending is why the session ends once nothing is held.
	ending error
}

func (s *Source) open(ctx context.Context, lease lease, t terms) (*session, error) {
	c, err := s.broker.connect(ctx, lease.link)
	if err != nil {
		return nil, err
	}
	if s.rules.Ordered {
		if err := s.lock(ctx, c, t); err != nil {
			return nil, err
		}
	}
	if t.info == nil {
		// The queue may have been replaced since it was probed.
		if t.kind, err = s.kind(ctx, freshProbe); err != nil {
			return nil, err
		}
		if t.kind == streamQueue {
			return nil, s.refuseStream()
		}
	}
	session := &session{SessionQueue: broker.NewSessionQueue(), source: s, terms: t, conn: c, shared: lease.shared, tags: newTags()}
	if session.ch, err = lastingChannel(ctx, c, func(ch *amqp.Channel) error {
		session.closes = ch.NotifyClose(make(chan *amqp.Error, 1))
		return nil
	}); err != nil {
		return nil, err
	}
	if at := s.retryAt.Load(); at != nil {
		session.due = time.After(time.Until(*at))
	}
	// A link that breaks during a delivery uses it up unseen. An empty queue has none to use up.
	atRisk := false
	if t.limited {
		queue, err := s.broker.peek(ctx, s.conf.Queue)
		atRisk = err != nil || queue.Messages > 0
	}
	session.Serve(func() error {
		defer session.releaseLease(lease)
		err := session.serve()
		s.shared.probed.Store(nil)
		session.guardQueue(context.Background())
		session.leave(context.Background())
		if errors.Is(err, errLost) && atRisk && session.serial > 0 {
			return &broker.LostDeliveryError{Limit: t.limit, Err: err}
		}
		return err
	})
	return session, nil
}

func (s *session) serve() error {
	var tick <-chan time.Time
	for {
		if tick == nil && len(s.held) > 0 {
			tick = time.After(sweepInterval)
		}
		var err error
		patient := true
		select {
		case d, ok := <-s.deliveries:
			err = s.received(&d, ok)
		case <-s.Commands():
			err = s.obey()
		case callErr := <-s.call:
			err = s.called(callErr)
		case <-s.due:
			if s.waiting != nil {
				s.Deliver(s.waiting)
			}
			s.waiting, s.due = nil, nil
			s.source.retryAt.Store(nil)
		case <-tick:
			tick, patient = nil, false
			s.terms.tighten(s.source.lastSeen.Load(), s.conn.major)
			oldest, ok := s.oldest()
			s.stalled.Store(ok && time.Since(oldest) > upkeepInterval)
			if ok && time.Since(oldest) > s.terms.holdFor {
				// Give them back before the broker's consumer timeout takes them.
				s.giveBack(context.Background())
				return &broker.OutageError{Cause: broker.TimedOut, Err: fmt.Errorf("deliveries were given back after being held for %s", s.terms.holdFor)}
			}
		case why := <-s.closes:
			return s.closedBy(why)
		case ctx := <-s.Closing():
			s.giveBack(ctx)
			return nil
		}
		if err == nil {
			s.steer(patient)
			if s.acksDue(patient) {
				err = s.flush(s.ch)
			}
		}
		switch {
		case err != nil && s.ch.IsClosed():
			return s.closedBy(<-s.closes) // the client sends it before anything else fails
		case err != nil:
			return outage(err)
		case s.ending != nil && len(s.held) == 0:
			s.giveBack(context.Background())
			return s.ending
		}
	}
}

// acksDue spaces acks out while the window is busy, since each costs a quorum
// queue a write and a delivery of its own. They wait no longer than the next tick.
func (s *session) acksDue(patient bool) bool {
	switch {
	case s.call != nil && s.cancelled:
		return false // the broker would use the room to send more
	case s.demand.Stop:
		return !patient || len(s.held) == 0 // few, so that none is kept back at the close
	default:
		return !patient || len(s.held) <= s.prefetch/8 || len(s.finished) >= s.prefetch/4
	}
}

// closedBy explains the end of the channel.
func (s *session) closedBy(why *amqp.Error) error {
	if why != nil && why.Server {
		return outage(fmt.Errorf("RabbitMQ closed the consumer of queue %q: %w", s.source.conf.Queue, why))
	}
	return errLost
}

func (s *session) obey() error {
	var settlements []broker.Settlement
	s.demand, settlements = s.TakeCommands()
	if s.demand.Stop {
		defer s.source.retryAt.Store(nil) // a resume tries again at once
	}
	for _, settlement := range settlements {
		switch settlement.Action {
		case broker.Ack:
			s.finish(settlement.Tag)
		case broker.Reject:
			s.release(settlement.Tag)
			s.settledAt = time.Now()
			if err := s.ch.Reject(settlement.Tag, false); err != nil {
				return err
			}
		case broker.NakWithDelay:
			// Only an ordered route asks this, and it waits in place.
			again := *s.held[settlement.Tag].delivery
			again.Redelivered = true
			s.waiting, s.due = &again, time.After(settlement.Delay)
			s.source.retryAt.Store(new(time.Now().Add(settlement.Delay)))
		}
	}
	return nil
}

// received takes in d, or with ok false the end of the consumer.
func (s *session) received(d *amqp.Delivery, ok bool) error {
	if !ok {
		s.deliveries = nil
		if s.ch.IsClosed() {
			return errLost
		}
		if !s.cancelled {
			s.ending = missing("RabbitMQ cancelled the consumer of queue %q, as it does when a queue is deleted", s.source.conf.Queue)
			// The queue may be back before it is next looked for. From 4.3 on, a quorum queue's consumer timeout also cancels.
			if s.terms.kind != quorumQueue || s.conn.major < 4 || s.conn.major == 4 && s.conn.minor < 3 {
				s.source.noteMissing()
			}
		}
		return nil
	}
	s.arrivals.Add(1)
	// The client drops a delivery that comes just after its consumer's end.
	for _, tag := range s.skipped(d.DeliveryTag) {
		if err := s.ch.Nack(tag, false, true); err != nil {
			return err
		}
	}
	if s.mayBeOutOfOrder {
		s.mayBeOutOfOrder = false
		return s.ch.Nack(d.DeliveryTag, false, true)
	}
	if d.Redelivered {
		s.terms.tighten(s.source.lastSeen.Load(), s.conn.major) // a policy may have been set since the session began
	}
	delivery := s.delivery(d)
	size := delivery.Message.Size()
	s.source.noteSize(size)
	// Prefetch counts messages, so a run of large ones overruns the byte window
	// before the cancel takes effect. Those that can afford it go back.
	if s.cancelled && s.bytes > 2*broker.WindowBytes && (!delivery.Limited || delivery.DeliveriesLeft > 2) {
		return s.ch.Nack(d.DeliveryTag, false, true)
	}
	held := holding{size: size, since: time.Now()}
	if s.source.rules.Ordered {
		held.delivery = new(*delivery)
	}
	s.hold(d.DeliveryTag, held)
	s.Deliver(delivery)
	return nil
}

func (s *session) delivery(d *amqp.Delivery) *broker.Delivery {
	source := s.source
	m, retry, failure := amqpwire.Decode(d, source.conf.Queue, source.retryOwner())
	out := &broker.Delivery{Message: m, Tag: d.DeliveryTag, Redelivered: d.Redelivered, Progress: source.fromRetry(retry), Failure: failure}
	if source.rules.Ordered {
		// From before an id is generated, so that it is the same after a restart.
		out.ProgressKey = message.ContentIdentity(source.conf.Queue, m)
	}
	if m.ID == "" {
		m.ID = rand.Text() // a retry carries it; identical messages with no id stay distinct
	}
	out.Identity, out.IdentityIsContent = message.ContentIdentity(source.conf.Queue, m), true
	if s.terms.limited {
		out.Limited, out.DeliveriesLeft = true, s.terms.limit-deliveryCount(d)
		out.LimitUnknown = s.terms.basis == "assumed" && deliveryCount(d) > 0
	}
	return out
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
