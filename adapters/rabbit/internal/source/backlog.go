package source

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/internal/display"
	"wasmrouter/internal/wait"
)

const (
	// idleWait is how long a batch waits for its next delivery before it asks whether the queue has any.
	idleWait = time.Second
	// maxRereads bounds how many of its own copies a move reads for each message of the backlog. A quorum
	// queue with two priorities sends two messages of the high one for each of the normal one.
	maxRereads = 4
)

// backlog reads as many messages as a queue had ready when it was opened. It implements broker.Backlog.
//
// Each batch has a consumer of its own, whose prefetch is the size of the batch and which is cancelled before
// any of it is acked. So the queue sends no message that was not asked for, however many are kept.
//
// A kept message stays unacked until the channel closes, and so returns to its place. If its queue
// might drop it then, a copy goes to the tail instead, and the original is acked.
type backlog struct {
	source   *Source
	settings queueSettings
	lease    connection.Lease
	conn     *connection.Conn
	ch       *amqp.Channel
	closes   chan *amqp.Error
	copier   *tailCopier

	// Only Fetch uses these. remaining counts the messages still to be read, and rereadsLeft the copies that may yet come in their place.
	remaining, rereadsLeft int
	// lastBatch is the size of the last batch, and rereads has the tags of the move's own copies that came with it.
	lastBatch int
	rereads   []uint64

	mu   sync.Mutex
	acks *pendingAcks
	// firstHeld is the lowest tag that stays unacked, or 0. It stands for all of them in acks, so that they take no memory.
	firstHeld uint64
	// atRisk has the deliveries that must not be returned, until they are acked.
	atRisk map[uint64]*amqp.Delivery
}

// NewBacklog returns the backlog of a route's queue.
func (f *Factory) NewBacklog(client *connection.Client, route *config.Route) broker.Backlog {
	if route.To[0].Broker == nil { // a file, which a source has no need to know
		route = &config.Route{Rules: route.Rules, From: route.From}
	}
	source := f.newSource(client, route)
	copier := &tailCopier{source: source, moveID: rand.Text()}
	return &backlog{source: source, copier: copier, acks: newPendingAcks(), atRisk: map[uint64]*amqp.Delivery{}}
}

func (b *backlog) Open(ctx context.Context, checkCopies bool) (info broker.BacklogInfo, err error) {
	s := b.source
	b.settings, err = s.prepareQueue(ctx)
	if err != nil {
		return info, err
	}
	switch {
	case b.mayBeDropped(0):
		info.Keeping, info.DeliveryLimit = broker.ByCopy, b.describeLimit()
	case b.settings.limited && b.settings.kind == quorumQueue:
		info.Keeping, info.DeliveryLimit = broker.AtCostOfDelivery, b.describeLimit()
	}
	if info.Keeping == broker.ByCopy && checkCopies {
		if err := s.client.CheckPublish(ctx, "", &s.conf.Queue); err != nil {
			return info, fmt.Errorf("%s, and it takes no copies: %w; %s", b.describeLimit(), err, limitAdvice)
		}
	}
	queue, err := s.client.SureQueueCounts(ctx, s.conf.Queue)
	if err != nil {
		return info, err
	}
	b.remaining, info.Messages = queue.Messages, uint64(queue.Messages)
	b.rereadsLeft = maxRereads * queue.Messages
	if queue.Consumers > 0 {
		info.Warnings = append(info.Warnings, fmt.Sprintf("queue %q has %s: what they hold or take is not moved, and newer messages may be moved in its place",
			s.conf.Queue, display.Plural(queue.Consumers, "other consumer")))
	}
	b.lease = s.client.ExclusiveLease(s.rules.Name)
	b.conn, err = s.client.Connect(ctx, b.lease.Link)
	if err == nil {
		b.ch, err = b.conn.OpenChannel(ctx, func(ch *amqp.Channel) error {
			b.closes = ch.NotifyClose(make(chan *amqp.Error, 1))
			return nil
		})
	}
	if err != nil {
		b.lease.Release()
	}
	return info, err
}

const limitAdvice = "if the queue allows several deliveries, show that with --from-management-url or --from-delivery-limit"

func (b *backlog) describeLimit() string {
	if b.settings.limitOrigin == limitAssumed {
		return fmt.Sprintf("queue %q is a quorum queue whose delivery limit the router cannot see", b.source.conf.Queue)
	}
	return fmt.Sprintf("queue %q has a delivery limit of %d", b.source.conf.Queue, b.settings.limit)
}

