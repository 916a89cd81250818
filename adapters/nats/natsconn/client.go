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
	"sync/atomic"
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
	// hasConnected is set once the settings have been seen to work.
	hasConnected *atomic.Bool
}

// New returns a Client that has not connected yet.
func New(conf *config.Broker, report broker.IncidentReporter, changes broker.ChangeLog) *Client {
	cl := &Client{Conf: conf, Report: report, Changes: changes, hasConnected: &atomic.Bool{}}
	cl.link = redial.New(conf.URLs, cl.dial)
	return cl
}

// With returns a Client with a reloaded conf that connects in the same way. The two share their connection.
func (cl *Client) With(conf *config.Broker) *Client {
	return &Client{Conf: conf, Report: cl.Report, Changes: cl.Changes, link: cl.link, hasConnected: cl.hasConnected}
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
	if errors.Is(err, natsgo.ErrAuthorization) || errors.Is(err, natsgo.ErrAuthExpired) || errors.Is(err, natsgo.ErrAuthRevoked) || errors.Is(err, errInboxDenied) {
		cause = broker.Denied
	}
	return nil, &broker.OutageError{Cause: cause, Err: fmt.Errorf("connecting to broker %q: %w%s", cl.Conf.Name, err, cl.handshakeAdvice(err))}
}

// Call runs fn, which talks to JetStream, on the live connection and under a deadline.
func (cl *Client) Call(ctx context.Context, fn func(ctx context.Context, c *Conn) error) error {
	c, err := cl.Connect(ctx)
	if err != nil {
		return err
	}
	err = c.WithTimeout(ctx, APITimeout, func(ctx context.Context) error { return fn(ctx, c) })
	return cl.explainNoJetStream(c, cl.suggestDomain(c, err))
}

// suggestDomain adds to the error about a missing stream or consumer that it may be in another domain than the server's own.
func (cl *Client) suggestDomain(c *Conn, err error) error {
	outage, _ := errors.AsType[*broker.OutageError](err)
	if outage == nil || outage.Cause != broker.Missing || c.IsRemote() || c.ConnectedDomain() == "" {
		return err
	}
	missing, ok := errors.AsType[*broker.ConfigError](outage)
	if !ok {
		return err
	}
	return MissingErrorf(missing.Key, "%s; or, if it is in another JetStream domain than this server's %q, set brokers.%s.domain",
		missing.Text, c.ConnectedDomain(), cl.Conf.Name)
}

// explainNoJetStream says where JetStream may be, if err shows that it is not where the router looks.
func (cl *Client) explainNoJetStream(c *Conn, err error) error {
	key := "brokers." + cl.Conf.Name
	if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return ConfigErrorf(key, "JetStream is not enabled for this account: enable it there; or, if the account imports "+
			"the JetStream API of another, set api_prefix to the subject that it is imported under")
	}
	if !errors.Is(err, natsgo.ErrNoResponders) || !c.Alive() {
		return err
	}
	// With a domain or a prefix this is an outage, because a leaf node that has lost its hub gives the same answer.
	switch served, _ := c.ConnectedServerJetStream(); {
	case cl.Conf.Domain != "":
		return &broker.OutageError{Cause: broker.Unreachable, Err: fmt.Errorf(
			"no JetStream answers in the domain %q: check %s.domain, and that the leaf node is connected: %w", cl.Conf.Domain, key, err)}
	case cl.Conf.APIPrefix != "":
		return &broker.OutageError{Cause: broker.Unreachable, Err: fmt.Errorf(
			"no JetStream answers under %q: check %s.api_prefix, and that the account imports the API there: %w", cl.Conf.APIPrefix, key, err)}
	case !served:
		return ConfigErrorf(key, `JetStream is not enabled on this server: if it is a leaf node, set domain = "…" to the JetStream domain of its hub; `+
			"otherwise start the server with -js, and enable it for this account")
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
