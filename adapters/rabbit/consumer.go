package rabbit

import (
	"context"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

const (
	// lullWait bounds the wait before a cancel, and lullPoll is how often the queue is looked at in it.
	lullWait = 2 * time.Second
	lullPoll = 50 * time.Millisecond
)

// consumer is a session's subscription. A prefetch is fixed when a consumer
// starts, so a new limit means cancelling one and starting the next. Deliveries
// stay held and ackable across that, and it costs none of them a delivery.
type consumer struct {
	// deliveries is nil when there is no consumer. After a cancel it closes once it is empty.
	deliveries <-chan amqp.Delivery
	serial     int
	prefetch   int
	// inherited is the last delivery tag from before this consumer.
	inherited uint64
	cancelled bool
	// hurry ends the wait before a cancel. It is nil unless one is under way.
	hurry context.CancelFunc
	// call is the consume or cancel that is under way, and started has what a consume made.
	call    <-chan error
	started <-chan startedConsumer
	// mayBeOutOfOrder means that an ordered route must give its next delivery back, to get the head of the queue.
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

// wanted is how many deliveries both windows allow.
func (s *session) wanted() int {
	return min(s.demand.Limit, max(1, broker.WindowBytes/int(max(s.source.typicalSize.Load(), 1))))
}

// steer brings the consumer into line with the limit. While it is patient it
// waits for held deliveries to be settled, so that the next consumer gets the whole window.
func (s *session) steer(patient bool) {
	switch {
	case s.hurry != nil:
		if s.spent() || s.overrun() {
			s.hurry()
		}
	case s.call != nil, s.deliveries != nil && s.cancelled, s.ending != nil:
	case s.deliveries != nil:
		if s.misfit() {
			s.cancel()
		}
	case s.demand.Stop:
		s.due = nil
		s.Report(broker.Exhausted{})
	case s.due != nil && s.waiting == nil:
	case s.wanted() > len(s.held) && s.bytes < broker.WindowBytes && (len(s.held) == 0 || !patient):
		s.consume(s.wanted() - len(s.held))
	}
}

func (s *session) misfit() bool {
	wanted := s.wanted()
	switch {
	case s.source.rules.Ordered:
		// Its one held delivery stops the flow, and the next owner goes by the count of consumers.
		return s.demand.Stop
	case s.prefetch > s.demand.Limit:
		return true
	case s.overrun():
		return len(s.held) > 1
	default:
		// A restart is worth it only for a real gain, and when it can have that gain.
		return wanted > s.prefetch+s.prefetch/2 && (s.floor > s.inherited || wanted-len(s.held) > 2*s.prefetch)
	}
}

func (s *session) overrun() bool { return s.bytes > broker.WindowBytes+broker.WindowBytes/2 }

// spent reports whether the consumer has had all that its prefetch allows until the next ack.
func (s *session) spent() bool { return s.owesAcks(s.prefetch, s.inherited) }

func (s *session) consumerTag() string {
	return "router." + s.source.rules.Deployment + "." + s.source.rules.Name + "." + strconv.Itoa(s.serial)
}

// cancel ends the consumer in the background, and the session sends no ack meanwhile.
//
// A quorum queue takes back what is on its way to a cancelled consumer, and counts
// that as a delivery. So the cancel waits until nothing is on its way: the
// prefetch is spent, or the queue is empty. The last cancel also waits for producers to leave a gap.
func (s *session) cancel() {
	s.cancelled = true
	lull, hurry := context.WithTimeout(context.Background(), lullWait)
	if s.hurry = hurry; s.spent() || s.overrun() {
		hurry()
	}
	tag, last := s.consumerTag(), s.demand.Stop
	s.call = s.conn.start(func() error {
		defer hurry()
		if last {
			s.awaitGap(lull)
		}
		s.source.awaitEmpty(lull)
		s.guardQueue(context.Background())
		return s.ch.Cancel(tag, false)
	})
}

// guardQueue precedes whatever ends the consumer, so that an auto-delete queue is not left without one.
func (s *session) guardQueue(ctx context.Context) {
	s.source.shared.guard.consumerEnding(ctx, s)
	s.source.shared.consumerEnded.Store(true)
}

// awaitGap returns once no delivery has come for a moment, or ctx ends.
func (s *session) awaitGap(ctx context.Context) {
	for before := s.arrivals.Load(); wait.Sleep(ctx, lullPoll); {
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
		queue, err := s.broker.peek(ctx, s.conf.Queue)
		switch {
		case err == nil && queue.Messages == 0:
			return
		case err != nil:
			<-ctx.Done() // the queue cannot be looked at, so only time will tell
		}
		wait.Sleep(ctx, lullPoll)
	}
}

func (s *session) consume(prefetch int) {
	s.serial++
	s.prefetch, s.inherited, s.cancelled = prefetch, s.last, false
	tag, started := s.consumerTag(), make(chan startedConsumer, 1)
	s.started = started
	s.call = s.conn.start(func() error {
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

// called takes in the end of a consume or a cancel.
func (s *session) called(err error) error {
	s.call, s.hurry = nil, nil
	if err == nil && !s.cancelled {
		started := <-s.started
		s.deliveries, s.mayBeOutOfOrder = started.deliveries, started.afterRequeue && s.source.rules.Ordered
	}
	return err
}
