package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

// publisher is one call of Output.Publish.
type publisher struct {
	*Output
	channel *channel[*broker.Job]
	// seen is nil when the destination must be looked at again, and seenOn is
	// the connection for which it holds.
	seen   *broker.Capabilities
	seenOn *conn
	level  config.Level
	// stalled means that the engine knows of the alarm.
	stalled bool
	// ownLink replaces the shared connection once a message may make the broker close it.
	ownLink *redial.Link[*conn]
	streams streamKnowledge
	homes   *homeExchanges
	queued  []*broker.Job
	results []broker.Result
}

// Publish implements broker.Output.
func (o *Output) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	p := &publisher{Output: o, homes: newHomeExchanges(o)}
	defer p.close()
	var sweep <-chan time.Time
	for {
		answered := p.channel.answered()
		if sweep == nil && answered != nil {
			sweep = time.After(sweepInterval)
		}
		select {
		case <-jobs.Ready():
			p.queued = append(p.queued, jobs.Take()...)
		case <-answered:
			p.channel.collect(false, p.onAnswer)
		case <-sweep:
			sweep = nil
			p.sweep(to)
		case <-ctx.Done():
			return
		}
		p.send(ctx)
		to.Results(p.results)
		clear(p.results)
		p.results = p.results[:0]
	}
}

func (p *publisher) close() {
	p.dropChannel()
	if p.ownLink != nil {
		p.ownLink.Close()
	}
}

func (p *publisher) sweep(to broker.Reporter) {
	if p.channel == nil {
		return
	}
	p.channel.collect(true, p.onAnswer)
	alarm := p.channel.conn.blocked()
	if alarm != nil && !p.stalled {
		to.Blocked(broker.Unavailable(alarm))
	}
	p.stalled = alarm != nil
}

// send publishes the queued jobs, unless they must wait for another connection.
func (p *publisher) send(ctx context.Context) {
	if len(p.queued) == 0 {
		return
	}
	p.streams.update(p.conf, p.lastSeen.Load())
	if p.ownLink == nil && slices.ContainsFunc(p.queued, p.streams.mayCloseConnection) {
		if p.channel.answered() != nil {
			return
		}
		p.dropChannel()
		p.ownLink = p.broker.newLink("router publishing "+p.conf.Key, true)
	}
	err := p.ready(ctx)
	p.streams.update(p.conf, p.lastSeen.Load())
	clear(p.homes.failed)
	now := time.Now()
	for _, job := range p.queued {
		if err != nil {
			p.record(job, broker.Unavailable(err))
		} else if e, sent := p.publish(ctx, job, now); !sent {
			p.record(job, e)
		}
	}
	clear(p.queued)
	p.queued = p.queued[:0]
}

// publish sends one job, or says why it did not.
func (p *publisher) publish(ctx context.Context, job *broker.Job, now time.Time) (refusal broker.Evidence, sent bool) {
	exchange, key := p.conf.Exchange, job.Address
	var cc []any
	if keys, returning := p.returnKeys(job); returning {
		if refusal, bound := p.homes.bind(ctx, job.Address); !bound {
			return refusal, false
		}
		exchange, key, now = p.homes.exchange(job.Address), keys[0], time.Now()
		for _, other := range keys[1:] {
			cc = append(cc, other)
		}
	}
	encode := func(id string, frameMax int) (amqp.Publishing, *message.Failure) {
		out, failure := p.streams.encode(job.Message, job.Address, id, frameMax)
		if failure == nil && cc != nil {
			out.Headers["CC"] = cc // a fanout exchange ignores these keys, and a dead-letter exchange uses them
			return amqpwire.CheckSize(&out, frameMax)
		}
		return out, failure
	}
	return p.channel.send(job, exchange, key, encode, now)
}

// returnKeys returns the routing keys of a dead letter that goes through the home exchange of the queue that it died in.
func (p *publisher) returnKeys(job *broker.Job) (keys []string, returning bool) {
	if !p.route.From.DeadLetters || p.conf.Exchange != "" || job.Address != job.Message.Origin {
		return nil, false
	}
	death, ok := readDeath(job.Message.Headers)
	// The default exchange needs no binding, and is right for a message whose one key is the queue's name.
	return death.keys, ok && !slices.Equal(death.keys, []string{job.Address})
}

// onAnswer takes in the broker's answer to a publish.
func (p *publisher) onAnswer(job *broker.Job, e broker.Evidence) {
	if e.Outcome == broker.Confirmed {
		p.record(job, e)
		return
	}
	if p.ownLink != nil && p.channel.closeCode == amqp.InternalError && e.Cause != broker.ChannelClosed {
		p.streams.noteInternalError(job)
	}
	_, returning := p.returnKeys(job)
	switch {
	case returning && e.Cause == broker.NoRoute && p.homes.rebind(job):
		p.queued = append(p.queued, job)
		return
	case returning && e.Cause == broker.Denied:
		e.Cause, e.Detail = broker.NoRoute, p.homes.denied(job.Address, e.Detail)
	case e.Cause == broker.NoRoute && p.conf.Exchange == "":
		e.Detail = fmt.Sprintf("queue %q does not exist", job.Address)
		if p.conf.Address.Fixed() {
			e.Cause = broker.Missing
		}
	case e.Cause == broker.NoRoute:
		e.Detail = fmt.Sprintf("exchange %q has no queue for routing key %q", p.conf.Exchange, job.Address)
	}
	p.record(job, e)
}

// ready makes sure of a channel, and of a look at the destination since the last reconnect.
func (p *publisher) ready(ctx context.Context) error {
	if p.channel != nil && p.channel.finished() {
		p.dropChannel()
	}
	if p.channel != nil && p.seen != nil {
		return nil
	}
	c, err := p.broker.connect(ctx, cmp.Or(p.ownLink, p.broker.publishing))
	if err != nil {
		return err
	}
	if p.seen == nil || p.seenOn != c {
		p.seen = nil
		found, err := p.look(ctx, true)
		if err != nil {
			return err
		}
		p.seen, p.seenOn, p.level = &found, c, found.Level
	}
	if p.channel == nil {
		p.channel, err = openChannel[*broker.Job](ctx, c, p.window, p.conf.Timeout)
	}
	return err
}

func (p *publisher) dropChannel() {
	if p.channel != nil {
		p.channel.close()
		p.channel = nil
		clear(p.homes.bound) // a deleted exchange is one reason for a channel to close
	}
}

// record adds what the channel cannot know: what kind of destination this is.
func (p *publisher) record(job *broker.Job, e broker.Evidence) {
	delete(p.homes.resent, job)
	toQueue := p.conf.Exchange == ""
	switch {
	case e.Outcome == broker.Confirmed:
		e.Level = p.level
	case e.Cause == broker.Denied && e.Sent == broker.WasSent && !toQueue && !p.conf.Address.Fixed():
		e.MaybeMessageFault = message.Unroutable // topic permissions go by routing key
	case e.Cause == broker.Nacked:
		e.Partial = !toQueue
	}
	if e.Cause == broker.Missing {
		p.seen = nil
		p.forget()
	}
	p.results = append(p.results, broker.Result{Job: job, Evidence: e})
}
