// Package natsstore implements store.Store on JetStream: parked records in a stream, with an
// object store for the large ones, and key-value buckets that keep working while JetStream is full.
//
// Of engine/ it may import message, config, broker and store.
package natsstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// attemptsTTL is how long the attempts of a message are kept after its last
// failure. It is well above the longest retry delay, which is 30 days.
const attemptsTTL = 90 * 24 * time.Hour

// Store is a deployment's own streams. Their subjects begin with $, which no
// output's address can, so a message cannot be routed into them.
type Store struct {
	client   *natsconn.Client
	seen     *SeenStreams
	conf     config.Store
	parked   ownStream
	attempts ownStream
	// countedSpan is from the first Count. It tells which stream the ids to be removed belong to.
	countedSpan atomic.Pointer[store.Span]
	// refusedAt is when a write was last refused for lack of room.
	refusedAt atomic.Pointer[time.Time]
}

// ownStream is a stream that is created when it is first written to.
type ownStream struct {
	conf   jetstream.StreamConfig
	prefix string
	// opened is the stream as it was last seen.
	opened atomic.Pointer[natsconn.Stream]
}

// New returns the store that conf describes. The stores of one connection share seen.
func New(client *natsconn.Client, conf config.Store, seen *SeenStreams) *Store {
	s := &Store{client: client, seen: seen, conf: conf}
	s.parked.define(conf, "parked", jetstream.StreamConfig{
		Description: "Messages that the router could not deliver", Discard: jetstream.DiscardNew,
	})
	s.attempts.define(conf, "attempts", jetstream.StreamConfig{
		Description: "The router's count of attempts for messages that wait for a retry", MaxMsgsPerSubject: 1, MaxAge: attemptsTTL,
	})
	return s
}

func (own *ownStream) define(store config.Store, purpose string, conf jetstream.StreamConfig) {
	own.prefix = "$ROUTER." + store.Name + "." + purpose + "."
	conf.Name, conf.Subjects = store.Name+"_"+purpose, []string{own.prefix + ">"}
	conf.Storage, conf.Replicas = jetstream.FileStorage, store.Replicas
	own.conf = conf
}

// open returns store.ErrNotFound if the stream is missing and is not to be created.
func (s *Store) open(ctx context.Context, own *ownStream, c *natsconn.Conn, create bool) (*natsconn.Stream, error) {
	if opened := own.opened.Load(); opened != nil && opened.Conn == c && !s.seen.replaced(opened.CachedInfo()) {
		return opened, nil
	}
	stream, err := s.lookUp(ctx, c, own.conf.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if !create {
			return nil, store.ErrNotFound
		}
		stream, err = c.CreateStream(ctx, own.conf)
		if err == nil {
			s.noteStream(stream.CachedInfo())
		}
	}
	if natsconn.HasCode(err, natsconn.CodeNotClustered) {
		return nil, natsconn.ConfigErrorf("store.replicas", "is %d, but the server is not in a cluster: remove this key", own.conf.Replicas)
	}
	if natsconn.HasCode(err, natsconn.CodeSubjectOverlap) {
		return nil, natsconn.ConfigErrorf("store", "another stream takes the subjects %q, which the store needs: narrow that stream's subjects", own.conf.Subjects)
	}
	if err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	opened := natsconn.NewStream(c, stream)
	if !natsconn.SameSet(opened.Conf.Subjects, own.conf.Subjects) {
		return nil, natsconn.ConfigErrorf("store.name", "stream %q exists and is not the router's: choose another name", own.conf.Name)
	}
	own.opened.Store(opened)
	return opened, nil
}

// withStream runs fn on one of the store's streams. After an error the stream is looked up again.
func (s *Store) withStream(ctx context.Context, own *ownStream, create bool, fn func(ctx context.Context, stream *natsconn.Stream) error) error {
	err := s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := s.open(ctx, own, c, create)
		if err != nil {
			return err
		}
		return fn(ctx, stream)
	})
	switch {
	case err == nil:
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return store.ErrNotFound
	case errors.Is(err, jetstream.ErrStreamNotFound):
		own.opened.Store(nil)
		return store.ErrNotFound
	default:
		own.opened.Store(nil)
	}
	return err
}

// Prepare creates the stream of parked records, and checks that it never evicts one.
func (s *Store) Prepare(ctx context.Context) error {
	return s.withStream(ctx, &s.parked, true, func(_ context.Context, stream *natsconn.Stream) error { return checkNeverEvicts(&stream.Conf) })
}

// Inspect reports how durable the store is, and changes nothing.
func (s *Store) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("stream %q", s.parked.conf.Name), Level: config.Stored}
	err := s.withStream(ctx, &s.parked, false, func(_ context.Context, stream *natsconn.Stream) error {
		found.Level = natsconn.LevelOf(&stream.Conf)
		return checkNeverEvicts(&stream.Conf)
	})
	if errors.Is(err, store.ErrNotFound) {
		found.Summary += " (to be created)"
		return found, nil
	}
	return found, err
}

func checkNeverEvicts(conf *jetstream.StreamConfig) error {
	if risks := natsconn.StreamRisks(conf); len(risks) > 0 {
		return natsconn.ConfigErrorf("store", "%s, but parked messages must stay: %s", risks[0].What, risks[0].Fix)
	}
	if conf.Retention != jetstream.LimitsPolicy {
		return natsconn.ConfigErrorf("store.name", "stream %q has %s retention, but parked messages must stay: choose another name", conf.Name, conf.Retention)
	}
	return nil
}

// writeEvidence turns the result of a write to the store into evidence.
func writeEvidence(ack *jetstream.PubAck, level config.Level, err error) broker.Evidence {
	if reason, refused := refusalReason(err); refused {
		return broker.Declined(broker.Nacked, reason)
	}
	if err != nil {
		e := broker.Unavailable(err)
		return broker.Unknown(e.Cause, e.Detail)
	}
	return natsconn.Confirmed(ack, level)
}

// refusalReason reports whether the server answered a write with an error, and words that error.
func refusalReason(err error) (reason string, refused bool) {
	api, ok := errors.AsType[*jetstream.APIError](err)
	switch {
	case !ok:
		return "", false
	case isFull(err):
		return "the store is full: " + api.Description, true
	}
	return api.Description, true
}

// CheckAccess implements broker.Endpoint.
func (s *Store) CheckAccess(ctx context.Context) error { return ctx.Err() }
