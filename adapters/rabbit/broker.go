// Package rabbit is the adapter for RabbitMQ: source, output, retry queues and
// management API look-ups.
package rabbit

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Broker is one RabbitMQ node or cluster.
//
// An alarm blocks everything on a connection that has published. So outputs
// share one connection, declarations and look-ups have another, and sources
// take theirs from a pool. Idle consumers have one more, once there is any.
type Broker struct {
	conf       *config.Broker
	publishing *redial.Link[*conn]
	admin      *redial.Link[*conn]
	consuming  *pool
	idle       *redial.Link[*conn10]
	queues     *sharedQueues
	replicas   *replicas
	// upkeepTurns is a semaphore.
	upkeepTurns chan struct{}
	// management is nil without a management_url.
	management *management
	report     broker.IncidentReporter
}

// NewBroker returns a Broker that connects when it is first used.
func NewBroker(conf *config.Broker, report broker.IncidentReporter) *Broker {
	b := &Broker{
		conf: conf, report: report, queues: &sharedQueues{byName: map[string]*sharedQueue{}},
		replicas: &replicas{}, upkeepTurns: make(chan struct{}, upkeepTurns),
	}
	b.idle = redial.New(conf.URLs, func(ctx context.Context, url string) (*conn10, error) { return dial10(ctx, conf, url) })
	b.publishing = b.newLink("router publishing", true)
	b.admin = b.newLink("router declaring", false)
	b.consuming = &pool{newLink: func(name string) *redial.Link[*conn] { return b.newLink(name, false) }}
	if conf.ManagementURL != "" {
		b.management = &management{conf: conf}
	}
	return b
}

// With returns the broker under a reloaded conf that connects in the same way. The two share their connections.
func (b *Broker) With(conf *config.Broker) *Broker {
	next := *b
	next.conf = conf
	return &next
}

// Replaces makes a new broker carry on the upkeep of the one that had its name before a reload.
func (b *Broker) Replaces(old *Broker) { b.queues = old.queues }

func (b *Broker) sharesConnections(other *Broker) bool { return b.admin == other.admin }

// Close closes the shared connections.
func (b *Broker) Close() {
	b.publishing.Close()
	b.admin.Close()
	b.idle.Close()
}

func (b *Broker) newLink(name string, coalesce bool) *redial.Link[*conn] {
	return redial.New(b.conf.URLs, func(ctx context.Context, url string) (*conn, error) {
		return dial(ctx, b.conf, url, name, coalesce)
	})
}

// connectError is a failure to connect, a refused login included.
type connectError struct {
	broker string
	err    error
}

func (e *connectError) Error() string {
	return fmt.Sprintf("connecting to broker %q: %v", e.broker, e.err)
}
func (e *connectError) Unwrap() error { return e.err }

func (b *Broker) connect(ctx context.Context, link *redial.Link[*conn]) (*conn, error) {
	c, err := link.Get(ctx)
	if err != nil {
		return nil, outage(&connectError{broker: b.conf.Name, err: err})
	}
	return c, nil
}

// ask runs fn on a channel of its own, since the broker answers no by closing it.
func (b *Broker) ask(ctx context.Context, fn func(ch *amqp.Channel) error) error {
	c, err := b.connect(ctx, b.admin)
	if err != nil {
		return err
	}
	return c.ask(ctx, fn)
}

// code returns the AMQP reply code of an error, or 0.
func code(err error) int {
	if amqpErr, ok := errors.AsType[*amqp.Error](err); ok {
		return amqpErr.Code
	}
	return 0
}

// isRefusal reports whether the broker, on a connection that works, declined a request.
func isRefusal(err error) bool {
	if _, connecting := errors.AsType[*connectError](err); connecting {
		return false
	}
	switch code(err) {
	case amqp.AccessRefused, amqp.NotFound, amqp.ResourceLocked, amqp.PreconditionFailed:
		return true
	default:
		return false
	}
}

// outage gives an error the cause that its reply code means.
func outage(err error) error {
	switch code(err) {
	case amqp.NotFound:
		return &broker.OutageError{Cause: broker.Missing, Err: err}
	case amqp.AccessRefused, amqp.NotAllowed:
		return &broker.OutageError{Cause: broker.Denied, Err: err}
	default:
		return err
	}
}

func missing(format string, args ...any) error {
	return &broker.OutageError{Cause: broker.Missing, Err: fmt.Errorf(format, args...)}
}

func refuse(key, format string, args ...any) error {
	return &broker.ConfigError{Key: key, Text: fmt.Sprintf(format, args...)}
}
