// Package output publishes to a RabbitMQ queue or exchange, and rates what a confirm from it proves.
// For a request route it asks the servers there, and hears their answers.
//
// It may import connection, management, amqpwire, message, config and broker.
package output

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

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
	if _, err := o.check(ctx, connection.Create); err != nil {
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
	found, err := o.check(ctx, connection.Inspect)
	if err == nil {
		found.Risks = append(found.Risks, o.slowRisks(ctx)...)
	}
	return found, err
}

// check finds the destination and rates it. In the mode Create it first makes what has `create`.
func (o *Output) check(ctx context.Context, mode connection.Mode) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: o.summary(), Level: config.Accepted}
	setup := o.client.NewSetup(o.route.Rules.Deployment, mode)
	presence, err := o.ensure(ctx, setup)
	found.ToCreate = setup.Descriptions()
	if err != nil {
		if broker.Unavailable(err).Cause == broker.Missing {
			o.forgetDestinations()
		}
		return found, err
	}
	switch {
	case presence == connection.Exclusive:
		exclusive := &management.Queue{Name: o.conf.Address.String(), Type: amqp.QueueTypeClassic, Exclusive: true}
		return o.rate(found, &management.Destinations{Queues: []*management.Queue{exclusive}})
	case presence == connection.ToBeCreated, len(setup.Bindings) > 0 && mode == connection.Inspect && o.conf.Exchange != "":
		return o.predict(ctx, found, presence, setup)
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

func (o *Output) summary() string {
	if o.conf.Exchange != "" {
		return fmt.Sprintf("exchange %q, key %q", o.conf.Exchange, o.conf.Address)
	}
	return fmt.Sprintf("queue %q", o.conf.Address)
}

// ensure checks that the output's exchange or queue exists.
func (o *Output) ensure(ctx context.Context, setup *connection.Setup) (connection.Presence, error) {
	switch {
	case o.isTemplated():
		_, err := o.client.Admin(ctx)
		return connection.Present, err
	case o.conf.Exchange != "":
		presence, err := setup.Exchange(ctx, o.conf.Exchange)
		if err != nil {
			return presence, err
		}
		return presence, setup.BoundQueues(ctx, o.conf.Exchange)
	default:
		return setup.OutputQueue(ctx, o.conf.Address.String())
	}
}

// isTemplated reports whether the name of the output's exchange or queue depends on the message.
func (o *Output) isTemplated() bool {
	return !o.conf.ExchangeTemplate.Fixed() || o.conf.Exchange == "" && !o.conf.Address.Fixed()
}

// forgetDestinations is called when the destination was deleted, since a new one of that name may be less durable.
func (o *Output) forgetDestinations() { o.lastSeen.Store(nil) }

// isPermanent reports whether the management API would fail in the same way if it were asked again.
func isPermanent(err error) bool {
	return errors.Is(err, management.ErrForbidden) || errors.Is(err, management.ErrNotListed) ||
		errors.Is(err, errTemplatedQueue) || errors.Is(err, errTemplatedExchange)
}

var (
	errTemplatedQueue    = errors.New("the queue's name depends on the message")
	errTemplatedExchange = errors.New("the exchange's name depends on the message")
)

// fixedKey returns nil if the output's address depends on the message.
func (o *Output) fixedKey() *string {
	if o.conf.Address.Fixed() {
		return new(o.conf.Address.String())
	}
	return nil
}

// destinations asks the management API which queues get the output's messages.
func (o *Output) destinations(ctx context.Context) (*management.Destinations, error) {
	key := o.fixedKey()
	switch {
	case !o.conf.ExchangeTemplate.Fixed():
		return nil, errTemplatedExchange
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

// rate gives the output the level of its weakest queue. A transient queue does not count
// if a durable one takes all of its messages too, since anyone may bind one to watch an exchange.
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
		case destinations.IsExtraCopy(q):
			found.Facts = append(found.Facts, fmt.Sprintf("transient queue %q is bound too, and does not count towards the level", q.Name))
			continue
		case q.IsTransient() && o.conf.Exchange != "" && o.conf.Require != config.Accepted:
			return found, connection.ConfigErrorf(o.conf.Key, `only transient queues such as %q may take some of these messages from exchange %q, `+
				`and would lose them: bind a durable queue that takes them too, or set require = "accepted"`, q.Name, o.conf.Exchange)
		case q.Exclusive && o.conf.Require != config.Accepted:
			return found, connection.ConfigErrorf(o.conf.Key,
				`queue %q is exclusive, so it ends with its owner's connection and would lose messages: use a durable queue, or set require = "accepted"`, q.Name)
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
func (o *Output) CheckAccess(ctx context.Context) error {
	setup := o.client.NewSetup(o.route.Rules.Deployment, connection.Inspect)
	if _, err := o.ensure(ctx, setup); err != nil {
		return err
	}
	if err := setup.CheckAccess(ctx); err != nil {
		return err
	}
	if !o.conf.ExchangeTemplate.Fixed() {
		return nil // The publisher tries each exchange when a message first names it.
	}
	return o.client.CheckPublish(ctx, o.conf.Exchange, o.fixedKey())
}
