package source

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// caller is one request that a listener has handed over.
type caller struct {
	listener *listener
	tag      uint64
	// replyTo is empty if the request has no address that may be used.
	replyTo string
}

// Answer implements broker.Caller.
func (c *caller) Answer(m *message.Message) *broker.RequestFailure {
	if failure := c.send(m); failure != nil {
		return failure
	}
	_ = c.listener.session.ch.Ack(c.tag, false) // if the channel has closed, the listener reports that
	c.settled()
	return nil
}

// Fail implements broker.Caller.
func (c *caller) Fail(reply *message.Message) {
	if reply != nil && c.replyTo != "" {
		_ = c.send(reply) // the request has failed either way
	}
	_ = c.listener.session.ch.Reject(c.tag, false) // as in Answer
	c.settled()
}

func (c *caller) settled() {
	c.listener.settledAt.Store(time.Now().UnixNano())
	c.listener.unsettled.Add(-1)
}

// send publishes to the default exchange, which drops the message if the caller has gone.
func (c *caller) send(m *message.Message) *broker.RequestFailure {
	l := c.listener
	conn := l.session.conn
	if err := conn.Blocked(); err != nil {
		return &broker.RequestFailure{Outcome: broker.ConnectionLost, Summary: err.Error()}
	}
	out, failure := amqpwire.EncodeAnswer(m, c.replyTo, conn.Config.FrameSize)
	if failure != nil {
		return &broker.RequestFailure{Outcome: broker.AnswerTooLarge, Summary: "the answer's headers are over RabbitMQ's frame_max"}
	}
	fits, err := l.sizes.allows(l.ctx, conn, len(out.Body))
	switch {
	case err != nil:
		return &broker.RequestFailure{Outcome: broker.ConnectionLost, Summary: err.Error()}
	case !fits:
		return &broker.RequestFailure{Outcome: broker.AnswerTooLarge, Summary: "the answer is over RabbitMQ's max_message_size"}
	}
	if err := l.session.ch.Publish("", c.replyTo, false, false, out); err != nil {
		return &broker.RequestFailure{Outcome: broker.ConnectionLost, Summary: connection.ErrLost.Error()}
	}
	return nil
}

// leastTrial is the smallest size that a sizeLimit tries first.
const leastTrial = 4096

// sizeLimit is what is known of the broker's max_message_size, which it does not announce. A larger answer
// would close the channel, and every pending request would go back to the queue and run again.
type sizeLimit struct {
	mu sync.Mutex
	// fits is the largest size that the broker has taken, and refused the smallest that it has not, or 0.
	fits, refused int
}

// allows reports whether a body of that size may be published. If that is not known, it
// tries the next power of two on another channel, and failing that the size itself.
func (l *sizeLimit) allows(ctx context.Context, conn *connection.Conn, size int) (bool, error) {
	for {
		l.mu.Lock()
		fits, refused := l.fits, l.refused
		l.mu.Unlock()
		if size <= fits || refused > 0 && size >= refused {
			return size <= fits, nil
		}
		trial := max(leastTrial, 1<<bits.Len(uint(size-1)))
		if refused > 0 && trial >= refused {
			trial = size
		}
		if err := l.try(ctx, conn, trial); err != nil {
			return false, err
		}
	}
}

func (l *sizeLimit) try(ctx context.Context, conn *connection.Conn, size int) error {
	ctx, cancel := context.WithTimeout(ctx, connection.CloseTimeout)
	defer cancel()
	fits, err := conn.TrySize(ctx, size)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
	case fits:
		l.fits = max(l.fits, size)
	case l.refused == 0 || size < l.refused:
		l.refused = size
	}
	return err
}
