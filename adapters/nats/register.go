package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/store"
)

// codeWrongSequenceNow is a cluster's answer to a compare-and-set that meets another under way.
const codeWrongSequenceNow jetstream.ErrorCode = 10164

// firstLookup bounds the first of two tries to open a bucket.
const firstLookup = time.Second

// Register implements store.KV on a key-value bucket. It uses the bucket's
// stream, made without direct gets, so that every read comes from the leader.
// While JetStream is full, it writes to the bucket's overflow.
type Register struct {
	store  *Store
	bucket *ownStream
	// hasOverflow is false for the attempts. They are in a plain stream, and a route holds while that is full.
	hasOverflow bool
	// overflowed is set from a Put that found no room until one that does.
	overflowed atomic.Bool
}

// Register returns one of the store's buckets.
func (s *Store) Register(purpose string) *Register {
	r, name := &Register{store: s, bucket: &ownStream{}, hasOverflow: true}, s.bucket(purpose)
	r.bucket.prefix = "$KV." + name + "."
	r.bucket.conf = jetstream.StreamConfig{
		Name: "KV_" + name, Description: "The router's " + purpose, Subjects: []string{r.bucket.prefix + ">"},
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
		Storage: jetstream.FileStorage, Replicas: s.conf.Replicas,
	}
	if purpose == string(store.StatusBucket) {
		r.bucket.conf.MaxAge = store.StatusLife
	}
	return r
}

// with runs fn, once, on the bucket. A lookup may go unanswered while a racer
// creates the stream, so a short one comes first.
func (r *Register) with(ctx context.Context, create bool, fn func(ctx context.Context, stream *openedStream) error) error {
	if r.hasOverflow && r.bucket.opened.Load() == nil {
		brief, cancel := context.WithTimeout(ctx, firstLookup)
		_ = r.store.with(brief, r.bucket, false, func(context.Context, *openedStream) error { return nil }) // the next try reports
		cancel()
	}
	return r.store.with(ctx, r.bucket, create, fn)
}

