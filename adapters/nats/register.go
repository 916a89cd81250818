package nats

import (
	"context"
	"errors"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/parking"
)

// codeWrongSequenceNow is a cluster's answer to a compare-and-set that meets another under way.
const codeWrongSequenceNow jetstream.ErrorCode = 10164

// firstLookup bounds the first of two tries to open a bucket.
const firstLookup = time.Second

// Register implements parking.Register on a key-value bucket. It uses the bucket's
// stream, made without direct gets, so that every read comes from the leader.
type Register struct {
	store  *Store
	bucket ownStream
}

// Register returns one of the store's buckets.
func (s *Store) Register(purpose string) *Register {
	r, name := &Register{store: s}, s.bucket(purpose)
	r.bucket.prefix = "$KV." + name + "."
	r.bucket.conf = jetstream.StreamConfig{
		Name: "KV_" + name, Description: "The router's " + purpose, Subjects: []string{r.bucket.prefix + ">"},
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
		Storage: jetstream.FileStorage, Replicas: s.conf.Replicas,
	}
	return r
}

// with runs fn, once, on the bucket. A lookup may go unanswered while a racer
// creates the stream, so a short one comes first.
func (r *Register) with(ctx context.Context, create bool, fn func(ctx context.Context, stream *openedStream) error) error {
	if r.bucket.opened.Load() == nil {
		brief, cancel := context.WithTimeout(ctx, firstLookup)
		_ = r.store.with(brief, &r.bucket, false, func(context.Context, *openedStream) error { return nil }) // the next try reports
		cancel()
	}
	return r.store.with(ctx, &r.bucket, create, fn)
}

// Get implements parking.Register. A key that someone deleted has a revision all the same.
func (r *Register) Get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	err = r.with(ctx, false, func(ctx context.Context, stream *openedStream) error {
		if stream.conf.AllowDirect {
			// A replica that lags could show a live operation as interrupted.
			return refuse("store", "stream %q allows direct gets, whose answers may be stale: turn allow_direct off", stream.conf.Name)
		}
		msg, err := stream.GetLastMsgForSubject(ctx, r.bucket.prefix+key)
		if err != nil {
			return err
		}
		if value, revision = msg.Data, msg.Sequence; msg.Header.Get("KV-Operation") != "" {
			return jetstream.ErrMsgNotFound
		}
		return nil
	})
	return value, revision, err
}

// Swap implements parking.Register.
func (r *Register) Swap(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	var ack *jetstream.PubAck
	err := r.with(ctx, true, func(ctx context.Context, stream *openedStream) (err error) {
		// The client tries again only if nothing listens, as on a member that has yet to learn of a new bucket.
		ack, err = stream.conn.js.PublishMsg(ctx, &natsgo.Msg{Subject: r.bucket.prefix + key, Data: value},
			jetstream.WithExpectLastSequencePerSubject(revision))
		return err
	})
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) || hasCode(err, codeWrongSequenceNow) {
		return 0, parking.ErrConflict
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// Keys implements parking.Register.
func (r *Register) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	err = r.with(ctx, false, func(ctx context.Context, stream *openedStream) error {
		info, err := stream.info(ctx, r.bucket.prefix+prefix+"*")
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, r.bucket.prefix))
		}
		return nil
	})
	if errors.Is(err, parking.ErrNotFound) {
		return nil, nil
	}
	return keys, err
}
