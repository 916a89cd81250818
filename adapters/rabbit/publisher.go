package rabbit

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine"
	"wasmrouter/engine/mailbox"
)

// publisher is one call of Output.Publish.
type publisher struct {
	*Output
	channel *channel[*engine.Job]
	// seen is nil when the destination must be looked at again, and seenOn is
	// the connection for which it holds.
	seen   *engine.Finding
	seenOn *conn
	level  engine.Level
	// stalled means that the engine knows of the alarm.
	stalled bool
	results []engine.Result
}

// Publish implements engine.Output.
func (o *Output) Publish(ctx context.Context, jobs *mailbox.Box[*engine.Job], report func(...engine.Result)) {
	p := &publisher{Output: o}
	defer p.dropChannel()
	var sweep <-chan time.Time
	for {
		answered := p.channel.answered()
		if sweep == nil && answered != nil {
			sweep = time.After(sweepInterval)
		}
		select {
		case <-jobs.Ready():
			p.send(ctx, jobs.Take())
		case <-answered:
			p.channel.collect(false, p.record)
		case <-sweep:
			sweep = nil
			p.sweep(report)
		case <-ctx.Done():
			return
		}
		report(p.results...)
		clear(p.results)
		p.results = p.results[:0]
	}
}

func (p *publisher) sweep(report func(...engine.Result)) {
	if p.channel == nil {
		return
	}
	p.channel.collect(true, p.record)
	alarm := p.channel.conn.blocked()
	if alarm != nil && !p.stalled {
		report(engine.Result{Evidence: engine.Unavailable(alarm)})
	}
	p.stalled = alarm != nil
}

func (p *publisher) send(ctx context.Context, jobs []*engine.Job) {
	if len(jobs) == 0 {
		return
	}
	err := p.ready(ctx)
	now := time.Now()
	for _, job := range jobs {
		encode := func(id string, frameMax int) (amqp.Publishing, *engine.Failure) {
			return amqpwire.Encode(job.Message, id, frameMax)
		}
		if err != nil {
			p.record(job, engine.Unavailable(err))
		} else if e, sent := p.channel.send(job, p.conf.Exchange, job.Address, encode, now); !sent {
			p.record(job, e)
		}
	}
}

// ready makes sure of a channel, and of a look at the destination since the last reconnect.
func (p *publisher) ready(ctx context.Context) error {
	if p.channel != nil && p.channel.finished() {
		p.dropChannel()
	}
	if p.channel != nil && p.seen != nil {
		return nil
	}
	c, err := p.broker.connect(ctx, p.broker.publishing)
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
		p.channel, err = openChannel[*engine.Job](ctx, c, p.window, p.conf.Timeout)
	}
	return err
}

func (p *publisher) dropChannel() {
	if p.channel != nil {
		p.channel.close()
		p.channel = nil
	}
}

// record adds what the channel cannot know: what kind of destination this is.
func (p *publisher) record(job *engine.Job, e engine.Evidence) {
	toQueue := p.conf.Exchange == ""
	switch {
	case e.Outcome == engine.Confirmed:
		e.Level = p.level
	case e.Cause == engine.NoRoute && toQueue:
		e.Detail = fmt.Sprintf("queue %q does not exist", job.Address)
		if p.conf.Address.Fixed() {
			e.Cause = engine.Missing
		}
	case e.Cause == engine.NoRoute:
		e.Detail = fmt.Sprintf("exchange %q has no queue for routing key %q", p.conf.Exchange, job.Address)
	case e.Cause == engine.Denied && e.Sent == engine.WasSent && !toQueue && !p.conf.Address.Fixed():
		e.Narrow = engine.Unroutable // topic permissions go by routing key
	case e.Cause == engine.Nacked:
		e.Partial = !toQueue
	}
	if e.Cause == engine.Missing {
		p.seen = nil
		p.forget()
	}
	p.results = append(p.results, engine.Result{Job: job, Evidence: e})
}
