package source

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/internal/wait"
)

// firstPrefetch applies until a request has shown how large they are.
const firstPrefetch = 16

// listener consumes requests, and answers them on the same channel of a connection of its own. An ack
// therefore follows its answer, in the same write as a rule, and cannot reach the broker without it.
type listener struct {
	// session has the channel and the consumer, and is what the queue's autoDeleteGuard knows. It is not served:
	// the goroutine that runs receive owns its fields.
	session *session
	read    ReadQueues
	to      broker.RequestHandler
	link    *connection.Link
	sizes   sizeLimit

	// unsettled counts the requests that were handed over and are neither acked nor rejected.
	unsettled atomic.Int64
	// settledAt is when the last one was settled, in Unix nanoseconds.
	settledAt atomic.Int64

	// stop asks receive to cancel the consumer, and stopped is closed when receive has returned.
	stop    context.CancelFunc
	stopped chan struct{}
	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup
}

// Listen implements broker.RequestSource.
func (r *RequestSource) Listen(ctx context.Context, to broker.RequestHandler) (broker.Listener, error) {
	kind, err := r.prepare(ctx)
	if err != nil {
		return nil, err
	}
	l := &listener{
		session: &session{source: r.source, settings: queueSettings{kind: kind}, pendingAcks: newPendingAcks()},
		read:    r.read, to: to, stopped: make(chan struct{}),
		link: r.source.client.NewPublishingLink("router requests " + r.source.rules.Name),
	}
	if err := l.open(ctx); err != nil {
		l.link.Close()
		return nil, err
	}
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	var stopping context.Context
	stopping, l.stop = context.WithCancel(l.ctx)
	l.group.Go(func() {
		defer close(l.stopped)
		if err := l.receive(stopping); err != nil && !l.session.ch.IsClosed() {
			to.Lost(err)
		}
	})
	l.group.Go(func() { to.Lost(l.session.closeError(<-l.session.closes)) })
	return l, nil
}

func (l *listener) open(ctx context.Context) (err error) {
	s := l.session
	s.conn, err = s.source.client.Connect(ctx, l.link)
	if err != nil {
		return err
	}
	// No request is taken unless the router's user may answer it.
	if _, err := l.sizes.allows(ctx, s.conn, 1); err != nil {
		return err
	}
	s.ch, err = s.conn.OpenChannel(ctx, func(ch *amqp.Channel) error {
		s.closes = ch.NotifyClose(make(chan *amqp.Error, 1))
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.conn.Call(ctx, l.prepareConsume()); err != nil {
		return connection.Explain(err, "read queue %q: give it read permission on that name", s.source.conf.Queue)
	}
	return s.onCallDone(nil)
}

// prefetch is how many requests of the usual size the route may have pending.
func (l *listener) prefetch() int {
	source := l.session.source
	size := source.typicalSize.Load()
	if size == 0 {
		return min(source.rules.InFlight, firstPrefetch)
	}
	return min(source.rules.InFlight, max(1, broker.WindowBytes/int(size)))
}

func (l *listener) prepareConsume() func() error {
	l.session.consumersStarted++
	return l.session.prepareConsume(l.prefetch())
}

// receive hands over requests until stopping ends. It replaces the consumer when the requests' size calls for another prefetch.
func (l *listener) receive(stopping context.Context) error {
	s := l.session
	for stopping.Err() == nil {
		select {
		case d, open := <-s.deliveries:
			if !open {
				return l.onCancelled()
			}
			l.requeueSkipped(d.DeliveryTag)
			l.handOver(&d)
		case <-stopping.Done():
			continue
		}
		if want := l.prefetch(); want > s.prefetch/2 && want < 2*s.prefetch && (want == s.prefetch || want < s.source.rules.InFlight) {
			continue
		}
		if err := l.endConsumer(); err != nil || stopping.Err() != nil {
			return err
		}
		if err := s.onCallDone(<-s.conn.Start(l.prepareConsume())); err != nil {
			return connection.WithCause(err)
		}
	}
	if l.ctx.Err() != nil {
		return nil
	}
	return l.endConsumer()
}

// endConsumer cancels the consumer, and hands over what the broker had sent. A prefetch counts requests and
// not bytes, so a run of large ones can overrun the route's window. Those go back, and have not been sent on.
func (l *listener) endConsumer() error {
	s := l.session
	s.beforeConsumerEnds(l.ctx)
	tag := s.consumerTag()
	if err := <-s.conn.Start(func() error { return s.ch.Cancel(tag, false) }); err != nil {
		return connection.WithCause(err)
	}
	var kept []amqp.Delivery
	bytes := 0
	for d := range s.deliveries {
		l.requeueSkipped(d.DeliveryTag)
		if bytes > 2*broker.WindowBytes {
			_ = s.requeue(d.DeliveryTag) // as in requeueSkipped
			continue
		}
		bytes += len(d.Body)
		kept = append(kept, d)
	}
	for i := range kept {
		l.handOver(&kept[i])
		kept[i] = amqp.Delivery{}
	}
	return nil
}

// onCancelled is for a consumer that the router did not cancel. The pending requests can still be answered, so it waits for them.
func (l *listener) onCancelled() error {
	s := l.session
	if err := s.onDeliveriesClosed(); err != nil {
		return err
	}
	for l.unsettled.Load() > 0 && !s.ch.IsClosed() && l.ctx.Err() == nil {
		wait.Sleep(l.ctx, cancelPoll)
	}
	return s.endErr
}

// requeueSkipped gives back what the library dropped before this tag, as it does a delivery that comes just after its consumer's end.
func (l *listener) requeueSkipped(tag uint64) {
	for _, skipped := range l.session.skippedBefore(tag) {
		_ = l.session.requeue(skipped) // a channel that has closed has done the same
	}
}

func (l *listener) handOver(d *amqp.Delivery) {
	s := l.session
	if l.ctx.Err() != nil || s.ch.IsClosed() {
		return // the broker has it back, and it must not run twice
	}
	m, unreadable := amqpwire.DecodeRequest(*d, s.source.conf.Queue)
	s.source.noteSize(m.Size())
	from := &caller{listener: l, tag: d.DeliveryTag}
	failure := l.read.checkReplyAddress(d.ReplyTo)
	if failure == nil {
		from.replyTo = d.ReplyTo
	}
	if failure == nil && unreadable != nil {
		failure = &broker.RequestFailure{Outcome: broker.StepFailed, Summary: "the request could not be read"}
	}
	l.unsettled.Add(1)
	l.to.Request(broker.Request{Message: m, Caller: from, Failure: failure})
}

// Stop implements broker.Listener.
func (l *listener) Stop(ctx context.Context) {
	l.stop()
	select {
	case <-l.stopped:
	case <-ctx.Done():
	}
}

// Close implements broker.Listener.
func (l *listener) Close(ctx context.Context) {
	s := l.session
	l.cancel()
	ctx = context.WithoutCancel(ctx) // as in closeChannel
	s.beforeConsumerEnds(ctx)
	ctx, cancel := context.WithTimeout(ctx, connection.CloseTimeout)
	defer cancel()
	if s.settings.kind == quorumQueue && !s.ch.IsClosed() {
		wait.Sleep(ctx, ackGrace-time.Since(time.Unix(0, l.settledAt.Load())))
	}
	select {
	case <-l.stopped:
		// The broker answers this only after it has handled the answers and acks before it.
		_ = s.conn.Call(ctx, s.ch.Close) // failing that, it requeues what was not acked
	case <-ctx.Done():
	}
	l.link.Close()
	l.group.Wait()
	s.source.shared.probed.Store(nil)
}
