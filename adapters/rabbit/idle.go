package rabbit

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// An idle consumer keeps a queue in use without reading it. RabbitMQ deletes an
// auto-delete queue when its last consumer leaves, and a queue with `expires` when it
// has had none for that long. A declare does not renew a quorum queue's expiry, and
// basic.get uses up a delivery of the first message.
type idleConsumer interface {
	state() idleState
	// takesOne reports whether the consumer holds a message while it lasts.
	takesOne() bool
	close()
}

type idleState uint8

const (
	idleAttached idleState = iota
	// idleLost means that the consumer's channel or connection has ended.
	idleLost
	idleQueueDeleted
)

// idlePurpose is the kind of queue that an idle consumer is for.
type idlePurpose uint8

const (
	forAutoDeleteSource idlePurpose = iota
	forQuorumSource
	forRetryQueue
)

// takenFor is how long an idle consumer that takes a message is kept before it is replaced.
const takenFor = 10 * time.Second

// startCreditless starts a consumer that gets no message: by a consumer argument on
// RabbitMQ 3.13, and by AMQP 1.0 on later versions, which dropped that argument.
func (b *Broker) startCreditless(ctx context.Context, queue string, purpose idlePurpose) (idleConsumer, error) {
	c, err := b.connect(ctx, b.admin)
	if err != nil {
		return nil, err
	}
	if c.major < 4 {
		return startChannelConsumer(ctx, c, queue, amqp.Table{"x-credit": amqp.Table{"credit": int64(0), "drain": false}})
	}
	c10, err := b.idle.Get(ctx)
	if err != nil {
		return nil, err
	}
	return c10.attach(ctx, queue, purpose)
}

// startIdleConsumer is startCreditless, or where that fails an ordinary consumer with a prefetch of one.
// A classic queue counts no deliveries, and a retry queue's delivery limit only returns a message early.
func (b *Broker) startIdleConsumer(ctx context.Context, queue string, purpose idlePurpose) (idleConsumer, error) {
	c, err := b.connect(ctx, b.admin)
	if err != nil {
		return nil, err
	}
	// The broker ends an AMQP 1.0 connection when its token expires, which would delete an auto-delete queue.
	if c.major < 4 || purpose != forAutoDeleteSource || b.conf.TokenFile == "" {
		if consumer, err := b.startCreditless(ctx, queue, purpose); err == nil {
			return consumer, nil
		}
	}
	return startChannelConsumer(ctx, c, queue, nil)
}

// channelConsumer is an idle consumer on an AMQP 0-9-1 channel of its own.
type channelConsumer struct {
	conn      *conn
	ch        *amqp.Channel
	cancels   chan string
	cancelled bool
	hasCredit bool
}

func startChannelConsumer(ctx context.Context, c *conn, queue string, noCredit amqp.Table) (idleConsumer, error) {
	consumer := &channelConsumer{conn: c, cancels: make(chan string, 1), hasCredit: noCredit == nil}
	var err error
	consumer.ch, err = lastingChannel(ctx, c, func(ch *amqp.Channel) error {
		ch.NotifyCancel(consumer.cancels)
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, "router.idle", false, false, false, false, noCredit)
		return err
	})
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

func (c *channelConsumer) state() idleState {
	select {
	case _, sent := <-c.cancels:
		c.cancelled = c.cancelled || sent
	default:
	}
	switch {
	case c.cancelled:
		return idleQueueDeleted
	case c.ch.IsClosed() || !c.conn.Alive():
		return idleLost
	default:
		return idleAttached
	}
}

func (c *channelConsumer) takesOne() bool { return c.hasCredit }

func (c *channelConsumer) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = c.conn.call(ctx, c.ch.Close) // an error means that it is closed, or will be
}

// lastingChannel opens a channel and prepares it. After a failure it leaves none behind on a connection that lives on.
func lastingChannel(ctx context.Context, c *conn, prepare func(*amqp.Channel) error) (*amqp.Channel, error) {
	opened := make(chan *amqp.Channel, 1)
	err := c.call(ctx, func() error {
		defer close(opened)
		ch, err := c.Channel()
		if err != nil {
			return err
		}
		err = prepare(ch)
		opened <- ch
		return err
	})
	if err == nil {
		return <-opened, nil
	}
	c.start(func() error {
		if ch, ok := <-opened; ok {
			return ch.Close()
		}
		return nil
	})
	return nil, err
}

// idleSlot has at most one idle consumer. Its owner guards it.
type idleSlot struct {
	consumer idleConsumer
	since    time.Time
}

// state is idleLost for an empty slot.
func (s *idleSlot) state() idleState {
	if s.consumer == nil {
		return idleLost
	}
	return s.consumer.state()
}

func (s *idleSlot) takesOne() bool { return s.consumer != nil && s.consumer.takesOne() }

// needsReplacing reports whether the slot lacks a consumer, or has one that has kept a message for long enough.
func (s *idleSlot) needsReplacing() bool {
	return s.state() != idleAttached || s.takesOne() && time.Since(s.since) > takenFor
}

// replace starts the new consumer before it ends the old, so that the queue is never without one.
func (s *idleSlot) replace(ctx context.Context, b *Broker, queue string, purpose idlePurpose) error {
	next, err := b.startIdleConsumer(ctx, queue, purpose)
	if err != nil {
		return err
	}
	s.set(next)
	return nil
}

func (s *idleSlot) set(next idleConsumer) {
	s.clear()
	s.consumer, s.since = next, time.Now()
}

func (s *idleSlot) clear() {
	if s.consumer != nil {
		s.consumer.close()
		s.consumer = nil
	}
}
