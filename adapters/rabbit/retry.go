package rabbit

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

const (
	retryTimeout = 10 * time.Second
	// recheckInterval is how long a look at a retry queue's policy is relied on.
	recheckInterval = 30 * time.Second
	// reprobeInterval takes its place after a probe that found the queue fit, since a probe costs the broker a queue.
	reprobeInterval = 5 * time.Minute
	// stuckAfter is how long after its delay a full retry queue should have had room.
	stuckAfter = 10 * time.Second
)

// Retrier implements broker.Retrier with one queue for each delay, since
// messages expire only at the head of a queue. Each is declared when it is first
// needed, and returns its messages to the source queue alone.
//
// The source queue may later dead-letter a message by its routing key. So a message with a key
// of its own waits in a keyed queue, unless the broker refuses the bindings that this needs.
//
// It has no goroutine: callers take turns, and each publishes for all who wait.
type Retrier struct {
	source  *Source
	waiting *mailbox.Box[*delayed]
	turn    chan struct{}
	probeID string

	// These belong to whoever has the turn.
	channel *channel[*delayed]
	checked map[retryQueueID]policyCheck
	// fullSince is when each queue began to refuse messages.
	fullSince map[retryQueueID]time.Time
	// keyedRefusedAt is when the broker last refused what a keyed queue needs.
	keyedRefusedAt time.Time
}

// policyCheck is a look at a retry queue that was declared. unfit is nil if the queue keeps its messages.
type policyCheck struct {
	until time.Time
	unfit error
}

type delayed struct {
	message *message.Message
	retry   amqpwire.Retry
	queue   retryQueueID
	done    chan broker.Evidence
}

// Retrier returns the retry queues of the source.
func (s *Source) Retrier() broker.RetryQueues {
	return &Retrier{
		source: s, waiting: mailbox.New[*delayed](), turn: make(chan struct{}, 1), probeID: rand.Text()[:8],
		checked: map[retryQueueID]policyCheck{}, fullSince: map[retryQueueID]time.Time{},
	}
}

// retryOwner marks the retries of this queue. It leaves out the route, so that renaming one strands nothing.
func (s *Source) retryOwner() string { return s.rules.Deployment + "/" + s.conf.Queue }

// outputMarks names each output by its own name and its destination, which the renaming of its route leaves alone.
func outputMarks(route *config.Route) map[string]string {
	marks := map[string]string{}
	for i, to := range route.To {
		name := route.Rules.Outputs[i].Name
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", name, to.Broker.Name, to.Exchange, to.Address.String()))
		marks[name] = fmt.Sprintf("#%x", sum[:8])
	}
	return marks
}

// toRetry and fromRetry name each confirmed output twice: with its route, as another
// route may share the queue, and by its mark, as the route may be renamed.
func (s *Source) toRetry(p broker.Progress) amqpwire.Retry {
	retry := amqpwire.Retry{Attempts: p.Attempts}
	for _, output := range p.Confirmed {
		retry.Confirmed = append(retry.Confirmed, s.rules.Name+"."+output, s.outputMarks[output])
	}
	return retry
}

func (s *Source) fromRetry(retry amqpwire.Retry) broker.Progress {
	p := broker.Progress{Attempts: retry.Attempts}
	for _, name := range retry.Confirmed {
		if output, ok := strings.CutPrefix(name, s.rules.Name+"."); ok {
			p.Confirmed = append(p.Confirmed, output)
		}
	}
	if len(retry.Confirmed) == 0 {
		return p
	}
	for _, output := range s.rules.Outputs {
		if slices.Contains(retry.Confirmed, s.outputMarks[output.Name]) && !slices.Contains(p.Confirmed, output.Name) {
			p.Confirmed = append(p.Confirmed, output.Name)
		}
	}
	return p
}

