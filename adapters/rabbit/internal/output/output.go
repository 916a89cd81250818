// Package output publishes to a RabbitMQ queue or exchange, and rates what a confirm from it proves.
//
// It may import connection, management, amqpwire, message, config and broker.
package output

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Output publishes to a queue or an exchange.
type Output struct {
	client *connection.Client
	api    *management.API
	route  *config.Route
	conf   config.Output
	// lastSeen is used while the management API is down. In a cluster that API
	// is one node's, and a replicated output must outlast the loss of any node.
	lastSeen atomic.Pointer[management.Destinations]
}

// New returns the output for one entry of a route's `to`.
func New(client *connection.Client, api *management.API, route *config.Route, conf config.Output) *Output {
	return &Output{client: client, api: api, route: route, conf: conf}
}

// Prepare implements broker.Output.
func (o *Output) Prepare(ctx context.Context) error {
	if _, err := o.check(ctx, true); err != nil {
		return err
	}
	c, err := o.client.Publishing(ctx)
	if err != nil {
		return err
	}
	return c.Blocked()
}

// Inspect reports the output's real guarantee, and changes nothing.
func (o *Output) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found, err := o.check(ctx, false)
	if err == nil {
		found.Risks = append(found.Risks, o.slowRisks(ctx)...)
	}
	return found, err
}

// check finds the destination and rates it. With create it first makes what has `create = true`.
func (o *Output) check(ctx context.Context, create bool) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("queue %q", o.conf.Address), Level: config.Accepted}
	var presence connection.Presence
	var err error
	switch {
	case o.conf.Exchange != "":
		found.Summary = fmt.Sprintf("exchange %q, key %q", o.conf.Exchange, o.conf.Address)
		presence, err = o.client.EnsureExchange(ctx, o.conf.Exchange, create)
		if err == nil && create {
			err = o.client.EnsureBoundQueues(ctx, o.conf.Exchange)
		}
	case o.conf.Address.Fixed():
		presence, err = o.client.EnsureQueue(ctx, o.conf.Address.String(), create, nil)
	default:
		_, err = o.client.Admin(ctx)
	}
	if err != nil && broker.Unavailable(err).Cause == broker.Missing {
		o.forgetDestinations()
	}
	switch {
	case err != nil:
		return found, err
	case presence == connection.ToBeCreated:
		found.Summary += " (to be created)"
		found.Unverified = true
		return found, nil
	}
	destinations, err := o.destinations(ctx)
	switch last := o.lastSeen.Load(); {
	case err == nil:
		o.lastSeen.Store(destinations)
	case last != nil && !isPermanent(err):
		destinations = last
	default:
		o.forgetDestinations()
		return o.unverified(found, err)
	}
	return o.rate(found, destinations)
}

// forgetDestinations is called when the destination was deleted, since a new one of that name may be less durable.
func (o *Output) forgetDestinations() { o.lastSeen.Store(nil) }

// isPermanent reports whether the management API would fail in the same way if it were asked again.
func isPermanent(err error) bool {
	return errors.Is(err, management.ErrForbidden) || errors.Is(err, management.ErrNotListed) || errors.Is(err, errTemplatedQueue)
}

var errTemplatedQueue = errors.New("the queue's name depends on the message")

// destinations asks the management API which queues get the output's messages.
func (o *Output) destinations(ctx context.Context) (*management.Destinations, error) {
	var key *string
	if o.conf.Address.Fixed() {
		key = new(o.conf.Address.String())
	}
	switch {
	case o.conf.Exchange != "":
		return o.api.Destinations(ctx, o.conf.Exchange, key)
	case key == nil:
		return nil, errTemplatedQueue
	}
	queue, err := o.api.Queue(ctx, *key)
	return &management.Destinations{Queues: []*management.Queue{queue}}, err
}

// unverified lets an output that cannot be inspected run, unless more is required of it.
func (o *Output) unverified(found broker.Capabilities, why error) (broker.Capabilities, error) {
	found.Unverified = true
	found.Facts = append(found.Facts, "not inspected: "+why.Error())
	switch {
	case found.Level.AtLeast(o.conf.Require):
		return found, nil
	case isPermanent(why):
		return found, connection.ConfigErrorf(o.conf.Key+".require", "%q cannot be proved, because %s; or require less", o.conf.Require, why)
	default:
		return found, fmt.Errorf("require = %q cannot be proved yet: %w", o.conf.Require, why)
	}
}

// rate gives the output the level of its weakest queue.
func (o *Output) rate(found broker.Capabilities, destinations *management.Destinations) (broker.Capabilities, error) {
	for _, alternate := range destinations.Alternates {
		found.Facts = append(found.Facts, fmt.Sprintf("what no binding takes goes to alternate exchange %q, and is not parked", alternate))
	}
	if len(destinations.Queues) == 0 {
		found.Facts = append(found.Facts, "no queue is bound, so messages would be unroutable")
		if !found.Level.AtLeast(o.conf.Require) {
			return found, connection.ConfigErrorf(o.conf.Key+".require", "%q cannot be proved, because no queue is bound to exchange %q: bind one, or require less",
				o.conf.Require, o.conf.Exchange)
		}
		return found, nil
	}
	found.Level = config.Replicated
	for _, q := range destinations.Queues {
		switch level := q.Level(); {
		case o.conf.Require == "" && q.IsTransient():
			return found, connection.ConfigErrorf(o.conf.Key,
				`queue %q is transient and would lose messages: use a durable queue, or set require = "accepted"`, q.Name)
		case !level.AtLeast(o.conf.Require):
			return found, connection.ConfigErrorf(o.conf.Key+".require",
				"is %q, but queue %q is only %s: use a quorum queue with more members and no drop-head limit, or require less",
				o.conf.Require, q.Name, level)
		case !level.AtLeast(found.Level):
			found.Level = level
		}
		found.Facts = append(found.Facts, fmt.Sprintf("queue %q is a %s queue, %s", q.Name, q.Type, q.Level()))
		found.Risks = append(found.Risks, q.Risks()...)
	}
	return found, nil
}

// CheckAccess implements broker.Endpoint.
func (o *Output) CheckAccess(ctx context.Context) error { return ctx.Err() }
