package nats

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
)

// attemptsLife is how long the attempts of a message are kept after its last
// failure. It is well above the longest retry delay, which is 30 days.
const attemptsLife = 90 * 24 * time.Hour

// Store is a deployment's own streams. Their subjects begin with $, which no
// output's address can, so a message cannot be routed into them.
type Store struct {
	broker   *Broker
	conf     config.Store
	parked   ownStream
	attempts ownStream
	// counted is from the first census. It tells which stream the ids to be removed belong to.
	counted atomic.Pointer[store.Span]
	// refusedAt is when a write was last refused for lack of room.
	refusedAt atomic.Pointer[time.Time]
}

// ownStream is a stream that is created when it is first written to.
type ownStream struct {
	conf   jetstream.StreamConfig
	prefix string
	// opened is the stream as it was last seen.
	opened atomic.Pointer[openedStream]
}

type openedStream struct {
	jetstream.Stream
	conn *conn
	conf jetstream.StreamConfig
}

// Store returns the store that conf places on this broker.
func (b *Broker) Store(conf config.Store) *Store {
	s := &Store{broker: b, conf: conf}
	s.parked.define(conf, "parked", jetstream.StreamConfig{
		Description: "Messages that the router could not deliver", Discard: jetstream.DiscardNew,
	})
	s.attempts.define(conf, "attempts", jetstream.StreamConfig{
		Description: "The router's count of attempts for messages that wait for a retry", MaxMsgsPerSubject: 1, MaxAge: attemptsLife,
	})
	return s
}

func (o *ownStream) define(store config.Store, purpose string, conf jetstream.StreamConfig) {
	o.prefix = "$ROUTER." + store.Name + "." + purpose + "."
	conf.Name, conf.Subjects = store.Name+"_"+purpose, []string{o.prefix + ">"}
	conf.Storage, conf.Replicas = jetstream.FileStorage, store.Replicas
	o.conf = conf
}

// open returns store.ErrNotFound if the stream is missing and is not to be created.
func (s *Store) open(ctx context.Context, o *ownStream, c *conn, create bool) (*openedStream, error) {
	if opened := o.opened.Load(); opened != nil && opened.conn == c && !s.broker.storeStreams.replaced(opened.CachedInfo()) {
		return opened, nil
	}
	stream, err := s.lookUp(ctx, c, o.conf.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if !create {
			return nil, store.ErrNotFound
		}
		if stream, err = c.createStream(ctx, o.conf); err == nil {
			s.noteStream(stream.CachedInfo())
		}
	}
	if hasCode(err, codeNotClustered) {
		return nil, refuse("store.replicas", "is %d, but the server is not in a cluster: remove this key", o.conf.Replicas)
	}
	if hasCode(err, codeSubjectOverlap) {
		return nil, refuse("store", "another stream takes the subjects %q, which the store needs: narrow that stream's subjects", o.conf.Subjects)
	}
	if err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	opened := &openedStream{stream, c, stream.CachedInfo().Config}
	if !sameSet(opened.conf.Subjects, o.conf.Subjects) {
		return nil, refuse("store.name", "stream %q exists and is not the router's: choose another name", o.conf.Name)
	}
	o.opened.Store(opened)
	return opened, nil
}

// with runs fn on one of the store's streams. After an error the stream is looked up again.
func (s *Store) with(ctx context.Context, o *ownStream, create bool, fn func(ctx context.Context, stream *openedStream) error) error {
	err := s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		stream, err := s.open(ctx, o, c, create)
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
		o.opened.Store(nil)
		return store.ErrNotFound
	default:
		o.opened.Store(nil)
	}
	return err
}

// Prepare creates the stream of parked records, and checks that it never evicts one.
func (s *Store) Prepare(ctx context.Context) error {
	return s.with(ctx, &s.parked, true, func(_ context.Context, stream *openedStream) error { return checkKeeps(&stream.conf) })
}

// Inspect reports what the store's confirms are worth, and changes nothing.
func (s *Store) Inspect(ctx context.Context) (broker.Capabilities, error) {
	found := broker.Capabilities{Summary: fmt.Sprintf("stream %q", s.parked.conf.Name), Level: config.Stored}
	err := s.with(ctx, &s.parked, false, func(_ context.Context, stream *openedStream) error {
		found.Level = level(&stream.conf)
		return checkKeeps(&stream.conf)
	})
	if errors.Is(err, store.ErrNotFound) {
		found.Summary += " (to be created)"
		return found, nil
	}
	return found, err
}

func checkKeeps(conf *jetstream.StreamConfig) error {
	if risks := streamRisks(conf); len(risks) > 0 {
		return refuse("store", "%s, but parked messages must stay: %s", risks[0].What, risks[0].Fix)
	}
	if conf.Retention != jetstream.LimitsPolicy {
		return refuse("store.name", "stream %q has %s retention, but parked messages must stay: choose another name", conf.Name, conf.Retention)
	}
	return nil
}

// publish stores one message and waits for the answer.
func (o *openedStream) publish(ctx context.Context, msg *natsgo.Msg) (*jetstream.PubAck, error) {
	return o.conn.js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
}

// weighWrite turns the end of a write to the store into evidence.
func weighWrite(ack *jetstream.PubAck, level config.Level, err error) broker.Evidence {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && isFull(err) {
		return broker.Declined(broker.Nacked, "the store is full: "+api.Description)
	} else if ok {
		return broker.Declined(broker.Nacked, api.Description)
	}
	if err != nil {
		e := broker.Unavailable(err)
		return broker.Unknown(e.Cause, e.Detail)
	}
	return confirmed(ack, level)
}

// deleteMsg deletes a message. One that is already gone is no error.
func (o *openedStream) deleteMsg(ctx context.Context, sequence uint64) error {
	err := o.DeleteMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
		// The server has no code of its own for a message that is already gone.
		if _, missing := o.GetMsg(ctx, sequence); errors.Is(missing, jetstream.ErrMsgNotFound) {
			return nil
		}
	}
	return err
}
