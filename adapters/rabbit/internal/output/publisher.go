package output

import (
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

// publisher is one call of Output.Publish.
type publisher struct {
	*Output
	channel *connection.ConfirmChannel[*broker.Job]
	// returnRoom is how many unconfirmed publishes a new channel has room for. It rises only if the route's window does, since room takes memory.
	returnRoom int
	// checkedOn is the connection on which the destination was last checked, and level is what
	// that check found. checkedOn is nil if the destination must be checked again.
	checkedOn *connection.Conn
	level     config.Level
	// alarmReported means that the route has been told of the current alarm.
	alarmReported bool
	// ownLink replaces the shared connection once a message may make the broker close it.
	ownLink *connection.Link
	// bindingsSeenAt is when everyQueueTakesAll last asked the management API, and bindingsSeen whether that answered.
	bindingsSeenAt time.Time
	bindingsSeen   bool
	// onSourceCluster means that a direct reply-to address from the route's source is good here.
	onSourceCluster bool

	streams   streamTracker
	returns   *returnExchanges
	exchanges *templatedExchanges
	queued    []*broker.Job
	results   []broker.Result
}

// Publish implements broker.Output.
func (o *Output) Publish(ctx context.Context, jobs *mailbox.Box[*broker.Job], to broker.Reporter) {
	p := &publisher{Output: o, returnRoom: o.route.Rules.InFlight, returns: newReturnExchanges(o), exchanges: newTemplatedExchanges(o.client)}
	p.onSourceCluster = connection.SameCluster(o.route.From.Broker, o.conf.Broker)
	defer p.close()
	var poll <-chan time.Time
	for {
		answered := p.channel.Answered()
		if poll == nil && answered != nil {
			poll = time.After(connection.PollInterval)
		}
		select {
		case <-jobs.Ready():
			p.queued = append(p.queued, jobs.Take()...)
		case <-p.exchanges.answers.Ready():
			p.queued = append(p.exchanges.takeAnswers(p.record), p.queued...)
		case <-answered:
			p.channel.Collect(false, p.onAnswer)
		case <-poll:
			poll = nil
			p.poll(to)
		case <-ctx.Done():
			return
		}
		p.send(ctx)
		p.markWholeOutput(ctx)
		to.Results(p.results)
		clear(p.results)
		p.results = p.results[:0]
	}
}

func (p *publisher) close() {
	p.exchanges.trials.Wait()
	p.dropChannel()
	if p.ownLink != nil {
		p.ownLink.Close()
	}
}

// poll collects timeouts and confirms that came out of order, and reports a new alarm.
func (p *publisher) poll(to broker.Reporter) {
	if p.channel == nil {
		return
	}
	p.channel.Collect(true, p.onAnswer)
	alarm := p.channel.Blocked()
	if alarm != nil && !p.alarmReported {
		to.Blocked(broker.Unavailable(alarm))
	}
	p.alarmReported = alarm != nil
}

// send publishes the queued jobs, unless they must wait for another connection.
func (p *publisher) send(ctx context.Context) {
	if len(p.queued) == 0 {
		return
	}
	p.streams.update(p.conf, p.lastSeen.Load())
	if p.ownLink == nil && slices.ContainsFunc(p.queued, p.streams.mayCloseConnection) {
		if p.channel.Answered() != nil {
			return
		}
		p.dropChannel()
		p.ownLink = p.client.NewPublishingLink("router publishing " + p.conf.Key)
	}
	if !p.ensureReturnRoom() {
		return
	}
	err := p.ensureChannel(ctx)
	p.streams.update(p.conf, p.lastSeen.Load())
	clear(p.returns.failed)
	if err == nil && slices.ContainsFunc(p.queued, p.namesExchange) {
		p.queued = p.exchanges.keepUsable(ctx, p.queued, p.namesExchange, p.record)
	}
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

// ensureReturnRoom has the next channel opened with room for the route's largest window, if the queued jobs need that. It
// reports false while they must wait for the present channel's confirms.
func (p *publisher) ensureReturnRoom() bool {
	room, largest := p.returnRoom, p.route.Rules.LargestWindow()
	if p.channel != nil {
		room = p.channel.Room()
	}
	switch {
	case len(p.queued) <= room || p.returnRoom == largest:
	case p.channel.Answered() != nil:
		return false
	default:
		p.dropChannel()
		p.returnRoom = largest
	}
	return true
}

// publish sends one job, or says why it did not.
func (p *publisher) publish(ctx context.Context, job *broker.Job, now time.Time) (notSent broker.Evidence, sent bool) {
	exchange, key := p.exchange(job), job.Address
	var cc []any
	if keys, returning := returnKeys(job); returning {
		if notSent, bound := p.returns.bind(ctx, job.Address); !bound {
			return notSent, false
		}
		exchange, key, now = p.returns.exchange(job.Address), keys[0], time.Now()
		for _, other := range keys[1:] {
			cc = append(cc, other)
		}
	}
	encode := func(id string, frameMax int) (amqp.Publishing, *message.Failure) {
		out, failure := p.streams.encode(job, id, frameMax)
		if failure == nil && p.onSourceCluster && amqpwire.IsDirectReply(job.Message.Properties.ReplyTo) {
			out, failure = amqpwire.KeepDirectReply(&out, job.Message, frameMax)
		}
		if failure == nil && cc != nil {
			out.Headers["CC"] = cc // a fanout exchange ignores these keys, and a dead-letter exchange uses them
			return amqpwire.CheckSize(&out, frameMax)
		}
		return out, failure
	}
	return p.channel.Send(job, exchange, key, encode, now)
}

// exchange returns "" for the default exchange.
func (o *Output) exchange(job *broker.Job) string {
	if o.conf.ExchangeTemplate.Fixed() && job.Exchange == "" {
		return o.conf.Exchange
	}
	return job.Exchange
}

// namesExchange reports whether the message, and not the routes file, has chosen the exchange.
func (o *Output) namesExchange(job *broker.Job) bool {
	return job.Exchange != "" || !o.conf.ExchangeTemplate.Fixed()
}

// returnKeys returns the routing keys of a dead letter that goes through the return exchange of the queue that it died in.
func returnKeys(job *broker.Job) (keys []string, returning bool) {
	if job.Returning == nil || job.Exchange != "" {
		return nil, false
	}
	keys = job.Returning.Keys()
	// The default exchange needs no binding, and is right for a message whose one key is the queue's name.
	return keys, keys != nil && !slices.Equal(keys, []string{job.Address})
}

// onAnswer records the broker's answer to a publish, or queues the job to be sent again.
func (p *publisher) onAnswer(job *broker.Job, e broker.Evidence) {
	if e.Outcome == broker.Confirmed {
		p.record(job, e)
		return
	}
	if p.ownLink != nil && p.channel.CloseCode == amqp.InternalError && e.Cause != broker.ChannelClosed {
		p.streams.noteInternalError(job)
	}
	_, returning := returnKeys(job)
	switch {
	case returning && e.Cause == broker.NoRoute && p.returns.rebind(job):
		p.queued = append(p.queued, job)
		return
	case returning && e.Cause == broker.Denied:
		e.Cause, e.Detail = broker.NoRoute, p.returns.deniedDetail(job.Address, e.Detail)
	case e.Cause == broker.NoRoute && p.exchange(job) == "":
		e.Detail = fmt.Sprintf("queue %q does not exist", job.Address)
		if p.conf.Address.Fixed() {
			e.Cause = broker.Missing
		}
	case e.Cause == broker.NoRoute:
		e.Detail = fmt.Sprintf("exchange %q has no queue for routing key %q", p.exchange(job), job.Address)
	}
	p.record(job, e)
}

// ensureChannel opens a channel if there is none, and checks the destination once for each connection.
func (p *publisher) ensureChannel(ctx context.Context) error {
	if p.channel != nil && p.channel.Finished() {
		p.dropChannel()
	}
	if p.channel != nil && p.checkedOn != nil {
		return nil
	}
	c, err := p.connect(ctx)
	if err != nil {
		return err
	}
	if p.checkedOn != c {
		p.checkedOn = nil
		found, err := p.check(ctx, connection.Create)
		if err != nil {
			return err
		}
		p.checkedOn, p.level = c, found.Level
	}
	switch {
	case p.channel != nil:
	case p.ownLink == nil:
		p.channel, err = connection.OpenSharedConfirmChannel[*broker.Job](ctx, p.client, p.returnRoom, p.conf.Timeout)
	default:
		p.channel, err = connection.OpenConfirmChannel[*broker.Job](ctx, c, p.returnRoom, p.conf.Timeout)
	}
	return err
}

func (p *publisher) connect(ctx context.Context) (*connection.Conn, error) {
	if p.ownLink != nil {
		return p.client.Connect(ctx, p.ownLink)
	}
	return p.client.Publishing(ctx)
}

func (p *publisher) dropChannel() {
	if p.channel != nil {
		p.channel.Close()
		p.channel = nil
		clear(p.returns.bound) // a deleted exchange is one reason for a channel to close
		clear(p.exchanges.usable)
	}
}

// record adds a job's result, with the evidence that depends on the kind of destination.
func (p *publisher) record(job *broker.Job, e broker.Evidence) {
	delete(p.returns.resent, job)
	toQueue := p.conf.Exchange == "" && job.Exchange == ""
	switch {
	case e.Outcome == broker.Confirmed:
		e.Level = p.level
	case e.Cause == broker.Denied && e.Sent == broker.WasSent && !toQueue && (!p.conf.Address.Fixed() || p.isTemplated()):
		e.MaybeMessageFault = message.Unroutable // permissions go by exchange, and topic permissions by routing key
	case e.Cause == broker.Nacked:
		e.Partial = !toQueue
	}
	if job.Returning != nil && e.Cause == broker.Denied && e.MaybeMessageFault != "" {
		e.Cause, e.MaybeMessageFault = broker.NoRoute, "" // a header named the exchange, which must not hold the route
	}
	if e.Cause == broker.Missing {
		p.checkedOn = nil
		p.forgetDestinations()
	}
	p.results = append(p.results, broker.Result{Job: job, Evidence: e})
}