// mayBeDropped reports whether it is unsafe to return a message that its queue has had back count times.
// A limit that cannot be seen may be 0. Under one that is known, the next reader must have a delivery to spare.
func (b *backlog) mayBeDropped(count int) bool {
	switch q := &b.settings; {
	case !q.limited, q.kind == classicQueue, q.kind == maybeAutoDelete && count == 0:
		return false
	default:
		return q.limitOrigin == limitAssumed || q.limit-count < 2
	}
}

func (b *backlog) Fetch(ctx context.Context, most int) ([]*broker.Delivery, error) {
	if b.remaining == 0 {
		return nil, io.EOF
	}
	// A prefetch counts messages and not bytes, so the batches grow only as their sizes become known.
	fit := broker.WindowBytes / 2 / int(max(b.source.typicalSize.Load(), 1))
	most = max(1, min(most, b.remaining, fit, 8*b.lastBatch))
	take := b.consume
	if b.settings.kind == maybeAutoDelete {
		take = b.get
	}
	batch, err := take(ctx, most)
	b.remaining, b.lastBatch = b.remaining-len(batch), max(len(batch), b.lastBatch/2)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	if keepErr := b.keepRereads(ctx); keepErr != nil {
		return batch, keepErr
	}
	return batch, err
}

// keepRereads gives the queue back the move's own copies. Their priority has put them before messages that are still to be read.
func (b *backlog) keepRereads(ctx context.Context) error {
	tags := b.rereads
	if len(tags) == 0 {
		return nil
	}
	b.rereads, b.rereadsLeft = nil, b.rereadsLeft-len(tags)
	if err := b.Settle(context.WithoutCancel(ctx), nil, tags); err != nil || b.rereadsLeft >= 0 {
		return err
	}
	return fmt.Errorf("queue %q keeps sending the copies of messages that stay, so the rest cannot be reached: move those of high priority first", b.source.conf.Queue)
}

// get is for a queue that may be deleted when its last consumer ends. It is slower, and is no consumer.
func (b *backlog) get(ctx context.Context, most int) (batch []*broker.Delivery, _ error) {
	for bytes := 0; len(batch)+len(b.rereads) < most && bytes < broker.WindowBytes/2 && ctx.Err() == nil; {
		var d amqp.Delivery
		var found bool
		if err := <-b.conn.Start(func() (err error) {
			d, found, err = b.ch.Get(b.source.conf.Queue, false)
			return err
		}); err != nil {
			return batch, err
		}
		if !found {
			return batch, io.EOF
		}
		batch, bytes = b.accept(batch, &d), bytes+len(d.Body)
	}
	return batch, nil
}

// consume heeds ctx only while nothing arrives, because a quorum queue counts a delivery for what is on its way at a cancel.
func (b *backlog) consume(ctx context.Context, most int) (batch []*broker.Delivery, err error) {
	tag := fmt.Sprintf("router.%s.%d", b.source.rules.Name, b.remaining+b.rereadsLeft)
	var deliveries <-chan amqp.Delivery
	if err := <-b.conn.Start(func() (err error) {
		if err := b.ch.Qos(most, 0, false); err != nil {
			return err
		}
		deliveries, err = b.ch.Consume(b.source.conf.Queue, tag, false, false, false, false, nil)
		return err
	}); err != nil {
		return nil, err
	}
	idle := time.NewTicker(idleWait)
	defer idle.Stop()
	received := func() int { return len(batch) + len(b.rereads) }
	for atLastTick := 0; received() < most && err == nil; {
		select {
		case d, open := <-deliveries:
			if !open {
				return batch, errors.New("RabbitMQ ended the consumer, as it does when a queue is deleted")
			}
			batch = b.accept(batch, &d)
		case <-idle.C:
			if received() == atLastTick {
				err = b.whyIdle(ctx)
			}
			atLastTick = received()
		}
	}
	if cancelErr := <-b.conn.Start(func() error { return b.ch.Cancel(tag, false) }); cancelErr != nil {
		return batch, cancelErr
	}
	for d := range deliveries {
		batch = b.accept(batch, &d)
	}
	if errors.Is(err, io.EOF) && received() > 0 {
		err = nil // more may have been on their way, so only an empty batch shows the end
	}
	return batch, err
}

