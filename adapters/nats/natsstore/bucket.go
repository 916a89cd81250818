package natsstore

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

// codeWrongSequenceNow is a cluster's answer to a compare-and-set that meets another under way.
const codeWrongSequenceNow jetstream.ErrorCode = 10164

// firstLookupTimeout bounds the first of two tries to open a bucket.
const firstLookupTimeout = time.Second

// bucket implements store.KV on a key-value bucket. It uses the bucket's
// stream, made without direct gets, so that every read comes from the leader.
// While JetStream is full, it writes to the bucket's overflow.
type bucket struct {
	store *Store
	own   *ownStream
	// hasOverflow is false for the attempts. They are in a plain stream, and a route holds while that is full.
	hasOverflow bool
	// overflowed is set from a Put that found no room until one that does.
	overflowed atomic.Bool
}

// Bucket implements store.Store.
func (s *Store) Bucket(name store.BucketName) store.KV { return s.newBucket(name) }

// Attempts implements store.Store.
func (s *Store) Attempts() store.KV { return &bucket{store: s, own: &s.attempts} }

// bucketName returns the name in NATS of one of the store's buckets. NATS allows only ASCII there.
func (s *Store) bucketName(bucket store.BucketName) string {
	name := s.conf.Name
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		name = hex.EncodeToString([]byte(name))
	}
	return name + "_" + string(bucket)
}

func (s *Store) newBucket(purpose store.BucketName) *bucket {
	b, name := &bucket{store: s, own: &ownStream{share: natsconn.SmallShare}, hasOverflow: true}, s.bucketName(purpose)
	b.own.prefix = "$KV." + name + "."
	b.own.conf = jetstream.StreamConfig{
		Name: "KV_" + name, Description: "The router's " + string(purpose), Subjects: []string{b.own.prefix + ">"},
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
		Storage: jetstream.FileStorage, Replicas: s.conf.Replicas,
	}
	if purpose == store.StatusBucket {
		b.own.conf.MaxAge = store.StatusLife
	}
	return b
}

// withStream runs fn, once, on the bucket. A lookup may go unanswered while another replica
// creates the stream, so a short one comes first.
func (b *bucket) withStream(ctx context.Context, create bool, fn func(ctx context.Context, stream *natsconn.Stream) error) error {
	if b.hasOverflow && b.own.opened.Load() == nil {
		brief, cancel := context.WithTimeout(ctx, firstLookupTimeout)
		_ = b.store.withStream(brief, b.own, false, func(context.Context, *natsconn.Stream) error { return nil }) // the next try returns any error
		cancel()
	}
	return b.store.withStream(ctx, b.own, create, fn)
}

// Get implements store.KV. A key that someone deleted has a revision all the same.
func (b *bucket) Get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	err = b.withStream(ctx, false, func(ctx context.Context, stream *natsconn.Stream) error {
		if b.hasOverflow {
			if stream.Conf.AllowDirect {
				// A replica that lags could show a live operation as interrupted.
				return natsconn.ConfigErrorf("store", "stream %q allows direct gets, whose answers may be stale: turn allow_direct off", stream.Conf.Name)
			}
			entry, err := overflow{b.store, stream}.latest(ctx, key)
			if err != nil || entry.State == inOverflow {
				value, revision = entry.Value, entry.Revision
				return err
			}
		}
		msg, err := stream.GetLastMsgForSubject(ctx, b.own.prefix+key)
		if err != nil {
			return err
		}
		value, revision = msg.Data, msg.Sequence
		if msg.Header.Get("KV-Operation") != "" {
			return jetstream.ErrMsgNotFound
		}
		return nil
	})
	return value, revision, err
}

// Put implements store.KV.
func (b *bucket) Put(ctx context.Context, key string, value []byte) error {
	err := b.withStream(ctx, true, func(ctx context.Context, stream *natsconn.Stream) error {
		o := overflow{b.store, stream}
		_, err := stream.Publish(ctx, &natsgo.Msg{Subject: b.own.prefix + key, Data: value})
		switch {
		case b.hasOverflow && b.store.noteIfFull(err):
			return b.putInOverflow(ctx, o, key, value, err)
		case err == nil && b.overflowed.Swap(false):
			index, _ := o.index(ctx) // after an error the entry is left to expire
			o.deleteBelow(ctx, index, overflowName{hashKey(key), math.MaxUint64})
		}
		return err
	})
	if reason, refused := refusalReason(err); refused && !b.hasOverflow {
		return &broker.OutageError{Cause: broker.Nacked, Err: errors.New(reason)}
	}
	return err
}

