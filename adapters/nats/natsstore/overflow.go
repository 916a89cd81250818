package natsstore

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
)

const (
	overflowPrefix = "router-overflow-"
	// overflowMetadata is the consumer's metadata key for an overflowEntry.
	overflowMetadata = "router.overflow"
	overflowVersion  = 1
	// firstOverflowRevision is above every sequence that a bucket will reach.
	firstOverflowRevision = 1 << 52
)

// errWriteAmbiguous says that a write may or may not have taken effect, because another
// writer moved the key into or within the overflow at the same moment.
var errWriteAmbiguous = errors.New("another writer changed the entry in the store at the same moment, so this write may not have taken effect")

// overflow keeps a bucket's values while JetStream has no room for messages.
//
// A full server or account refuses every publish to a file stream, and many
// servers have no memory storage. They still create consumers, and keep them
// on disk. So each write becomes an idle consumer of the bucket's stream, with
// the value in its metadata and the key's next number in its name. Only one
// writer can create a name, which makes that a compare-and-set.
//
// The entry with a key's highest number is the current one, and its writer deletes the
// others. The highest is deleted only in a bucket whose values expire, and by
// deleteFirstClaims. Otherwise a slow writer cannot begin the numbers again.
type overflow struct {
	store  *Store
	bucket *natsconn.Stream
}

// overflowState says where a key's value is.
type overflowState string

const (
	// inBucket also stands for a key that has no entry.
	inBucket overflowState = "in_bucket"
	// claimed means that the value is in the bucket, and that a writer is about to move it to the overflow.
	claimed    overflowState = "claimed"
	inOverflow overflowState = "in_overflow"
)

// overflowEntry is stored as JSON.
type overflowEntry struct {
	Version int           `json:"version"`
	Key     string        `json:"key"`
	State   overflowState `json:"state"`
	// Revision is random, so no two entries are alike.
	Revision uint64 `json:"revision"`
	Value    []byte `json:"value,omitempty"`
	// number is 0 for a key that has no entry.
	number uint64
}

// overflowName is the name of an entry's consumer. The key is hashed, because a name has at most 255 bytes and no dots.
type overflowName struct {
	keyHash string
	number  uint64
}

func hashKey(key string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(key))) }

func (n overflowName) String() string {
	return fmt.Sprintf("%s%s-%d", overflowPrefix, n.keyHash, n.number)
}

// overflowIndex has the numbers of the entries for each key's hash.
type overflowIndex map[string][]uint64

func (x overflowIndex) highest(keyHash string) overflowName {
	return overflowName{keyHash, slices.Max(append([]uint64{0}, x[keyHash]...))}
}

func (o overflow) listSubject() string {
	return o.bucket.Conn.APISubject("CONSUMER.NAMES", o.bucket.Conf.Name)
}

// index lists the entries. It asks for names only if the bucket has consumers,
// so a store that has never been full needs no permission for them.
func (o overflow) index(ctx context.Context) (overflowIndex, error) {
	stream, err := o.store.lookUp(ctx, o.bucket.Conn, o.bucket.Conf.Name)
	if err != nil || stream.CachedInfo().State.Consumers == 0 {
		return nil, err
	}
	index, err := o.list(ctx)
	if errors.Is(err, natsconn.ErrDenied) {
		return nil, nil // this user writes no entries either, and the consumers may be someone's watchers
	}
	return index, err
}

func (o overflow) list(ctx context.Context) (overflowIndex, error) {
	index := overflowIndex{}
	return index, o.bucket.Conn.UnlessDenied(ctx, o.listSubject(), func(ctx context.Context) error {
		names := o.bucket.ConsumerNames(ctx)
		for name := range names.Name() {
			rest, ours := strings.CutPrefix(name, overflowPrefix)
			keyHash, digits, _ := strings.Cut(rest, "-")
			if number, err := strconv.ParseUint(digits, 10, 64); ours && err == nil {
				index[keyHash] = append(index[keyHash], number)
			}
		}
		return names.Err()
	})
}

// latest returns the current entry for a key.
func (o overflow) latest(ctx context.Context, key string) (overflowEntry, error) {
	for {
		index, err := o.index(ctx)
		name := index.highest(hashKey(key))
		if err != nil || name.number == 0 {
			return overflowEntry{Key: key, State: inBucket}, err
		}
		if entry, err := o.read(ctx, name); !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return entry, err
		}
	}
}

// latestOfAll returns the current entry for each key, except where skip says so.
func (o overflow) latestOfAll(ctx context.Context, skip func(overflowName) bool) ([]overflowEntry, error) {
	index, err := o.index(ctx)
	if err != nil {
		return nil, err
	}
	var entries []overflowEntry
	for keyHash := range index {
		for name := index.highest(keyHash); name.number > 0 && !skip(name); {
			entry, err := o.read(ctx, name)
			if err == nil {
				entries = append(entries, entry)
				break
			}
			if !errors.Is(err, jetstream.ErrConsumerNotFound) {
				return nil, err
			}
			newer, err := o.index(ctx)
			if err != nil {
				return nil, err
			}
			name = newer.highest(keyHash)
		}
	}
	return entries, nil
}

