package rabbit

import (
	"context"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine"
	"wasmrouter/engine/mailbox"
)

const retryTimeout = 10 * time.Second

// Delayer implements engine.Delayer with one queue for each delay, since
// messages expire only at the head of a queue. Each is declared when it is first
// needed, and sends its messages home through the default exchange, so that no
// sibling of the source queue gets a copy.
//
// It has no goroutine: callers take turns, and each publishes for all who wait.
type Delayer struct {
	source  *Source
	waiting *mailbox.Box[*delayed]
	turn    chan struct{}

	// These belong to whoever has the turn.
	channel  *channel[*delayed]
	declared map[time.Duration]bool
}

type delayed struct {
	message *engine.Envelope
	retry   amqpwire.Retry
	delay   time.Duration
	done    chan engine.Evidence
}

// Delayer returns the retry queues of the source.
func (s *Source) Delayer() *Delayer {
	return &Delayer{source: s, waiting: mailbox.New[*delayed](), turn: make(chan struct{}, 1), declared: map[time.Duration]bool{}}
}

// retryOwner marks the retries of this queue. It leaves out the route, so that renaming one strands nothing.
func (s *Source) retryOwner() string { return s.rules.Deployment + "/" + s.conf.Queue }

// toRetry and fromRetry name each confirmed output with its route, as another route may share the queue.
func (s *Source) toRetry(p engine.Progress) amqpwire.Retry {
	retry := amqpwire.Retry{Attempts: p.Attempts}
	for _, output := range p.Confirmed {
		retry.Confirmed = append(retry.Confirmed, s.rules.Name+"."+output)
	}
	return retry
}

func (s *Source) fromRetry(retry amqpwire.Retry) engine.Progress {
	p := engine.Progress{Attempts: retry.Attempts}
	for _, name := range retry.Confirmed {
		if output, ok := strings.CutPrefix(name, s.rules.Name+"."); ok {
			p.Confirmed = append(p.Confirmed, output)
		}
	}
	return p
}

// Delay implements engine.Delayer.
func (r *Delayer) Delay(ctx context.Context, d *engine.Delivery, p engine.Progress, delay time.Duration) engine.Evidence {
	request := &delayed{message: d.Message, retry: r.source.toRetry(p), delay: delay, done: make(chan engine.Evidence, 1)}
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
func (r *Delayer) publish(ctx context.Context, requests []*delayed) {
	if len(requests) == 0 {
		return
	}
	if err := r.ready(ctx, requests); err != nil {
		for _, request := range requests {
			request.done <- engine.Unavailable(err)
		}
		return
	}
	for _, request := range requests {
		encode := func(id string, frameMax int) (amqp.Publishing, *engine.Failure) {
			return amqpwire.EncodeRetry(request.message, request.retry, r.source.retryOwner(), id, frameMax)
		}
		if e, sent := r.channel.send(request, "", r.queueName(request.delay), encode, time.Now()); !sent {
			request.done <- e
		}
	}
	for r.channel.answered() != nil {
		select {
		case <-r.channel.answered():
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			for _, u := range r.channel.pending {
				u.token.done <- engine.Unknown(engine.Unreachable, ctx.Err().Error())
			}
			r.Close()
			return
		}
		r.channel.collect(true, r.answer)
	}
}

func (r *Delayer) answer(request *delayed, e engine.Evidence) {
	if e.Cause == engine.NoRoute {
		e.Cause, e.Detail = engine.Missing, fmt.Sprintf("retry queue %q was deleted", r.queueName(request.delay))
		delete(r.declared, request.delay)
	}
	request.done <- e
}

func (r *Delayer) queueName(delay time.Duration) string {
	return r.source.ownName(fmt.Sprintf("retry.%dms", delay.Milliseconds()))
}

func (r *Delayer) ready(ctx context.Context, requests []*delayed) error {
	broker := r.source.broker
	if r.channel != nil && r.channel.finished() {
		r.Close()
	}
	if r.channel == nil {
		clear(r.declared)
		c, err := broker.connect(ctx, broker.publishing)
		if err != nil {
			return err
		}
		if r.channel, err = openChannel[*delayed](ctx, c, engine.MaxErrands, retryTimeout); err != nil {
			return err
		}
	}
	for _, request := range requests {
		if !r.declared[request.delay] {
			if err := r.declare(ctx, request.delay); err != nil {
				return err
			}
			r.declared[request.delay] = true
		}
	}
	return nil
}

func (r *Delayer) declare(ctx context.Context, delay time.Duration) error {
	name, broker := r.queueName(delay), r.source.broker
	arguments := ownQueueArguments()
	arguments[amqp.QueueMessageTTLArg] = delay.Milliseconds()
	arguments["x-dead-letter-exchange"] = ""
	arguments["x-dead-letter-routing-key"] = r.source.conf.Queue
	arguments["x-dead-letter-strategy"] = "at-least-once"
	arguments[amqp.QueueOverflowArg] = amqp.QueueOverflowRejectPublish // without it, at-least-once is silently off
	if err := broker.declareQueue(ctx, name, arguments); err != nil {
		return fmt.Errorf("declaring retry queue %q: %w", name, err)
	}
	if q, err := broker.management.queue(ctx, name); err == nil && (!q.deadLettersAtLeastOnce() || q.has("expires")) {
		return &engine.Outage{Cause: engine.Unfit, Err: fmt.Errorf(
			"policy %q would let retry queue %q lose messages: keep overflow and expires off queues named router.*", q.PolicyName, name)}
	}
	return nil
}

// Close releases the channel. No call of Delay may be under way elsewhere.
func (r *Delayer) Close() {
	if r.channel != nil {
		r.channel.close()
		r.channel = nil
	}
}