// whyIdle returns nil if a delivery may still come, and io.EOF if the queue is empty.
func (b *backlog) whyIdle(ctx context.Context) error {
	queue, err := b.source.client.QueueCounts(context.WithoutCancel(ctx), b.source.conf.Queue)
	switch {
	case err != nil:
		return err
	case queue.Messages == 0 && queue.Consumers > 0: // a queue that is slow to answer is reported as empty and unused
		return io.EOF
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return errors.New("it sends none of its messages, as when another consumer is its single active one")
	default:
		return ctx.Err()
	}
}

// accept appends a delivery to the batch, or to rereads if it is one of the move's own copies.
func (b *backlog) accept(batch []*broker.Delivery, d *amqp.Delivery) []*broker.Delivery {
	amqpwire.RestoreAddress(d)
	isOwnCopy := amqpwire.TakeMoveID(d) == b.copier.moveID
	out := b.source.decode(d, &b.settings)
	// Under a duplicate key from its content, a stream would take it for an equal message that an earlier move has sent.
	_, _ = rand.Read(out.Identity[:])
	out.IdentityIsContent, out.IdentityWithoutID = false, nil
	if b.source.conf.DeadLetters {
		out.Message.Headers = amqpwire.TrimDeathHistory(out.Message.Headers)
		out.Message, out.Death = message.ReadDeadLetter(out.Message)
		out.Redriven = true // or the route would take it for a failure
	}
	atRisk := b.mayBeDropped(deliveryCount(d))
	out.Limited = atRisk
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, tag := range b.acks.skippedBefore(d.DeliveryTag) {
		b.acks.add(tag, 0)
		b.hold(tag)
	}
	b.acks.add(d.DeliveryTag, 0)
	if atRisk {
		b.atRisk[d.DeliveryTag] = d
	}
	if isOwnCopy {
		b.rereads = append(b.rereads, d.DeliveryTag)
		return batch
	}
	return append(batch, out)
}

// hold leaves a delivery unacked. The caller holds mu.
func (b *backlog) hold(tag uint64) {
	if b.firstHeld != 0 {
		b.acks.remove(max(tag, b.firstHeld))
	}
	b.firstHeld = min(tag, cmp.Or(b.firstHeld, tag))
}

func (b *backlog) Settle(ctx context.Context, moved, kept []uint64) error {
	var toCopy []*amqp.Delivery
	b.mu.Lock()
	for _, tag := range kept {
		if d := b.atRisk[tag]; d != nil {
			toCopy = append(toCopy, d)
		} else {
			b.hold(tag)
		}
	}
	b.mu.Unlock()
	if err := b.ack(moved); err != nil {
		return err
	}
	copied, err := b.copier.copyAll(ctx, toCopy)
	if err != nil {
		err = fmt.Errorf("%s, and it did not take a copy of a message that stays: %w; %s", b.describeLimit(), err, limitAdvice)
	}
	return errors.Join(err, b.ack(copied))
}

func (b *backlog) ack(tags []uint64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, tag := range tags {
		delete(b.atRisk, tag)
		b.acks.queueAck(tag)
	}
	if b.ch.IsClosed() {
		return b.explain(connection.ErrLost)
	}
	defer time.AfterFunc(connection.CallTimeout, b.conn.Break).Stop()
	if err := b.acks.sendAcks(b.ch); err != nil {
		return b.explain(err)
	}
	return nil
}

// explain adds the broker's reason, such as a consumer timeout, if that has closed the channel.
func (b *backlog) explain(err error) error {
	select {
	case why := <-b.closes:
		if why != nil {
			err = why
		}
	default:
	}
	return fmt.Errorf("reading queue %q: %w", b.source.conf.Queue, err)
}

func (b *backlog) Close(ctx context.Context) error {
	defer b.lease.Release()
	wait.Sleep(ctx, b.acks.graceLeft())
	var errs []error
	if b.ch.IsClosed() || <-b.conn.Start(b.ch.Close) != nil {
		errs = append(errs, fmt.Errorf("the channel to queue %q ended early, so the queue may still have some of the messages that were moved", b.source.conf.Queue))
	}
	if len(b.atRisk) > 0 {
		returned := &broker.AtRiskError{}
		for _, tag := range slices.Sorted(maps.Keys(b.atRisk)) {
			returned.Deliveries = append(returned.Deliveries, b.source.decode(b.atRisk[tag], &b.settings))
		}
		errs = append(errs, returned)
	}
	return errors.Join(append(errs, b.copier.close(ctx))...)
}