func (o overflow) read(ctx context.Context, name overflowName) (overflowEntry, error) {
	consumer, err := o.bucket.Consumer(ctx, name.String())
	if err != nil {
		return overflowEntry{}, err
	}
	what := fmt.Sprintf("consumer %q of stream %q", name, o.bucket.Conf.Name)
	data, err := decompressText(consumer.CachedInfo().Config.Metadata[overflowMetadata])
	if err != nil {
		return overflowEntry{}, fmt.Errorf("%s is damaged: %w", what, err)
	}
	entry, err := store.DecodeVersioned[overflowEntry](what, data)
	entry.number = name.number
	return entry, err
}

// writeAfter writes the entry that follows previous, and returns store.ErrConflict if another writer has.
func (o overflow) writeAfter(ctx context.Context, previous overflowEntry, state overflowState, value []byte) (overflowEntry, error) {
	entry := overflowEntry{
		Version: overflowVersion, Key: previous.Key, State: state, Value: value,
		Revision: firstOverflowRevision + rand.Uint64N(firstOverflowRevision), number: previous.number + 1,
	}
	data, err := json.Marshal(entry)
	if err != nil {
		return entry, err
	}
	text, err := compressText(data)
	if err != nil {
		return entry, err
	}
	name := overflowName{hashKey(entry.Key), entry.number}
	_, err = o.bucket.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: name.String(), Description: "A value that the router wrote while JetStream was full",
		DeliverPolicy: jetstream.DeliverNewPolicy, InactiveThreshold: o.bucket.Conf.MaxAge,
		Metadata: map[string]string{overflowMetadata: text},
	})
	if errors.Is(err, jetstream.ErrConsumerExists) {
		return entry, store.ErrConflict
	}
	if errors.Is(err, jetstream.ErrMaximumConsumersLimit) {
		o.deleteFirstClaims(ctx)
	}
	if err != nil {
		return entry, err
	}
	index, err := o.index(ctx)
	if err != nil {
		return entry, err
	}
	highest := index.highest(name.keyHash)
	o.deleteBelow(ctx, index, highest)
	if highest != name {
		// Either this entry has been followed already, or its number had been used and deleted.
		return entry, errWriteAmbiguous
	}
	return entry, nil
}

// deleteBelow deletes a key's entries that have a lower number than name.
func (o overflow) deleteBelow(ctx context.Context, index overflowIndex, name overflowName) {
	for _, number := range index[name.keyHash] {
		if number < name.number {
			_ = o.bucket.DeleteConsumer(ctx, overflowName{name.keyHash, number}.String()) // after an error the next write deletes them
		}
	}
}

// deleteFirstClaims makes room under max_consumers. Every write needs one consumer to spare, and
// without it no key could ever leave the overflow. Only a key's first entry takes that room for
// longer than a write, and it is always a claim, which has no value.
func (o overflow) deleteFirstClaims(ctx context.Context) {
	index, _ := o.index(ctx) // after an error the next write deletes them
	for keyHash := range index {
		o.deleteBelow(ctx, index, overflowName{keyHash, 2})
	}
}

// checkPermitted follows a publish that was refused for lack of room. It fails
// at once, and not after a timeout, if this user may not use the overflow.
func (o overflow) checkPermitted(ctx context.Context, refusal error) error {
	_, err := o.list(ctx)
	if errors.Is(err, natsconn.ErrDenied) {
		return fmt.Errorf("the store is full (%w), and to work without room this user needs permission to publish to %q and %q",
			refusal, o.bucket.Conn.APISubject("CONSUMER.*", o.bucket.Conf.Name), o.bucket.Conn.APISubject("CONSUMER.*", o.bucket.Conf.Name, "*"))
	}
	return err
}

// compressText lets the report of a replica with hundreds of routes fit in the 128 KiB of a consumer's metadata.
func compressText(data []byte) (string, error) {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	if err != nil {
		return "", err
	}
	return base64.StdEncoding.EncodeToString(buf.Bytes()), nil
}

func decompressText(text string) ([]byte, error) {
	const maxSize = 16 << 20
	r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxSize))
}

// overflowMover copies the values in a bucket's overflow to the bucket, once that has room.
type overflowMover struct {
	bucket *bucket
	// finished has the entries that are known to hold no value, in the bucket that was created at bucketCreated.
	finished      map[overflowName]bool
	bucketCreated time.Time
}

func (m *overflowMover) moveBack(ctx context.Context) error {
	b := m.bucket
	return b.store.withStream(ctx, b.own, false, func(ctx context.Context, stream *natsconn.Stream) error {
		if created := stream.CachedInfo().Created; !created.Equal(m.bucketCreated) {
			m.finished, m.bucketCreated = map[overflowName]bool{}, created
		}
		o := overflow{b.store, stream}
		entries, err := o.latestOfAll(ctx, func(name overflowName) bool { return m.finished[name] })
		for _, entry := range entries {
			if entry.State != inOverflow {
				m.finished[overflowName{hashKey(entry.Key), entry.number}] = true
			} else if err = b.moveKeyBack(ctx, o, entry.Key); isFull(err) {
				return nil
			}
		}
		return err
	})
}

// moveKeyBack reads the bucket's revision before the entry, so that a slow copy cannot replace a later value.
func (b *bucket) moveKeyBack(ctx context.Context, o overflow, key string) error {
	revision, err := b.revisionInBucket(ctx, o.bucket, key)
	if err != nil {
		return err
	}
	entry, err := o.latest(ctx, key)
	if err != nil || entry.State != inOverflow {
		return err
	}
	_, err = b.publish(ctx, o.bucket, key, entry.Value, revision)
	if err == nil {
		_, err = o.writeAfter(ctx, entry, inBucket, nil)
	}
	return err
}
