package rabbit

import (
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine"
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
	// call is the consume or cancel that is under way, and started has what a consume made.
	call    <-chan error
	started <-chan (<-chan amqp.Delivery)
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
	return min(s.limit, max(1, engine.WindowBytes/int(max(s.source.typicalSize.Load(), 1))))
}

// steer brings the consumer into line with the limit. While it is patient it
// waits for held deliveries to be settled, so that the next consumer gets the whole window.
func (s *session) steer(patient bool) {
	switch {
	case s.call != nil, s.deliveries != nil && s.cancelled, s.ending != nil:
	case s.deliveries != nil:
		if s.misfit() {
			s.cancel()
		}
	case s.limit == engine.Stop:
		s.due = nil
		s.Exhausted()
	case s.wanted() > len(s.held) && s.bytes < engine.WindowBytes && (len(s.held) == 0 || !patient):
		s.consume(s.wanted() - len(s.held))
	}
}

func (s *session) misfit() bool {
	wanted := s.wanted()
	switch {
	case s.source.rules.Ordered:
		// Its one held delivery stops the flow, and the next owner goes by the count of consumers.
		return s.limit == engine.Stop
	case s.prefetch > s.limit:
		return true
	case s.bytes > engine.WindowBytes+engine.WindowBytes/2:
		return len(s.held) > 1
	default:
		// A restart is worth it only for a real gain, and when it can have that gain.
		return wanted > s.prefetch+s.prefetch/2 && (s.floor > s.inherited || wanted-len(s.held) > 2*s.prefetch)
	}
}

func (s *session) consumerTag() string {
	return "router." + s.source.rules.Deployment + "." + s.source.rules.Name + "." + strconv.Itoa(s.serial)
}

// cancel does not wait, since the answer comes behind all that the broker has already sent.
func (s *session) cancel() {
	s.cancelled = true
	tag := s.consumerTag()
	s.call = s.conn.start(func() error { return s.ch.Cancel(tag, false) })
}

func (s *session) consume(prefetch int) {
	s.serial++
	s.prefetch, s.inherited, s.cancelled = prefetch, s.last, false
	tag, started := s.consumerTag(), make(chan (<-chan amqp.Delivery), 1)
	s.started = started
	s.call = s.conn.start(func() error {
		if err := s.ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := s.ch.Consume(s.source.conf.Queue, tag, false, false, false, false, nil)
		started <- deliveries
		return err
	})
}

// called takes in the end of a consume or a cancel.
func (s *session) called(err error) error {
	s.call = nil
	if err == nil && !s.cancelled {
		s.deliveries = <-s.started
	}
	return err
}
