package source

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

const (
	retryTimeout = 10 * time.Second
	// maxRetryBatch is how many retries may be unconfirmed at once.
	maxRetryBatch = 512
	// stuckAfter is how long after its delay a full retry queue should have had room.
	stuckAfter = 10 * time.Second
	// tokenRenewalTime is how long after a token is renewed a denial may still be due to the old one.
	tokenRenewalTime = 10 * time.Second
)

// retrier implements broker.RetryQueues with one queue for each delay, since
// messages expire only at the head of a queue. Each is declared when it is first
// needed, and returns its messages to the source queue alone, or if they were deferred to the deferred queue.
//
// The source queue may later dead-letter a message by its routing key. So a message with a key
// of its own waits in a keyed queue, unless the broker refuses the bindings that this needs.
//
// It has no goroutine: one caller at a time gets the lock, and publishes for all who wait.
type retrier struct {
	source  *Source
	waiting *mailbox.Box[*retryRequest]
	// lock is a channel, so that a caller can wait for it and for its answer at once.
	lock    chan struct{}
	probeID string

	// lock guards these.
	channel *connection.ConfirmChannel[*retryRequest]
	checked map[retryQueueID]policyCheck
	// fullSince is when each queue began to refuse messages.
	fullSince map[retryQueueID]time.Time
	// keyedRefusedAt is when the broker last refused what a keyed queue needs.
	keyedRefusedAt time.Time
	// loginRefusedAt is when tokenExpired last failed to log in.
	loginRefusedAt time.Time
}

type retryRequest struct {
	message *message.Message
	retry   amqpwire.Retry
	queue   retryQueueID
	done    chan broker.Evidence
}

// RetryQueues returns the retry queues of the source.
func (s *Source) RetryQueues() broker.RetryQueues {
	return &retrier{
		source: s, waiting: mailbox.New[*retryRequest](), lock: make(chan struct{}, 1), probeID: rand.Text()[:8],
		checked: map[retryQueueID]policyCheck{}, fullSince: map[retryQueueID]time.Time{},
	}
}

// Schedule implements broker.Retrier.
func (r *retrier) Schedule(ctx context.Context, d *broker.Delivery, p broker.Progress, delay time.Duration) broker.Evidence {
	key := d.Message.RoutingKey()
	queue := retryQueueID{delay: delay}
	switch {
	case d.Deferred:
		queue.kind = deferredRetry
	case key != r.source.conf.Queue && len(key) <= amqpwire.MaxShortString:
		queue.kind = keyedRetry
	}
	request := &retryRequest{message: d.Message, retry: r.source.toRetry(p), queue: queue, done: make(chan broker.Evidence, 1)}
	r.waiting.Put(request)
	select {
	case e := <-request.done:
		return e
	case r.lock <- struct{}{}:
		for batch := range slices.Chunk(r.waiting.Take(), maxRetryBatch) {
			r.publish(ctx, batch)
		}
		<-r.lock
		return <-request.done
	}
}

// publish answers every request before it returns.
func (r *retrier) publish(ctx context.Context, requests []*retryRequest) {
	if err := r.prepareBatch(ctx, requests); err != nil {
		e := broker.Unavailable(err)
		if connection.IsConnectError(err) || e.Cause == broker.Denied && r.tokenExpired(ctx) {
			e.Cause = broker.Unreachable // a refused login is an outage, and Denied would have the message parked
		}
		for _, request := range requests {
			request.done <- e
		}
		return
	}
	for _, request := range requests {
		if e, sent := r.send(request); !sent {
			request.done <- e
		}
	}
	for r.channel.Answered() != nil {
		select {
		case <-r.channel.Answered():
		case <-time.After(connection.PollInterval):
		case <-ctx.Done():
			r.channel.Abandon(broker.Unknown(broker.Unreachable, ctx.Err().Error()), func(request *retryRequest, e broker.Evidence) { request.done <- e })
			r.Close()
			return
		}
		r.channel.Collect(true, func(request *retryRequest, e broker.Evidence) { r.onAnswer(ctx, request, e) })
	}
}

func (r *retrier) send(request *retryRequest) (notSent broker.Evidence, sent bool) {
	exchange, key := "", r.source.retryQueueName(request.queue)
	if request.queue.kind == keyedRetry {
		exchange, key = key, request.message.RoutingKey()
	}
	encode := func(id string, frameMax int) (amqp.Publishing, *message.Failure) {
		out, failure := amqpwire.EncodeRetry(request.message, request.retry, r.source.retryOwner(), id, frameMax)
		if failure != nil || request.queue.kind != keyedRetry {
			return out, failure
		}
		// A dead-letter queue may be bound by the source queue's name alone, which is the key after any other retry.
		out.Headers["CC"] = []any{r.source.conf.Queue}
		return amqpwire.CheckSize(&out, frameMax)
	}
	return r.channel.Send(request, exchange, key, encode, time.Now())
}

