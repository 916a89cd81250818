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
	// bodies is the stream beneath the object store.
	bodies ownStream
	// countedSpan is from the first Count. It tells which stream the ids to be removed belong to.
	countedSpan atomic.Pointer[store.Span]
	// fitForParking is the last look-up of the parked stream that has passed checkNeverEvicts.
	fitForParking atomic.Pointer[natsconn.Stream]
	// refusedAt is when a write was last refused for lack of room.
	refusedAt atomic.Pointer[time.Time]
}

// ownStream is a stream that is created when it is first written to.
type ownStream struct {
	conf   jetstream.StreamConfig
	prefix string
	// share sizes the stream if the account requires a max_bytes and conf has none.
	share natsconn.Share
	// opened is the stream as it was last seen.
	opened atomic.Pointer[natsconn.Stream]
}

// New returns the store that conf describes. The stores of one connection share seen.
func New(client *natsconn.Client, conf config.Store, seen *SeenStreams) *Store {
	s := &Store{client: client, seen: seen, conf: conf}
	s.parked.define(conf, "parked", natsconn.LargeShare, jetstream.StreamConfig{
		Description: "Messages that the router could not deliver", Discard: jetstream.DiscardNew, MaxBytes: conf.MaxBytes,
	})
	s.attempts.define(conf, "attempts", natsconn.MediumShare, jetstream.StreamConfig{
		Description: "The router's count of attempts for messages that wait for a retry", MaxMsgsPerSubject: 1, MaxAge: attemptsTTL,
	})
	s.defineBodies()
	return s
}

func (own *ownStream) define(store config.Store, purpose string, share natsconn.Share, conf jetstream.StreamConfig) {
	own.prefix = "$ROUTER." + store.Name + "." + purpose + "."
	conf.Name, conf.Subjects = store.Name+"_"+purpose, []string{own.prefix + ">"}
	conf.Storage, conf.Replicas = jetstream.FileStorage, store.Replicas
	own.conf, own.share = conf, share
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
		stream, err = c.CreateStreamWithShare(ctx, own.conf, own.share)
		if err == nil {
			s.noteStream(stream.CachedInfo())
		}
	}
	if natsconn.HasCode(err, natsconn.CodeNotClustered) {
		return nil, s.notClusteredError()
	}
	if own.conf.MaxBytes > 0 && natsconn.IsTooLarge(err) {
		return nil, s.tooLargeError()
	}
	if natsconn.HasCode(err, natsconn.CodeSubjectOverlap) {
		return nil, own.overlapError()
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

func (s *Store) notClusteredError() error {
	return natsconn.ConfigErrorf("store.replicas", "is %d, but the server is not in a cluster: remove this key", s.conf.Replicas)
}

func (s *Store) tooLargeError() error {
	return natsconn.ConfigErrorf("store.max_bytes", "is %d, but the account or the server cannot reserve that much for stream %q and again for %s: lower it, or remove it",
		s.conf.MaxBytes, s.parked.conf.Name, natsconn.DescribeStream(s.bodies.conf.Name))
}

func (own *ownStream) overlapError() error {
	return natsconn.ConfigErrorf("store", "another stream takes the subjects %q, which the store needs: narrow that stream's subjects", own.conf.Subjects)
}

// withStream runs fn on one of the store's streams. After an error the stream is looked up again.
func (s *Store) withStream(ctx context.Context, own *ownStream, create bool, fn func(ctx context.Context, stream *natsconn.Stream) error) error {
	err := s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := s.open(ctx, own, c, create)
		if err != nil {
			return err
		}
		return s.explainUnanswered(c, own, fn(ctx, stream))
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

// explainUnanswered adds what to import, if a stream of another account exists and a publish does not reach it.
func (s *Store) explainUnanswered(c *natsconn.Conn, own *ownStream, err error) error {
	if s.client.Conf.APIPrefix == "" || !errors.Is(err, jetstream.ErrNoStreamResponse) {
		return err
	}
	return fmt.Errorf("%w: the account that has JetStream must export the service %q, and this account must import it as %q",
		err, own.prefix+">", c.PublishSubject(own.prefix+">"))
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
