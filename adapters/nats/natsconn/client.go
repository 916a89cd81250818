// Package natsconn is the connection to NATS, with the JetStream requests and the
// facts about streams that the source, the output and the store have in common.
//
// Of engine/ it may import message, config and broker.
package natsconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/internal/redial"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// APITimeout bounds one exchange with the JetStream API.
const APITimeout = 10 * time.Second

// Client connects to one NATS server or cluster when it is first used, and again after the connection is lost.
type Client struct {
	Conf *config.Broker
	// Report is told of the incidents on this broker.
	Report  broker.IncidentReporter
	Changes broker.ChangeLog
	link    *redial.Link[*Conn]
}

// New returns a Client that has not connected yet.
func New(conf *config.Broker, report broker.IncidentReporter, changes broker.ChangeLog) *Client {
	cl := &Client{Conf: conf, Report: report, Changes: changes}
	cl.link = redial.New(conf.URLs, cl.dial)
	return cl
}

// With returns a Client with a reloaded conf that connects in the same way. The two share their connection.
func (cl *Client) With(conf *config.Broker) *Client {
	return &Client{Conf: conf, Report: cl.Report, Changes: cl.Changes, link: cl.link}
}

// Close closes the connection.
func (cl *Client) Close() { cl.link.Close() }

// Connect returns the live connection, and dials if there is none.
func (cl *Client) Connect(ctx context.Context) (*Conn, error) {
	c, err := cl.link.Get(ctx)
	if err == nil {
		return c, nil
	}
	cause := broker.Unreachable
	if errors.Is(err, natsgo.ErrAuthorization) || errors.Is(err, natsgo.ErrAuthExpired) || errors.Is(err, natsgo.ErrAuthRevoked) {
		cause = broker.Denied
	}
	return nil, &broker.OutageError{Cause: cause, Err: fmt.Errorf("connecting to broker %q: %w", cl.Conf.Name, err)}
}

// Call runs fn, which talks to JetStream, on the live connection and under a deadline.
func (cl *Client) Call(ctx context.Context, fn func(ctx context.Context, c *Conn) error) error {
	c, err := cl.Connect(ctx)
	if err != nil {
		return err
	}
	err = c.WithTimeout(ctx, APITimeout, func(ctx context.Context) error { return fn(ctx, c) })
	served, _ := c.ConnectedServerJetStream()
	if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) || errors.Is(err, natsgo.ErrNoResponders) && c.Alive() && !served {
		return &broker.ConfigError{Key: "brokers." + cl.Conf.Name,
			Text: "JetStream is not enabled: start the server with -js, and enable it for this account"}
	}
	return err
}

// DeclaredStream returns what `create = true` asks for under that name.
func (cl *Client) DeclaredStream(name string) (config.Stream, bool) {
	i := slices.IndexFunc(cl.Conf.Streams, func(s config.Stream) bool { return s.Name == name })
	if i < 0 {
		return config.Stream{}, false
	}
	return cl.Conf.Streams[i], true
}
