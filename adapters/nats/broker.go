// Package nats is the adapter for NATS JetStream: source, output, the store,
// and the embedded server.
package nats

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

// apiTimeout bounds one exchange with the JetStream API.
const apiTimeout = 10 * time.Second

// Broker is one NATS server or cluster. Everything on it shares one connection.
type Broker struct {
	conf   *config.Broker
	link   *redial.Link[*conn]
	report broker.IncidentReporter
	// storeStreams outlasts a reload, as the connection does.
	storeStreams *seenStreams
	// plan and store are set by UsePlan.
	plan  *config.Plan
	store *Store
}

// NewBroker returns a Broker that connects when it is first used.
func NewBroker(conf *config.Broker, report broker.IncidentReporter) *Broker {
	b := &Broker{conf: conf, report: report, storeStreams: &seenStreams{byName: map[string]seenStream{}}}
	b.link = redial.New(conf.URLs, b.dial)
	return b
}

// With returns the broker under a reloaded conf that connects in the same way. The two share their connection.
func (b *Broker) With(conf *config.Broker) *Broker {
	next := *b
	next.conf = conf
	return &next
}

// UsePlan gives the broker what its sources need: the other routes, and the store, which may be on another broker.
func (b *Broker) UsePlan(plan *config.Plan, store *Store) { b.plan, b.store = plan, store }

// Close closes the connection.
func (b *Broker) Close() { b.link.Close() }

func (b *Broker) connect(ctx context.Context) (*conn, error) {
	c, err := b.link.Get(ctx)
	if err == nil {
		return c, nil
	}
	cause := broker.Unreachable
	if errors.Is(err, natsgo.ErrAuthorization) || errors.Is(err, natsgo.ErrAuthExpired) || errors.Is(err, natsgo.ErrAuthRevoked) {
		cause = broker.Denied
	}
	return nil, &broker.OutageError{Cause: cause, Err: fmt.Errorf("connecting to broker %q: %w", b.conf.Name, err)}
}

// api runs fn, which talks to JetStream, on the live connection and under a deadline.
func (b *Broker) api(ctx context.Context, fn func(ctx context.Context, c *conn) error) error {
	c, err := b.connect(ctx)
	if err != nil {
		return err
	}
	err = c.bounded(ctx, apiTimeout, func(ctx context.Context) error { return fn(ctx, c) })
	served, _ := c.ConnectedServerJetStream()
	if errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) || errors.Is(err, natsgo.ErrNoResponders) && c.Alive() && !served {
		return &broker.ConfigError{Key: "brokers." + b.conf.Name,
			Text: "JetStream is not enabled: start the server with -js, and enable it for this account"}
	}
	return err
}

// declared returns what `create = true` asks for under that name.
func (b *Broker) declared(name string) (config.Stream, bool) {
	i := slices.IndexFunc(b.conf.Streams, func(s config.Stream) bool { return s.Name == name })
	if i < 0 {
		return config.Stream{}, false
	}
	return b.conf.Streams[i], true
}

// The server's error codes that nats.go has no name for.
const (
	codeNoSuitablePeers jetstream.ErrorCode = 10005
	codeMessageTooLarge jetstream.ErrorCode = 10054
	codeSubjectOverlap  jetstream.ErrorCode = 10065
	codeNotClustered    jetstream.ErrorCode = 10074
	codeHeadersTooLarge jetstream.ErrorCode = 10097
	codeStillStoring    jetstream.ErrorCode = 10158
)

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

// createDeclared creates a user's stream that was found to be missing.
func (c *conn) createDeclared(ctx context.Context, s config.Stream) (jetstream.Stream, error) {
	stream, err := c.createStream(ctx, jetstream.StreamConfig{Name: s.Name, Subjects: s.Subjects, Storage: jetstream.FileStorage})
	if hasCode(err, codeSubjectOverlap) {
		return nil, &broker.ConfigError{Key: s.Key + ".create", Text: fmt.Sprintf(
			"stream %q cannot be created, because another stream already takes some of %q: name that stream, or use other subjects",
			s.Name, s.Subjects)}
	}
	return stream, err
}

// createStream creates a stream. With no Replicas it gets three in a cluster
// that has room for them. A stream that appeared meanwhile is left as it is.
func (c *conn) createStream(ctx context.Context, conf jetstream.StreamConfig) (jetstream.Stream, error) {
	free := conf.Replicas == 0 && c.ConnectedClusterName() != ""
	if free {
		conf.Replicas = 3
	}
	stream, err := c.js.CreateStream(ctx, conf)
	if free && hasCode(err, codeNoSuitablePeers) {
		conf.Replicas = 1
		stream, err = c.js.CreateStream(ctx, conf)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return c.js.Stream(ctx, conf.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("creating stream %q: %w", conf.Name, err)
	}
	return stream, nil
}

// missing is a Refusal at start, and an outage once the route runs.
func missing(key, format string, args ...any) error {
	return &broker.OutageError{Cause: broker.Missing, Err: refuse(key, format, args...)}
}

func refuse(key, format string, args ...any) error {
	return &broker.ConfigError{Key: key, Text: fmt.Sprintf(format, args...)}
}
