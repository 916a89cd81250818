package output

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

const (
	// maxKnownExchanges bounds the usable exchanges that a publisher remembers.
	maxKnownExchanges = 4096
	// refusalLifetime is how long a refusal is remembered. Each look-up that is refused leaves an error in the broker's log.
	refusalLifetime = 250 * time.Millisecond
	// trialsAtOnce bounds the channels on which one publisher tries exchanges.
	trialsAtOnce = 4
)

// templatedExchanges is what one publisher knows about the exchanges that its jobs name. A publish to one that is missing, internal
// or forbidden would close the channel, and leave every other publish there unconfirmed. So each is first tried on a channel of its own.
// Only the jobs for that exchange wait for the trial.
type templatedExchanges struct {
	client *connection.Client
	usable map[string]bool
	// refused has the evidence for the jobs of each other exchange. It is emptied at refusedUntil.
	refused      map[string]broker.Evidence
	refusedUntil time.Time
	// waiting has the jobs of each exchange that is being tried, in order. The route's window bounds them, and so the trials.
	waiting map[string][]*broker.Job
	trials  sync.WaitGroup
	slots   chan struct{}
	answers *mailbox.Box[trial]
}

// trial is the answer to a publish that was rolled back.
type trial struct {
	exchange string
	err      error
}

func newTemplatedExchanges(client *connection.Client) *templatedExchanges {
	return &templatedExchanges{
		client: client, usable: map[string]bool{}, refused: map[string]broker.Evidence{},
		waiting: map[string][]*broker.Job{}, slots: make(chan struct{}, trialsAtOnce), answers: mailbox.New[trial](),
	}
}

// keepUsable returns the jobs that can be published now, as all can that name no exchange. It refuses each of the others, or keeps it for takeAnswers.
func (x *templatedExchanges) keepUsable(
	ctx context.Context, jobs []*broker.Job, namesExchange func(*broker.Job) bool, refuse func(*broker.Job, broker.Evidence),
) []*broker.Job {
	if now := time.Now(); now.After(x.refusedUntil) {
		clear(x.refused)
		x.refusedUntil = now.Add(refusalLifetime)
	}
	jobs = slices.DeleteFunc(jobs, func(job *broker.Job) bool {
		name := job.Exchange
		switch e, refused := x.refused[name]; {
		case x.usable[name], !namesExchange(job):
			return false
		case refused:
			refuse(job, e)
		case name == "" || len(name) > amqpwire.MaxShortString:
			// The empty name is the default exchange, through which a routing key reaches any queue.
			refuse(job, broker.Unsent(broker.InvalidAddress, fmt.Sprintf("%.80q is not the name of an exchange", name)))
		default:
			if len(x.waiting[name]) == 0 {
				x.trials.Go(func() { x.try(ctx, name) })
			}
			x.waiting[name] = append(x.waiting[name], job)
		}
		return true
	})
	if len(x.usable) >= maxKnownExchanges {
		clear(x.usable)
	}
	return jobs
}

// try runs beside the publisher.
func (x *templatedExchanges) try(ctx context.Context, name string) {
	select {
	case x.slots <- struct{}{}:
		x.answers.Put(trial{name, x.client.TryPublish(ctx, name, nil)})
		<-x.slots
	case <-ctx.Done():
	}
}

// takeAnswers returns the jobs whose exchange has turned out to be usable, and refuses those of the other trials that have ended.
func (x *templatedExchanges) takeAnswers(refuse func(*broker.Job, broker.Evidence)) (usable []*broker.Job) {
	for _, t := range x.answers.Take() {
		jobs := x.waiting[t.exchange]
		delete(x.waiting, t.exchange)
		if t.err == nil {
			x.usable[t.exchange], usable = true, append(usable, jobs...)
			continue
		}
		e, answered := t.refusal()
		if answered {
			x.refused[t.exchange] = e
		}
		for _, job := range jobs {
			refuse(job, e)
		}
	}
	return usable
}

// refusal is the evidence of a trial that failed. answered is false if that says nothing about the exchange.
func (t trial) refusal() (e broker.Evidence, answered bool) {
	switch {
	case connection.IsDenied(t.err):
		// As for a denied routing key, other messages will show whether the user may publish anywhere at all.
		e = broker.Unsent(broker.Denied, fmt.Sprintf("exchange %q is internal, or the router's user has no write permission on it: %v", t.exchange, t.err))
		e.MaybeMessageFault = message.Unroutable
		return e, true
	case connection.IsRefusal(t.err) && connection.ReplyCode(t.err) == amqp.NotFound:
		return broker.Unsent(broker.NoRoute, fmt.Sprintf("exchange %q does not exist", t.exchange)), true
	default:
		return broker.Unavailable(fmt.Errorf("looking up an exchange: %w", t.err)), false
	}
}
