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
	// startTag is the last delivery tag from before this consumer.
	startTag uint64
	// cancelNow ends the wait before a cancel. It is set in consumerCancelling.
	cancelNow context.CancelFunc
	// call is the consume or cancel that is under way, and started has what a consume made.
	call    <-chan error
	started <-chan startedConsumer
	// mayBeOutOfOrder means that an exclusive consumer must requeue its next delivery, to get the head of the queue.
	mayBeOutOfOrder bool
}

type startedConsumer struct {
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

// window is how many unsettled deliveries the route's limit and the byte window both allow.
func (s *session) window() int {
	return min(s.demand.Limit, max(1, broker.WindowBytes/int(max(s.source.typicalSize.Load(), 1))))
}

// adjustConsumer starts or cancels the consumer to match the demand. Until the tick
// it waits for deliveries to be settled, so that the next consumer gets the whole window.
func (s *session) adjustConsumer(atTick bool) {
	switch {
	case s.state == consumerCancelling:
		s.cancelIfReady()
	case s.state == consumerActive && s.shouldCancel():
		s.cancel()
	case s.state != consumerNone, s.endErr != nil:
	case s.demand.Stop:
		s.Report(broker.Exhausted{})
	case s.window() > len(s.unsettled) && s.bytes < broker.WindowBytes && (len(s.unsettled) == 0 || atTick):
		s.consume(s.window() - len(s.unsettled))
	}
}

// shouldCancel reports whether the prefetch is too large or much too small.
func (s *session) shouldCancel() bool {
	switch {
	case s.source.access.isExclusive():
		// Its one unsettled delivery stops the flow, and other replicas go by the count of consumers.
		return s.demand.Stop
	case s.prefetch > s.demand.Limit:
		return true
	case s.overByteWindow():
		return len(s.unsettled) > 1
	default:
		// A restart must gain half as much again, and earlier consumers' deliveries must not take that room.
		window := s.window()
		return window > s.prefetch+s.prefetch/2 && (s.lowestUnsettled > s.startTag || window-len(s.unsettled) > 2*s.prefetch)
	}
}

func (s *session) overByteWindow() bool { return s.bytes > broker.WindowBytes+broker.WindowBytes/2 }

func (s *session) consumerTag() string {
	return "router." + s.source.rules.Deployment + "." + s.source.rules.Name + "." + strconv.Itoa(s.consumersStarted)
}

// cancel ends the consumer in the background, and the session sends no ack meanwhile.
//
// A quorum queue takes back what is on its way to a cancelled consumer, and counts
// that as a delivery. So the cancel waits until nothing is on its way: the prefetch
// is used up, or the queue is empty. The last cancel also waits for a pause in the deliveries.
func (s *session) cancel() {
	delay, cancelNow := context.WithTimeout(context.Background(), maxCancelDelay)
	s.state, s.cancelNow = consumerCancelling, cancelNow
	s.cancelIfReady()
	tag, last := s.consumerTag(), s.demand.Stop
	s.call = s.conn.Start(func() error {
		defer cancelNow()
		if last {
			s.awaitQuietPeriod(delay)
		}
		s.source.awaitEmpty(delay)
		s.beforeConsumerEnds(context.Background())
		return s.ch.Cancel(tag, false)
	})
}

// cancelIfReady ends the wait before a cancel if the prefetch is used up, or if waiting would take too much memory.
func (s *session) cancelIfReady() {
	if s.hasUnacked(s.prefetch, s.startTag) || s.overByteWindow() {
		s.cancelNow()
	}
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
		switch backlog, err := s.Backlog(ctx); {
		case err != nil:
			<-ctx.Done() // the queue cannot be counted, so the whole wait applies
		case backlog == 0:
			return
		}
		wait.Sleep(ctx, cancelPoll)
	}
}

func (s *session) consume(prefetch int) {
	s.consumersStarted++
	s.state, s.prefetch, s.startTag = consumerStarting, prefetch, s.lastTag
	tag, started := s.consumerTag(), make(chan startedConsumer, 1)
	s.started = started
	s.call = s.conn.Start(func() error {
		if err := s.ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := s.ch.Consume(s.source.conf.Queue, tag, false, false, false, false, nil)
		if err == nil {
			started <- startedConsumer{deliveries: deliveries, afterRequeue: s.source.shared.guard.consumerStarted(s)}
		}
		return err
	})
}

// onCallDone handles the end of a consume or a cancel. An error ends the session.
func (s *session) onCallDone(err error) error {
	s.call, s.cancelNow = nil, nil
	switch {
	case err != nil:
	case s.state == consumerStarting:
		started := <-s.started
		s.state, s.deliveries = consumerActive, started.deliveries
		s.mayBeOutOfOrder = started.afterRequeue && s.source.access.isExclusive()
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