// Schedule implements broker.Retrier.
func (r *Retrier) Schedule(ctx context.Context, d *broker.Delivery, p broker.Progress, delay time.Duration) broker.Evidence {
	key := d.Message.Subject
	queue := retryQueueID{delay: delay, keyed: key != r.source.conf.Queue && len(key) <= maxKey}
	request := &delayed{message: d.Message, retry: r.source.toRetry(p), queue: queue, done: make(chan broker.Evidence, 1)}
	r.waiting.Put(request)
	select {
	case e := <-request.done:
		return e
	case r.turn <- struct{}{}:
		r.publish(ctx, r.waiting.Take())
		<-r.turn
		return <-request.done
	}
}

// publish answers every request before it returns.
func (r *Retrier) publish(ctx context.Context, requests []*delayed) {
	if len(requests) == 0 {
		return
	}
	if err := r.ready(ctx, requests); err != nil {
		e := broker.Unavailable(err)
		if _, ok := errors.AsType[*connectError](err); ok || e.Cause == broker.Denied && r.tokenExpired(ctx) {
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
	for r.channel.answered() != nil {
		select {
		case <-r.channel.answered():
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			for _, u := range r.channel.pending {
				u.token.done <- broker.Unknown(broker.Unreachable, ctx.Err().Error())
			}
			r.Close()
			return
		}
		r.channel.collect(true, func(request *delayed, e broker.Evidence) { r.answer(ctx, request, e) })
	}
}

func (r *Retrier) send(request *delayed) (refusal broker.Evidence, sent bool) {
	exchange, key := "", r.source.retryQueueName(request.queue)
	if request.queue.keyed {
		exchange, key = key, request.message.Subject
	}
	encode := func(id string, frameMax int) (amqp.Publishing, *message.Failure) {
		out, failure := amqpwire.EncodeRetry(request.message, request.retry, r.source.retryOwner(), id, frameMax)
		if failure != nil || !request.queue.keyed {
			return out, failure
		}
		// A dead-letter queue may be bound by the source queue's name alone, which is the key after any other retry.
		out.Headers["CC"] = []any{r.source.conf.Queue}
		return amqpwire.CheckSize(&out, frameMax)
	}
	return r.channel.send(request, exchange, key, encode, time.Now())
}

func (r *Retrier) answer(ctx context.Context, request *delayed, e broker.Evidence) {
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
	case e.Cause == broker.Nacked && r.stuck(ctx, queue):
		e.Cause = broker.Unfit
		e.Detail = fmt.Sprintf("retry queue %q is full, and stays so while the source queue has no room for its messages", source.retryQueueName(queue))
	}
	request.done <- e
}

// tokenExpired tells an expired token from a missing permission. The broker denies
// an open connection in the same way for both, but refuses a new login only for the first.
func (r *Retrier) tokenExpired(ctx context.Context) bool {
	broker := r.source.broker
	if broker.conf.TokenFile == "" {
		return false
	}
	link := broker.newLink("router testing its token", false)
	defer link.Close()
	_, err := link.Get(ctx)
	return err != nil
}

// stuck takes in a refusal by a retry queue, and reports whether waiting will not end it. A full
// source queue takes no message back, and gets no room while the route waits for the retry queue.
func (r *Retrier) stuck(ctx context.Context, queue retryQueueID) bool {
	if _, full := r.fullSince[queue]; !full {
		r.fullSince[queue] = time.Now()
	}
	if time.Since(r.fullSince[queue]) < queue.delay+stuckAfter {
		return false
	}
	backlog, err := r.source.Backlog(ctx)
	return err == nil && backlog > 0
}

func (r *Retrier) ready(ctx context.Context, requests []*delayed) error {
	broker := r.source.broker
	if r.channel != nil && r.channel.finished() {
		r.Close()
	}
	if r.channel == nil {
		clear(r.checked)
		c, err := broker.connect(ctx, broker.publishing)
		if err != nil {
			return err
		}
		if r.channel, err = openChannel[*delayed](ctx, c, delivery.MaxTasks, retryTimeout); err != nil {
			return err
		}
	}
	for _, request := range requests {
		if request.queue.keyed && time.Since(r.keyedRefusedAt) > recheckInterval {
			err := r.prepare(ctx, request.queue)
			if err == nil {
				continue
			}
			if !isRefusal(err) || r.tokenExpired(ctx) {
				return err
			}
			r.keyedRefusedAt = time.Now()
		}
		request.queue.keyed = false
		if err := r.prepare(ctx, request.queue); err != nil {
			return err
		}
	}
	return nil
}

// prepare makes sure that a queue exists and keeps its messages.
func (r *Retrier) prepare(ctx context.Context, queue retryQueueID) error {
	check := r.checked[queue]
	if time.Now().After(check.until) {
		if err := r.declare(ctx, queue); err != nil {
			return err
		}
		var err error
		if check, err = r.checkPolicy(ctx, queue); err != nil {
			return err
		}
		r.checked[queue] = check
	}
	return check.unfit
}

func (r *Retrier) declare(ctx context.Context, queue retryQueueID) error {
	name, broker := r.source.retryQueueName(queue), r.source.broker
	arguments := ownQueueArguments()
	arguments[amqp.QueueMessageTTLArg] = queue.delay.Milliseconds()
	if queue.keyed {
		if err := r.source.bindHome(ctx); err != nil {
			return fmt.Errorf("binding queue %q to exchange %q: %w", r.source.conf.Queue, r.source.homeExchange(), err)
		}
		arguments["x-dead-letter-exchange"] = r.source.homeExchange()
	} else {
		arguments["x-dead-letter-exchange"] = ""
		arguments["x-dead-letter-routing-key"] = r.source.conf.Queue
	}
	arguments["x-dead-letter-strategy"] = "at-least-once"
	arguments[amqp.QueueOverflowArg] = amqp.QueueOverflowRejectPublish // without it, at-least-once is silently off
	if err := broker.declareQueue(ctx, name, arguments); err != nil {
		return fmt.Errorf("declaring retry queue %q: %w", name, err)
	}
	r.source.shared.retries.declared(r.source, queue)
	if queue.keyed {
		if err := broker.bindFanout(ctx, name, name); err != nil {
			return fmt.Errorf("binding retry queue %q: %w", name, err)
		}
	}
	return nil
}

// checkPolicy finds out whether a policy overrides a retry queue's overflow. The queue would then
// dead-letter at most once, and lose a message that the source queue does not take at that moment.
// The router's arguments beat a policy's dead-letter exchange and strategy, and its other keys only bring a retry forward.
func (r *Retrier) checkPolicy(ctx context.Context, queue retryQueueID) (policyCheck, error) {
	name := r.source.retryQueueName(queue)
	if info, err := r.source.broker.management.queue(ctx, name); err == nil {
		if info.deadLettersAtLeastOnce() {
			return policyCheck{until: time.Now().Add(recheckInterval)}, nil
		}
		return unfitRetryQueue(dropsRetries(name)), nil
	}
	switch fit, err := r.source.probeRejectsWhenFull(ctx, queue, r.probeID); {
	case code(err) == amqp.PreconditionFailed: // as at a limit on queues
		return unfitRetryQueue(fmt.Errorf("the broker refuses the queue that tests the policy of retry queue %q: %w", name, err)), nil
	case err != nil:
		return policyCheck{}, fmt.Errorf("testing the policy of retry queue %q: %w", name, err)
	case !fit:
		return unfitRetryQueue(dropsRetries(name)), nil
	default:
		return policyCheck{until: time.Now().Add(reprobeInterval)}, nil
	}
}

func unfitRetryQueue(why error) policyCheck {
	return policyCheck{until: time.Now().Add(recheckInterval), unfit: &broker.OutageError{Cause: broker.Unfit, Err: why}}
}

func dropsRetries(queue string) error {
	return fmt.Errorf("a policy's overflow would let retry queue %q lose messages: give queues named router.* reject-publish, or no overflow", queue)
}

// Close releases the channel. No call of Delay may be under way elsewhere.
func (r *Retrier) Close() {
	if r.channel != nil {
		r.channel.close()
		r.channel = nil
	}
}
