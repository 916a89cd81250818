package connection

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// ConfirmChannel publishes with confirms, and turns the broker's answers into evidence
// for the T that each publish was made with. One goroutine uses it at a time.
//
// It reads only deferred confirmations, because NotifyPublish can report a nack
// as an ack. A return comes before its confirm, through a buffer with room for
// the whole window, so that the library never has cause to drop one.
type ConfirmChannel[T any] struct {
	conn    *Conn
	ch      *amqp.Channel
	returns chan amqp.Return
	closes  chan *amqp.Error
	timeout time.Duration

	serial   uint64
	pending  []unconfirmed[T]
	returned map[string]struct{}
	// timedOut is set once a publish has timed out. The channel then takes no more, since
	// the returns of the old and the new publishes together could overfill the buffer.
	timedOut *broker.Evidence
	// CloseCode is the reply code with which the broker closed the channel, or 0.
	CloseCode int
}

type unconfirmed[T any] struct {
	token   T
	id      string
	confirm *amqp.DeferredConfirmation
	at      time.Time
}

// OpenConfirmChannel opens a channel for at most window unconfirmed publishes.
func OpenConfirmChannel[T any](ctx context.Context, conn *Conn, window int, timeout time.Duration) (*ConfirmChannel[T], error) {
	if err := conn.Blocked(); err != nil {
		return nil, err
	}
	c := &ConfirmChannel[T]{conn: conn, timeout: timeout, returned: map[string]struct{}{}}
	var err error
	c.ch, err = conn.OpenChannel(ctx, func(ch *amqp.Channel) error {
		c.returns = ch.NotifyReturn(make(chan amqp.Return, window))
		c.closes = ch.NotifyClose(make(chan *amqp.Error, 1))
		return ch.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// OpenSharedConfirmChannel is OpenConfirmChannel on a connection that publishers share.
func OpenSharedConfirmChannel[T any](ctx context.Context, cl *Client, window int, timeout time.Duration) (*ConfirmChannel[T], error) {
	return openWhereRoom(ctx, cl, cl.publishing, cl.morePublishing, func(c *Conn) (*ConfirmChannel[T], error) {
		return OpenConfirmChannel[T](ctx, c, window, timeout)
	})
}

// Room is how many more publishes may be unconfirmed. Beyond that, a return could be dropped and its message taken for confirmed.
func (c *ConfirmChannel[T]) Room() int { return cap(c.returns) - len(c.pending) }

// Blocked returns an error while an alarm blocks the connection.
func (c *ConfirmChannel[T]) Blocked() error { return c.conn.Blocked() }

// Abandon reports every unconfirmed publish with the same evidence.
func (c *ConfirmChannel[T]) Abandon(e broker.Evidence, report func(T, broker.Evidence)) {
	for _, u := range c.pending {
		report(u.token, e)
	}
	c.pending = nil
}

// Close does not wait: a blocked connection would not answer.
func (c *ConfirmChannel[T]) Close() { c.conn.Start(c.ch.Close) }

// Finished reports whether the channel can be replaced.
func (c *ConfirmChannel[T]) Finished() bool {
	return len(c.pending) == 0 && (c.timedOut != nil || c.ch.IsClosed() || !c.conn.Alive())
}

// Encoder makes the publishing that has the given publish id.
type Encoder func(id string, frameMax int) (amqp.Publishing, *message.Failure)

// Send publishes, or says why it did not. It never blocks.
func (c *ConfirmChannel[T]) Send(token T, exchange, key string, encode Encoder, now time.Time) (notSent broker.Evidence, sent bool) {
	if len(key) > amqpwire.MaxShortString {
		return broker.Unsent(broker.InvalidAddress, fmt.Sprintf("the routing key is %d bytes long, and AMQP's limit is %d", len(key), amqpwire.MaxShortString)), false
	}
	c.serial++
	id := strconv.FormatUint(c.serial, 36)
	var msg amqp.Publishing
	var failure *message.Failure
	if panicked := message.CatchPanic(func() { msg, failure = encode(id, c.conn.Config.FrameSize) }); panicked != nil {
		failure = panicked
	}
	if failure != nil {
		return broker.Unsent(broker.Cause(failure.Reason), failure.Detail), false
	}
	if err := c.conn.Blocked(); err != nil {
		return broker.Unavailable(err), false
	}
	switch {
	case c.timedOut != nil:
		return broker.Unsent(c.timedOut.Cause, c.timedOut.Detail), false
	case c.ch.IsClosed():
		return broker.Unsent(broker.ChannelClosed, "the channel has closed"), false
	}
	confirm, err := c.ch.PublishWithDeferredConfirm(exchange, key, true, false, msg)
	if err != nil {
		return broker.Unknown(broker.ChannelClosed, err.Error()), false
	}
	c.pending = append(c.pending, unconfirmed[T]{token, id, confirm, now})
	return broker.Evidence{}, true
}

// Answered yields when the oldest publish has its answer. It is nil if there is none.
func (c *ConfirmChannel[T]) Answered() <-chan struct{} {
	if c == nil || len(c.pending) == 0 {
		return nil
	}
	return c.pending[0].confirm.Done()
}

// Collect reports the publishes that have ended. With all, it also finds those that timed out, and
// confirms that overtook an older one. Without, it stops at the first publish that has not ended.
func (c *ConfirmChannel[T]) Collect(all bool, report func(T, broker.Evidence)) {
	if c.ch.IsClosed() {
		c.collectClosed(report)
		return
	}
	now := time.Now()
	stop := false
	c.pending = slices.DeleteFunc(c.pending, func(u unconfirmed[T]) bool {
		if stop {
			return false
		}
		e, ended := c.outcome(u)
		if !ended && all && c.overdue(u, now) {
			e, ended = broker.Unknown(broker.TimedOut, "no confirm within "+c.timeout.String()), true
			c.timedOut = new(e)
		}
		if ended {
			e.Took = now.Sub(u.at)
			report(u.token, e)
		}
		stop = !ended && !all
		return ended
	})
}

// overdue does not count time under an alarm: the confirm comes when the alarm
// ends, and a resend would only add a copy.
func (c *ConfirmChannel[T]) overdue(u unconfirmed[T], now time.Time) bool {
	return now.Sub(u.at) > c.timeout && c.conn.Blocked() == nil && now.Sub(*c.conn.unblocked.Load()) > c.timeout
}

// outcome returns the evidence for a publish, or false while the broker has not answered.
func (c *ConfirmChannel[T]) outcome(u unconfirmed[T]) (broker.Evidence, bool) {
	select {
	case <-u.confirm.Done():
	default:
		return broker.Evidence{}, false
	}
	if !u.confirm.Acked() {
		// The library also gives false when the channel closes, and marks it closed first.
		return broker.Declined(broker.Nacked, "RabbitMQ refused the message: a queue is full or unavailable"), !c.ch.IsClosed()
	}
	// This must follow the check of the confirm: only then is the return sure to be here.
	for range len(c.returns) {
		if id, ok := (<-c.returns).Headers[amqpwire.PublishID].(string); ok {
			c.returned[id] = struct{}{}
		}
	}
	if _, ok := c.returned[u.id]; ok {
		delete(c.returned, u.id)
		return broker.Declined(broker.NoRoute, ""), true
	}
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent}, true
}

// collectClosed reports everything. If a publish closed the channel and only one
// is unconfirmed, that is the one. If more are, any of them may be the cause.
func (c *ConfirmChannel[T]) collectClosed(report func(T, broker.Evidence)) {
	var unanswered []unconfirmed[T]
	for _, u := range c.pending {
		if e, ended := c.outcome(u); ended {
			e.Took = time.Since(u.at)
			report(u.token, e)
		} else {
			unanswered = append(unanswered, u)
		}
	}
	c.pending = nil
	if len(unanswered) == 0 {
		return
	}
	e := broker.Unknown(broker.Unreachable, ErrLost.Error())
	select {
	case why := <-c.closes:
		if why != nil && why.Server {
			e, c.CloseCode = closeEvidence(why, len(unanswered) == 1 && c.timedOut == nil), why.Code
		}
	case <-time.After(PollInterval): // the library sends the reason just after it marks the channel closed
	}
	for _, u := range unanswered {
		e.Took = time.Since(u.at)
		report(u.token, e)
	}
}

// closeEvidence is for the publishes that were unconfirmed when the broker closed their channel. alone means that there was only one.
func closeEvidence(why *amqp.Error, alone bool) broker.Evidence {
	switch {
	case why.Code == amqp.NotFound:
		return broker.Unknown(broker.Missing, why.Reason)
	case why.Code == amqp.InternalError && !alone:
		return broker.Unknown(broker.ChannelClosed, why.Reason) // as when a stream cannot convert a message
	case why.Code != amqp.PreconditionFailed && why.Code != amqp.AccessRefused:
		return broker.Unknown(broker.Unreachable, why.Reason)
	case !alone:
		return broker.Unknown(broker.ChannelClosed, why.Reason)
	case why.Code == amqp.PreconditionFailed:
		// Encoding removes every other cause. The size limit is not announced.
		e := broker.Declined(broker.Oversized, why.Reason)
		e.BodyAlone = true
		return e
	default:
		return broker.Declined(broker.Denied, why.Reason)
	}
}