func (r *retrier) onAnswer(ctx context.Context, request *retryRequest, e broker.Evidence) {
	source, queue := r.source, request.queue
	switch {
	case e.Outcome == broker.Confirmed:
		delete(r.fullSince, queue)
	case e.Cause == broker.NoRoute:
		e.Cause, e.Detail = broker.Missing, fmt.Sprintf("retry queue %q was deleted", source.retryQueueName(queue))
		source.shared.retries.foundDeleted(source, queue)
		delete(r.checked, queue)
	case e.Cause == broker.Denied && r.tokenExpired(ctx):
		e.Cause = broker.Unreachable
	case e.Cause == broker.Nacked && r.isStuck(ctx, queue):
		e.Cause = broker.Unfit
		e.Detail = fmt.Sprintf("retry queue %q is full, and stays so while queue %q has no room for its messages", source.retryQueueName(queue), source.targetOf(queue))
	}
	request.done <- e
}

// tokenExpired tells an expired token from a missing permission. The broker denies
// an open connection in the same way for both, but refuses a new login only for the first.
func (r *retrier) tokenExpired(ctx context.Context) bool {
	client := r.source.client
	if client.Conf.TokenFile == "" {
		return false
	}
	link := client.NewLink("router testing its token")
	defer link.Close()
	if _, err := link.Get(ctx); err != nil {
		r.loginRefusedAt = time.Now()
	}
	// A new login reads the file, and so can succeed before the open connections have the new token.
	file, err := os.Stat(client.Conf.TokenFile)
	justRenewed := err == nil && time.Since(file.ModTime()).Abs() < tokenRenewalTime
	return justRenewed || time.Since(r.loginRefusedAt) < tokenRenewalTime
}

// isStuck notes that a retry queue has refused a message, and reports whether waiting will not help. A full
// source queue takes no message back, and gets no room while the route waits for the retry queue.
func (r *retrier) isStuck(ctx context.Context, queue retryQueueID) bool {
	if _, full := r.fullSince[queue]; !full {
		r.fullSince[queue] = time.Now()
	}
	if time.Since(r.fullSince[queue]) < queue.delay+stuckAfter {
		return false
	}
	target, err := r.source.client.QueueCounts(ctx, r.source.targetOf(queue))
	return err == nil && target.Messages > 0
}

// prepareBatch opens the channel and prepares the queue of each request. A request whose keyed queue is refused gets the plain one.
func (r *retrier) prepareBatch(ctx context.Context, requests []*retryRequest) error {
	if r.channel != nil && r.channel.Finished() {
		r.Close()
	}
	if r.channel == nil {
		clear(r.checked)
		var err error
		r.channel, err = connection.OpenSharedConfirmChannel[*retryRequest](ctx, r.source.client, maxRetryBatch, retryTimeout)
		if err != nil {
			return err
		}
	}
	for _, request := range requests {
		if request.queue.kind == keyedRetry && time.Since(r.keyedRefusedAt) > recheckInterval {
			err := r.prepareQueue(ctx, request.queue)
			if err == nil {
				continue
			}
			if !connection.IsRefusal(err) || r.tokenExpired(ctx) {
				return err
			}
			r.keyedRefusedAt = time.Now()
		}
		if request.queue.kind == keyedRetry {
			request.queue.kind = plainRetry
		}
		if err := r.prepareQueue(ctx, request.queue); err != nil {
			return err
		}
	}
	return nil
}

// prepareQueue makes sure that a queue exists and keeps its messages.
func (r *retrier) prepareQueue(ctx context.Context, queue retryQueueID) error {
	if queue.kind == deferredRetry {
		if !r.source.shared.retries.hasDeferredQueue() {
			delete(r.checked, deferredQueueID) // it may have been deleted since
		}
		if err := r.prepareQueue(ctx, deferredQueueID); err != nil {
			return err
		}
	}
	check := r.checked[queue]
	if time.Now().After(check.until) {
		if err := r.declare(ctx, queue); err != nil {
			return err
		}
		var err error
		check, err = r.checkPolicy(ctx, queue)
		if err != nil {
			return err
		}
		r.checked[queue] = check
	}
	return check.problem
}

func (r *retrier) declare(ctx context.Context, queue retryQueueID) error {
	name, client := r.source.retryQueueName(queue), r.source.client
	arguments := connection.OwnQueueArguments()
	if queue != deferredQueueID {
		arguments[amqp.QueueMessageTTLArg] = queue.delay.Milliseconds()
	}
	if queue.kind == keyedRetry {
		if err := r.source.bindReturnExchange(ctx); err != nil {
			return fmt.Errorf("binding queue %q to exchange %q: %w", r.source.conf.Queue, r.source.returnExchange(), err)
		}
		arguments["x-dead-letter-exchange"] = r.source.returnExchange()
	} else {
		arguments["x-dead-letter-exchange"] = ""
		arguments["x-dead-letter-routing-key"] = r.source.targetOf(queue)
	}
	arguments["x-dead-letter-strategy"] = "at-least-once"
	arguments[amqp.QueueOverflowArg] = amqp.QueueOverflowRejectPublish // without it, at-least-once is silently off
	if err := client.DeclareLastingQueue(ctx, name, arguments); err != nil {
		return fmt.Errorf("declaring retry queue %q: %w", name, err)
	}
	r.source.shared.retries.declared(r.source, queue)
	if queue.kind == keyedRetry {
		if err := client.BindFanout(ctx, name, name); err != nil {
			return fmt.Errorf("binding retry queue %q: %w", name, err)
		}
	}
	return nil
}

// Close releases the channel. No call of Schedule may be under way elsewhere.
func (r *retrier) Close() {
	if r.channel != nil {
		r.channel.Close()
		r.channel = nil
	}
}