// Get implements store.KV. A key that someone deleted has a revision all the same.
func (r *Register) Get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	err = r.with(ctx, false, func(ctx context.Context, stream *openedStream) error {
		if r.hasOverflow {
			if stream.conf.AllowDirect {
				// A replica that lags could show a live operation as interrupted.
				return refuse("store", "stream %q allows direct gets, whose answers may be stale: turn allow_direct off", stream.conf.Name)
			}
			entry, err := overflow{r.store, stream}.latest(ctx, key)
			if err != nil || entry.State == inOverflow {
				value, revision = entry.Value, entry.Revision
				return err
			}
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

// Swap implements store.KV. Revisions are not ordered: those in the overflow are random.
//
// One writer may find room while another finds none. The second claims the key
// in the overflow and then checks the bucket, and the first writes to the bucket
// and then checks the overflow. So at least one sees the other, and the entry
// after the claim, which only one of them can write, decides between them.
func (r *Register) Swap(ctx context.Context, key string, value []byte, revision uint64) (written uint64, err error) {
	err = r.with(ctx, true, func(ctx context.Context, stream *openedStream) error {
		o := overflow{r.store, stream}
		entry, err := o.latest(ctx, key)
		switch {
		case err != nil:
			return err
		case entry.State == inOverflow && entry.Revision != revision:
			return store.ErrConflict
		case entry.State != inOverflow:
			if written, err = r.publish(ctx, stream, key, value, revision); err == nil {
				return confirmInBucket(ctx, o, entry)
			}
			if !r.hasOverflow || !r.store.noteIfFull(err) {
				return err
			}
			if err := o.checkPermitted(ctx, err); err != nil {
				return err
			}
			if entry, err = r.claim(ctx, o, entry, revision); err != nil {
				return err
			}
		}
		entry, err = o.writeAfter(ctx, entry, inOverflow, value)
		written = entry.Revision
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("stream %q was deleted during a write", r.bucket.conf.Name)
	}
	if err != nil {
		return 0, err
	}
	return written, nil
}

// publish is a compare-and-set on the bucket alone.
func (r *Register) publish(ctx context.Context, stream *openedStream, key string, value []byte, revision uint64) (uint64, error) {
	// The client tries again only if nothing listens, as on a member that has yet to learn of a new bucket.
	ack, err := stream.conn.js.PublishMsg(ctx, &natsgo.Msg{Subject: r.bucket.prefix + key, Data: value},
		jetstream.WithExpectLastSequencePerSubject(revision))
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) || hasCode(err, codeWrongSequenceNow) {
		return 0, store.ErrConflict
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// revisionInBucket is 0 for a key that the bucket does not have.
func (r *Register) revisionInBucket(ctx context.Context, stream *openedStream, key string) (uint64, error) {
	msg, err := stream.GetLastMsgForSubject(ctx, r.bucket.prefix+key)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return msg.Sequence, nil
}

// claim returns a claim on a key, once the bucket is seen to be still at revision after the claim was made.
func (r *Register) claim(ctx context.Context, o overflow, entry overflowEntry, revision uint64) (_ overflowEntry, err error) {
	if entry.State != claimed {
		if entry, err = o.writeAfter(ctx, entry, claimed, nil); errors.Is(err, errUndecided) {
			return entry, store.ErrConflict // a claim changes no value
		} else if err != nil {
			return entry, err
		}
	}
	now, err := r.revisionInBucket(ctx, o.bucket, entry.Key)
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
		if _, err = o.writeAfter(ctx, after, inBucket, nil); errors.Is(err, store.ErrConflict) {
			return errUndecided
		}
		return err
	case after.number != before.number:
		return errUndecided
	}
	return nil
}

// overflowMover copies the values in a bucket's overflow to the bucket, once that has room.
type overflowMover struct {
	register *Register
	// finished has the entries that are known to hold no value, in the bucket that was created at bucketCreated.
	finished      map[overflowName]bool
	bucketCreated time.Time
}

func (m *overflowMover) moveBack(ctx context.Context) error {
	r := m.register
	return r.store.with(ctx, r.bucket, false, func(ctx context.Context, stream *openedStream) error {
		if created := stream.CachedInfo().Created; !created.Equal(m.bucketCreated) {
			m.finished, m.bucketCreated = map[overflowName]bool{}, created
		}
		o := overflow{r.store, stream}
		entries, err := o.latestOfAll(ctx, func(name overflowName) bool { return m.finished[name] })
		for _, entry := range entries {
			if entry.State != inOverflow {
				m.finished[overflowName{hashKey(entry.Key), entry.number}] = true
			} else if err = r.moveKeyBack(ctx, o, entry.Key); isFull(err) {
				return nil
			}
		}
		return err
	})
}

// moveKeyBack reads the bucket's revision before the entry, so that a slow copy cannot replace a later value.
func (r *Register) moveKeyBack(ctx context.Context, o overflow, key string) error {
	revision, err := r.revisionInBucket(ctx, o.bucket, key)
	if err != nil {
		return err
	}
	entry, err := o.latest(ctx, key)
	if err != nil || entry.State != inOverflow {
		return err
	}
	if _, err = r.publish(ctx, o.bucket, key, entry.Value, revision); err == nil {
		_, err = o.writeAfter(ctx, entry, inBucket, nil)
	}
	return err
}

// Keys implements store.KV.
func (r *Register) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	err = r.with(ctx, false, func(ctx context.Context, stream *openedStream) error {
		// The overflow is first, so that a key that moves back meanwhile is found.
		entries, err := overflow{r.store, stream}.latestOfAll(ctx, func(overflowName) bool { return false })
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if word, ok := strings.CutPrefix(entry.Key, prefix); ok && entry.State == inOverflow && !strings.Contains(word, ".") {
				keys = append(keys, entry.Key)
			}
		}
		info, err := stream.info(ctx, r.bucket.prefix+prefix+"*")
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, r.bucket.prefix))
		}
		return nil
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}
