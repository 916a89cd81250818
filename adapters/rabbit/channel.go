package rabbit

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

// sweepInterval is how often publishes are checked for a timeout, an alarm, or
// a confirm that overtook an older one.
const sweepInterval = 100 * time.Millisecond

// maxKey is AMQP's limit on a routing key. A longer one closes the connection.
const maxKey = 255

// channel publishes with confirms, and turns the broker's answers into evidence
// for the T that each publish was made with. One goroutine uses it at a time.
//
// It reads only deferred confirmations, because NotifyPublish can report a nack
// as an ack. A return comes before its confirm, through a buffer with room for
// the whole window, so that the client never has cause to drop one.
type channel[T any] struct {
	conn    *conn
	ch      *amqp.Channel
	returns chan amqp.Return
	closes  chan *amqp.Error
	timeout time.Duration

	serial   uint64
	pending  []unconfirmed[T]
	returned map[string]struct{}
	// spent is why the channel takes no more publishes. After a timeout it takes
	// none, or those given up on and the new ones could overfill returns.
	spent *broker.Evidence
	// closeCode is the reply code with which the broker closed the channel, or 0.
	closeCode int
}

type unconfirmed[T any] struct {
	token   T
	id      string
	confirm *amqp.DeferredConfirmation
	at      time.Time
}

func openChannel[T any](ctx context.Context, c *conn, window int, timeout time.Duration) (*channel[T], error) {
	if err := c.blocked(); err != nil {
		return nil, err
	}
	p := &channel[T]{conn: c, timeout: timeout, returned: map[string]struct{}{}}
	err := c.call(ctx, func() (err error) {
		if p.ch, err = c.Channel(); err != nil {
			return err
		}
		p.returns = p.ch.NotifyReturn(make(chan amqp.Return, window))
		p.closes = p.ch.NotifyClose(make(chan *amqp.Error, 1))
		return p.ch.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// close does not wait: a blocked connection would not answer.
func (p *channel[T]) close() { p.conn.start(p.ch.Close) }

// finished reports whether the channel can be replaced.
func (p *channel[T]) finished() bool {
	return len(p.pending) == 0 && (p.spent != nil || p.ch.IsClosed() || !p.conn.Alive())
}

// encoder makes the publishing that has the given publish id.
type encoder func(id string, frameMax int) (amqp.Publishing, *message.Failure)

// send publishes, or says why it did not. It never blocks.
func (p *channel[T]) send(token T, exchange, key string, encode encoder, now time.Time) (refusal broker.Evidence, sent bool) {
	if len(key) > maxKey {
		return broker.Unsent(broker.InvalidAddress, fmt.Sprintf("the routing key is %d bytes long, and AMQP's limit is %d", len(key), maxKey)), false
	}
	p.serial++
	id := strconv.FormatUint(p.serial, 36)
	var msg amqp.Publishing
	var failure *message.Failure
	if panicked := message.CatchPanic(func() { msg, failure = encode(id, p.conn.Config.FrameSize) }); panicked != nil {
		failure = panicked
	}
	if failure != nil {
		return broker.Unsent(broker.Cause(failure.Reason), failure.Detail), false
	}
	if err := p.conn.blocked(); err != nil {
		return broker.Unavailable(err), false
	}
	switch {
	case p.spent != nil:
		return broker.Unsent(p.spent.Cause, p.spent.Detail), false
	case p.ch.IsClosed():
		return broker.Unsent(broker.ChannelClosed, "the channel has closed"), false
	}
	confirm, err := p.ch.PublishWithDeferredConfirm(exchange, key, true, false, msg)
	if err != nil {
		return broker.Unknown(broker.ChannelClosed, err.Error()), false
	}
	p.pending = append(p.pending, unconfirmed[T]{token, id, confirm, now})
	return broker.Evidence{}, true
}

// answered yields when the oldest publish has its answer. It is nil if there is none.
func (p *channel[T]) answered() <-chan struct{} {
	if p == nil || len(p.pending) == 0 {
		return nil
	}
	return p.pending[0].confirm.Done()
}

// collect reports the publishes that have ended. Without sweep it stops at the first that has not.
func (p *channel[T]) collect(sweep bool, report func(T, broker.Evidence)) {
	if p.ch.IsClosed() {
		p.collectClosed(report)
		return
	}
	now := time.Now()
	stop := false
	p.pending = slices.DeleteFunc(p.pending, func(u unconfirmed[T]) bool {
		if stop {
			return false
		}
		e, ended := p.weigh(u)
		if !ended && sweep && p.overdue(u, now) {
			e, ended = broker.Unknown(broker.TimedOut, "no confirm within "+p.timeout.String()), true
			p.spent = new(e)
		}
		if ended {
			e.Took = now.Sub(u.at)
			report(u.token, e)
		}
		stop = !ended && !sweep
		return ended
	})
}

// overdue does not count time under an alarm: the confirm comes when the alarm
// ends, and a resend would only add a copy.
func (p *channel[T]) overdue(u unconfirmed[T], now time.Time) bool {
	return now.Sub(u.at) > p.timeout && p.conn.blocked() == nil && now.Sub(*p.conn.unblocked.Load()) > p.timeout
}

// weigh reports false while the broker has not answered.
func (p *channel[T]) weigh(u unconfirmed[T]) (broker.Evidence, bool) {
	select {
	case <-u.confirm.Done():
	default:
		return broker.Evidence{}, false
	}
	if !u.confirm.Acked() {
		// The client also gives false when the channel closes, and marks it closed first.
		return broker.Declined(broker.Nacked, "RabbitMQ refused the message: a queue is full or unavailable"), !p.ch.IsClosed()
	}
	// This must follow the look at the confirm: only then is the return sure to be here.
	for range len(p.returns) {
		if id, ok := (<-p.returns).Headers[amqpwire.PublishID].(string); ok {
			p.returned[id] = struct{}{}
		}
	}
	if _, ok := p.returned[u.id]; ok {
		delete(p.returned, u.id)
		return broker.Declined(broker.NoRoute, ""), true
	}
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent}, true
}

// collectClosed reports everything. If a publish closed the channel and only one
// is unconfirmed, that is the one. If more are, they are all suspects.
func (p *channel[T]) collectClosed(report func(T, broker.Evidence)) {
	var open []unconfirmed[T]
	for _, u := range p.pending {
		if e, ended := p.weigh(u); ended {
			e.Took = time.Since(u.at)
			report(u.token, e)
		} else {
			open = append(open, u)
		}
	}
	p.pending = nil
	if len(open) == 0 {
		return
	}
	e := broker.Unknown(broker.Unreachable, errLost.Error())
	select {
	case why := <-p.closes:
		if why != nil && why.Server {
			e, p.closeCode = closedBy(why, len(open) == 1 && p.spent == nil), why.Code
		}
	case <-time.After(sweepInterval): // the client sends the reason just after it marks the channel closed
	}
	for _, u := range open {
		e.Took = time.Since(u.at)
		report(u.token, e)
	}
}

func closedBy(why *amqp.Error, alone bool) broker.Evidence {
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
		return broker.Declined(broker.Oversized, why.Reason)
	default:
		return broker.Declined(broker.Denied, why.Reason)
	}
}
