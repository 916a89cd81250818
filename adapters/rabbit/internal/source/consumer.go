package source

import (
	"context"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

const (
	// maxCancelDelay bounds the wait before a cancel, and cancelPoll is how often the queue is checked during it.
	maxCancelDelay = 2 * time.Second
	cancelPoll     = 50 * time.Millisecond
)

// consumerState is the state of a session's consumer. A consumer goes through the states in this order.
type consumerState uint8

const (
	consumerNone consumerState = iota
	// consumerStarting means that basic.consume is under way.
	consumerStarting
	consumerActive
	// consumerCancelling means that basic.cancel, or the wait before it, is under way.
	consumerCancelling
	// consumerDraining means that the consumer is cancelled, and the library still has deliveries of it.
	consumerDraining
)

// consumer is a session's subscription. A prefetch is fixed when a consumer
// starts, so a new limit means cancelling one and starting the next. Deliveries
// can still be acked after that, and it costs none of them a redelivery.
type consumer struct {
	state consumerState
	// deliveries is nil when there is no consumer. After a cancel it closes once it is empty.
	deliveries       <-chan amqp.Delivery
	consumersStarted int
	prefetch         int
	// startShare is the route's share as it was when this consumer started.
	startShare broker.Window
	// resizingSince is set while acks are withheld, so that the prefetch runs out and can be fitted to another share.
	resizingSince time.Time
	// resizedForShare means that fitToShare has replaced a consumer. The next may have begun with less than the window.
	resizedForShare bool
	// startTag is the last delivery tag from before this consumer.
	startTag uint64
	// cancelNow ends the wait before a cancel or before the end of the flow. It is set during that wait.
	cancelNow context.CancelFunc
	// call is the consume, cancel or count that is under way, and started has what a consume made.
	call    <-chan error
	started <-chan startedConsumer
	// afterRequeue means that the consumer's first delivery may have overtaken a message that an idle consumer gave back.
	afterRequeue bool
	// roundTrip is the quickest answer to a basic.qos, or 0.
	roundTrip time.Duration
}

type startedConsumer struct {
	roundTrip  time.Duration
	deliveries <-chan amqp.Delivery
	// afterRequeue means that an idle consumer gave a message back after this one had started.
	afterRequeue bool
}

func (s *Source) noteSize(size int) {
	mean := s.typicalSize.Load()
	if mean == 0 {
		mean = int64(size)
	}
	s.typicalSize.Store(mean + (int64(size)-mean)/16)
}

// window is how many unsettled deliveries the route's limit and its share both allow.
func (s *session) window() int { return s.windowWithin(s.demand.Share) }

func (s *session) windowWithin(share broker.Window) int {
	return min(s.demand.Limit, share.Messages, max(1, share.Bytes/int(max(s.source.typicalSize.Load(), 1))))
}

func (s *session) consumerTag() string {
	return "router." + s.source.rules.Deployment + "." + s.source.rules.Name + "." + strconv.Itoa(s.consumersStarted)
}

// beforeConsumerEnds makes sure that an auto-delete queue is not left without a consumer.
func (s *session) beforeConsumerEnds(ctx context.Context) {
	s.source.shared.guard.consumerEnding(ctx, s)
	s.source.shared.consumerEnded.Store(true)
}

// awaitQuietPeriod returns once no delivery has come for a moment, or ctx ends.
func (s *session) awaitQuietPeriod(ctx context.Context) {
	for before := s.arrivals.Load(); wait.Sleep(ctx, cancelPoll); {
		now := s.arrivals.Load()
		if now == before {
			return
		}
		before = now
	}
}

// awaitEmpty returns once the queue is seen to have no ready message, or ctx ends.
func (s *Source) awaitEmpty(ctx context.Context) {
	for ctx.Err() == nil {
		switch queue, err := s.client.QueueCounts(ctx, s.conf.Queue); {
		case err != nil:
			<-ctx.Done() // the queue cannot be counted, so the whole wait applies
		case queue.Messages == 0 && queue.Consumers > 0: // the caller is a consumer, so a count without one is that of a slow queue
			return
		}
		wait.Sleep(ctx, cancelPoll)
	}
}

func (s *session) consume(prefetch int) {
	s.consumersStarted++
	s.startTag = s.lastTag
	s.call = s.conn.Start(s.prepareConsume(prefetch))
}

// prepareConsume enters consumerStarting, and returns the call that starts a consumer with the present tag.
func (s *session) prepareConsume(prefetch int) func() error {
	tag, started := s.consumerTag(), make(chan startedConsumer, 1)
	s.state, s.prefetch, s.deliveries, s.started = consumerStarting, prefetch, nil, started
	s.startShare = s.demand.Share
	return func() error {
		askedAt := time.Now()
		if err := s.ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		roundTrip := time.Since(askedAt)
		deliveries, err := s.ch.Consume(s.source.conf.Queue, tag, false, false, false, false, nil)
		if err == nil {
			started <- startedConsumer{roundTrip: roundTrip, deliveries: deliveries, afterRequeue: s.source.shared.guard.consumerStarted(s)}
		}
		return err
	}
}

// onCallDone handles the end of a call. An error ends the session.
func (s *session) onCallDone(err error) error {
	s.call, s.cancelNow = nil, nil
	switch {
	case err != nil:
	case s.state == consumerStarting:
		started := <-s.started
		s.state, s.deliveries, s.afterRequeue = consumerActive, started.deliveries, started.afterRequeue
		s.roundTrip = broker.Quickest(s.roundTrip, started.roundTrip)
	case s.state != consumerCancelling: // the call left the consumer as it was
	case s.deliveries != nil:
		s.state = consumerDraining
	default:
		s.state = consumerNone
	}
	return err
}

// onDeliveriesClosed handles the end of the consumer's deliveries.
func (s *session) onDeliveriesClosed() error {
	s.deliveries = nil
	switch {
	case s.ch.IsClosed():
		return connection.ErrLost
	case s.state == consumerCancelling:
		return nil // onCallDone follows
	case s.state == consumerActive:
		s.endErr = connection.Missingf("RabbitMQ cancelled the consumer of queue %q, as it does when a queue is deleted", s.source.conf.Queue)
		// The queue may be back before it is next checked. From 4.3 on, a quorum queue's consumer timeout also cancels.
		if s.settings.kind != quorumQueue || s.conn.Major < 4 || s.conn.Major == 4 && s.conn.Minor < 3 {
			s.source.reportDeleted()
		}
	}
	s.state = consumerNone
	return nil
}
