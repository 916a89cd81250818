package rabbit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Output publishes to a queue or an exchange.
type Output struct {
	broker *Broker
	route  *config.Route
	conf   config.Output
	window int
	// lastSeen stands in while the management API is down. In a cluster that API
	// is one node's, and a replicated output must outlast the loss of any node.
	lastSeen atomic.Pointer[reach]
}

// Output implements broker.Broker.
func (b *Broker) Output(route *config.Route, conf config.Output) broker.Output {
	return &Output{broker: b, route: route, conf: conf, window: route.Rules.InFlight}
}

// Prepare implements broker.Output.
func (o *Output) Prepare(ctx context.Context) error {
	if _, err := o.look(ctx, true); err != nil {
		return err
	}
	c, err := o.broker.connect(ctx, o.broker.publishing)
	if err != nil {
		return err
	}
	return c.blocked()
}

// Inspect reports the output's real guarantee, and changes nothing.
func (o *Output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found, err := o.look(ctx, false)
	if err == nil {
		found.Risks = append(found.Risks, o.furtherRisks(ctx)...)
	}
	return found, err
}

func (o *Output) look(ctx context.Context, create bool) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("queue %q", o.conf.Address), Level: config.Accepted}
	var is presence
	var err error
	switch {
	case o.conf.Exchange != "":
		found.Summary = fmt.Sprintf("exchange %q, key %q", o.conf.Exchange, o.conf.Address)
		if is, err = o.broker.ensureExchange(ctx, o.conf.Exchange, create); err == nil && create {
			err = o.broker.ensureBound(ctx, o.conf.Exchange)
		}
	case o.conf.Address.Fixed():
		is, err = o.broker.ensureQueue(ctx, o.conf.Address.String(), create)
	default:
		_, err = o.broker.connect(ctx, o.broker.admin)
	}
	if err != nil && broker.Unavailable(err).Cause == broker.Missing {
		o.forget()
	}
	switch {
	case err != nil:
		return found, err
	case is == toBeCreated:
		found.Summary += " (to be created)"
		found.Unverified = true
		return found, nil
	}
	r, err := o.reach(ctx)
	switch last := o.lastSeen.Load(); {
	case err == nil:
		o.lastSeen.Store(r)
	case last != nil && !lasting(err):
		r = last
	default:
		o.forget()
		return o.unverified(found, err)
	}
	return o.rate(found, r)
}

// forget is for a destination that was deleted: what takes its name may be weaker.
func (o *Output) forget() { o.lastSeen.Store(nil) }

// lasting reports whether asking again will not make the output visible.
func lasting(err error) bool {
	return errors.Is(err, errForbidden) || errors.Is(err, errNotListed) || errors.Is(err, errTemplatedQueue)
}

var errTemplatedQueue = errors.New("the queue's name depends on the message")

func (o *Output) reach(ctx context.Context) (*reach, error) {
	var key *string
	if o.conf.Address.Fixed() {
		key = new(o.conf.Address.String())
	}
	switch {
	case o.conf.Exchange != "":
		return o.broker.management.reach(ctx, o.conf.Exchange, key)
	case key == nil:
		return nil, errTemplatedQueue
	}
	queue, err := o.broker.management.queue(ctx, *key)
	return &reach{queues: []*queueInfo{queue}}, err
}

// unverified lets an output that cannot be inspected run, unless more is required of it.
func (o *Output) unverified(found broker.Capabilities, why error) (broker.Capabilities, error) {
	found.Unverified = true
	found.Facts = append(found.Facts, "not inspected: "+why.Error())
	switch {
	case found.Level.AtLeast(o.conf.Require):
		return found, nil
	case lasting(why):
		return found, refuse(o.conf.Key+".require", "%q cannot be proved, because %s; or require less", o.conf.Require, why)
	default:
		return found, fmt.Errorf("require = %q cannot be proved yet: %w", o.conf.Require, why)
	}
}

// rate gives the output the level of its weakest queue.
func (o *Output) rate(found broker.Capabilities, r *reach) (broker.Capabilities, error) {
	for _, alternate := range r.alternates {
		found.Facts = append(found.Facts, fmt.Sprintf("what no binding takes goes to alternate exchange %q, and is not parked", alternate))
	}
	if len(r.queues) == 0 {
		found.Facts = append(found.Facts, "no queue is bound, so messages would be unroutable")
		if !found.Level.AtLeast(o.conf.Require) {
			return found, refuse(o.conf.Key+".require", "%q cannot be proved, because no queue is bound to exchange %q: bind one, or require less",
				o.conf.Require, o.conf.Exchange)
		}
		return found, nil
	}
	found.Level = config.Replicated
	for _, q := range r.queues {
		switch level := q.level(); {
		case o.conf.Require == "" && q.volatile():
			return found, refuse(o.conf.Key,
				`queue %q is transient and would lose messages: use a durable queue, or set require = "accepted"`, q.Name)
		case !level.AtLeast(o.conf.Require):
			return found, refuse(o.conf.Key+".require",
				"is %q, but queue %q is only %s: use a quorum queue with more members and no drop-head limit, or require less",
				o.conf.Require, q.Name, level)
		case !level.AtLeast(found.Level):
			found.Level = level
		}
		found.Facts = append(found.Facts, fmt.Sprintf("queue %q is a %s queue, %s", q.Name, q.Type, q.level()))
		found.Risks = append(found.Risks, q.risks()...)
	}
	return found, nil
}
