package connection

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// IdleConsumer keeps a queue in use without reading it. RabbitMQ deletes an
// auto-delete queue when its last consumer leaves, and a queue with `expires` when it
// has had none for that long. A declare does not renew a quorum queue's expiry, and
// basic.get uses up a delivery of the first message.
type IdleConsumer interface {
	State() IdleState
	// HoldsMessage reports whether the consumer has a prefetch of one, and so keeps one message from other consumers.
	HoldsMessage() bool
	Close()
}

// IdleState says whether an idle consumer still exists.
type IdleState uint8

// The states of an idle consumer.
const (
	IdleAttached IdleState = iota
	// IdleLost means that the consumer's channel or connection has ended.
	IdleLost
	IdleQueueDeleted
)

// IdlePurpose is the kind of queue that an idle consumer is for.
type IdlePurpose uint8

// The purposes of an idle consumer.
const (
	ForAutoDeleteSource IdlePurpose = iota
	ForQuorumSource
	ForRetryQueue
	ForBindingClaim
)

// StartZeroCreditConsumer starts a consumer that gets no message: by a consumer argument on
// RabbitMQ 3.13, and by AMQP 1.0 on later versions, which dropped that argument.
func (cl *Client) StartZeroCreditConsumer(ctx context.Context, queue string, purpose IdlePurpose) (IdleConsumer, error) {
	c, err := cl.Admin(ctx)
	if err != nil {
		return nil, err
	}
	if c.Major < 4 {
		return cl.startChannelConsumer(ctx, queue, amqp.Table{"x-credit": amqp.Table{"credit": int64(0), "drain": false}})
	}
	c10, err := cl.idle.Get(ctx)
	if err != nil {
		return nil, err
	}
	return c10.attach(ctx, queue, purpose)
}

// StartIdleConsumer is StartZeroCreditConsumer, or where that fails an ordinary consumer with a prefetch of one. Holding
// a message does no harm: a classic queue counts no deliveries, and a retry queue's delivery limit only returns a message early.
func (cl *Client) StartIdleConsumer(ctx context.Context, queue string, purpose IdlePurpose) (IdleConsumer, error) {
	c, err := cl.Admin(ctx)
	if err != nil {
		return nil, err
	}
	// The broker ends an AMQP 1.0 connection when its token expires, which would delete an auto-delete queue.
	if c.Major < 4 || purpose != ForAutoDeleteSource || cl.Conf.TokenFile == "" {
		if consumer, err := cl.StartZeroCreditConsumer(ctx, queue, purpose); err == nil {
			return consumer, nil
		}
	}
	return cl.startChannelConsumer(ctx, queue, nil)
}

// channelConsumer is an idle consumer on an AMQP 0-9-1 channel of its own.
type channelConsumer struct {
	conn      *Conn
	ch        *amqp.Channel
	cancels   chan string
	cancelled bool
	hasCredit bool
}

func (cl *Client) startChannelConsumer(ctx context.Context, queue string, zeroCreditArgs amqp.Table) (IdleConsumer, error) {
	return openWhereRoom(ctx, cl, cl.admin, cl.moreAdmin, func(c *Conn) (IdleConsumer, error) {
		return newChannelConsumer(ctx, c, queue, zeroCreditArgs)
	})
}

func newChannelConsumer(ctx context.Context, c *Conn, queue string, zeroCreditArgs amqp.Table) (IdleConsumer, error) {
	consumer := &channelConsumer{conn: c, cancels: make(chan string, 1), hasCredit: zeroCreditArgs == nil}
	var err error
	consumer.ch, err = c.OpenChannel(ctx, func(ch *amqp.Channel) error {
		ch.NotifyCancel(consumer.cancels)
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, "router.idle", false, false, false, false, zeroCreditArgs)
		return err
	})
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

func (c *channelConsumer) State() IdleState {
	select {
	case _, sent := <-c.cancels:
		c.cancelled = c.cancelled || sent
	default:
	}
	switch {
	case c.cancelled:
		return IdleQueueDeleted
	case c.ch.IsClosed() || !c.conn.Alive():
		return IdleLost
	default:
		return IdleAttached
	}
}

func (c *channelConsumer) HoldsMessage() bool { return c.hasCredit }

func (c *channelConsumer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), CloseTimeout)
	defer cancel()
	_ = c.conn.Call(ctx, c.ch.Close) // an error means that it is closed, or will be
}