// Delete implements store.KV. A revision is a sequence of the stream, so it names the value without the key.
func (b *bucket) Delete(ctx context.Context, _ string, revision uint64) error {
	err := b.withStream(ctx, false, func(ctx context.Context, stream *natsconn.Stream) error { return stream.DeleteIfPresent(ctx, revision) })
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

func (b *bucket) putInOverflow(ctx context.Context, o overflow, key string, value []byte, refusal error) error {
	if err := o.checkPermitted(ctx, refusal); err != nil {
		return err
	}
	b.overflowed.Store(true)
	entry, err := o.latest(ctx, key)
	if err == nil {
		_, err = o.writeAfter(ctx, entry, inOverflow, value)
	}
	return err
}

// Swap implements store.KV. Revisions are not ordered: those in the overflow are random.
//
// One writer may find room while another finds none. The second claims the key
// in the overflow and then checks the bucket, and the first writes to the bucket
// and then checks the overflow. So at least one sees the other, and the entry
// after the claim, which only one of them can write, decides between them.
func (b *bucket) Swap(ctx context.Context, key string, value []byte, revision uint64) (written uint64, err error) {
	err = b.withStream(ctx, true, func(ctx context.Context, stream *natsconn.Stream) error {
		o := overflow{b.store, stream}
		entry, err := o.latest(ctx, key)
		switch {
		case err != nil:
			return err
		case entry.State == inOverflow && entry.Revision != revision:
			return store.ErrConflict
		case entry.State != inOverflow:
			written, err = b.publish(ctx, stream, key, value, revision)
			if err == nil {
				return confirmInBucket(ctx, o, entry)
			}
			if !b.hasOverflow || !b.store.noteIfFull(err) {
				return err
			}
			if err := o.checkPermitted(ctx, err); err != nil {
				return err
			}
			entry, err = b.claim(ctx, o, entry, revision)
			if err != nil {
				return err
			}
		}
		entry, err = o.writeAfter(ctx, entry, inOverflow, value)
		written = entry.Revision
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("stream %q was deleted during a write", b.own.conf.Name)
	}
	if err != nil {
		return 0, err
	}
	return written, nil
}

// publish is a compare-and-set on the bucket alone.
func (b *bucket) publish(ctx context.Context, stream *natsconn.Stream, key string, value []byte, revision uint64) (uint64, error) {
	// The client tries again only if nothing listens, as on a member that has yet to learn of a new bucket.
	ack, err := stream.Conn.JS.PublishMsg(ctx, &natsgo.Msg{Subject: stream.Conn.PublishSubject(b.own.prefix + key), Data: value},
		jetstream.WithExpectLastSequencePerSubject(revision))
	if natsconn.HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) || natsconn.HasCode(err, codeWrongSequenceNow) {
		return 0, store.ErrConflict
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// revisionInBucket is 0 for a key that the bucket does not have.
func (b *bucket) revisionInBucket(ctx context.Context, stream *natsconn.Stream, key string) (uint64, error) {
	msg, err := stream.GetLastMsgForSubject(ctx, b.own.prefix+key)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return msg.Sequence, nil
}

// claim writes a claim on a key to the overflow, and then checks that the bucket still has the key at revision.
func (b *bucket) claim(ctx context.Context, o overflow, entry overflowEntry, revision uint64) (_ overflowEntry, err error) {
	if entry.State != claimed {
		entry, err = o.writeAfter(ctx, entry, claimed, nil)
		if errors.Is(err, errWriteAmbiguous) {
			return entry, store.ErrConflict // a claim changes no value
		}
		if err != nil {
			return entry, err
		}
	}
	now, err := b.revisionInBucket(ctx, o.bucket, entry.Key)
	if err == nil && now != revision {
		err = store.ErrConflict
	}
	return entry, err
}

// confirmInBucket follows a write to the bucket. It succeeds if the key has not
// moved to the overflow since before, and keeps any claim from moving it now.
func confirmInBucket(ctx context.Context, o overflow, before overflowEntry) error {
	after, err := o.latest(ctx, before.Key)
	switch {
	case err != nil:
		return err
	case after.State == claimed && after.number <= before.number+1:
		_, err = o.writeAfter(ctx, after, inBucket, nil)
		if errors.Is(err, store.ErrConflict) {
			return errWriteAmbiguous
		}
		return err
	case after.number != before.number:
		return errWriteAmbiguous
	}
	return nil
}

// Keys implements store.KV.
func (b *bucket) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	err = b.withStream(ctx, false, func(ctx context.Context, stream *natsconn.Stream) error {
		// The overflow is first, so that a key that moves back meanwhile is found.
		entries, err := overflow{b.store, stream}.latestOfAll(ctx, func(overflowName) bool { return false })
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if word, ok := strings.CutPrefix(entry.Key, prefix); ok && entry.State == inOverflow && !strings.Contains(word, ".") {
				keys = append(keys, entry.Key)
			}
		}
		info, err := stream.Conn.InfoWithSubjects(ctx, stream.Conf.Name, b.own.prefix+prefix+"*")
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, b.own.prefix))
		}
		return nil
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}
