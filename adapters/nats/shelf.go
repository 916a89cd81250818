package nats

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
)

const (
	// objectHeader names the object that holds a record too large for a message.
	objectHeader = "Router-Object"
	// headerRoom is kept free for the headers of a record's message.
	headerRoom = 256
	// objectTimeout allows for the largest message of either broker on a slow link.
	objectTimeout = 2 * time.Minute
)

// Append implements store.RecordLog.
func (s *Store) Append(ctx context.Context, record store.Encoded) broker.Evidence {
	var opened *openedStream
	if err := s.with(ctx, &s.parked, true, func(_ context.Context, stream *openedStream) error {
		opened = stream
		return checkKeeps(&stream.conf)
	}); err != nil {
		return broker.Unavailable(err)
	}
	msg := &natsgo.Msg{Subject: s.parked.prefix + record.Route + "." + string(record.Reason), Data: record.Data, Header: natsgo.Header{}}
	object := ""
	if room := opened.room(); len(record.Data) > room {
		// Each try has its own object, so that none is ever overwritten or shared by two records.
		object = rand.Text()
		if err := s.putObject(ctx, opened, object, record.Data); err != nil {
			return weighWrite(nil, "", err)
		}
		msg.Header.Set(objectHeader, object)
		if msg.Data = record.Data[:record.Head]; record.Head > room {
			msg.Data = nil
		}
	}
	var ack *jetstream.PubAck
	err := s.with(ctx, &s.parked, true, func(ctx context.Context, stream *openedStream) (err error) {
		ack, err = stream.publishOnce(ctx, msg, record.Key)
		return err
	})
	e := weighWrite(ack, level(&opened.conf), err)
	if object != "" && (e.Duplicate || e.Outcome == broker.Rejected) {
		_ = s.deleteObject(ctx, object) // else Sweep does
	}
	return e
}

// room is the size of the largest record that fits in a message.
func (o *openedStream) room() int {
	size := int(o.conn.MaxPayload())
	if limit := int(o.conf.MaxMsgSize); limit > 0 {
		size = min(size, limit)
	}
	return size - headerRoom
}

// publishOnce believes a duplicate ack only if the record is still there. The
// stream remembers a key after its record has been redriven or purged.
func (o *openedStream) publishOnce(ctx context.Context, msg *natsgo.Msg, key string) (*jetstream.PubAck, error) {
	for next := key; ; {
		msg.Header.Set(jetstream.MsgIDHeader, next)
		ack, err := o.publish(ctx, msg)
		if err != nil || !ack.Duplicate {
			return ack, err
		}
		if _, err = o.GetMsg(ctx, ack.Sequence); !errors.Is(err, jetstream.ErrMsgNotFound) {
			return ack, err
		}
		next = fmt.Sprintf("%s-%d", key, ack.Sequence)
	}
}

// Get implements store.RecordLog.
func (s *Store) Get(ctx context.Context, id uint64) (entry store.Entry, err error) {
	err = s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		msg, err := stream.GetMsg(ctx, id)
		if err == nil {
			entry = store.Entry{ID: id, Data: msg.Data, Object: msg.Header.Get(objectHeader)}
		}
		return err
	})
	return entry, err
}

func (s *Store) filter(r store.Kind) string {
	return s.parked.prefix + cmp.Or(r.Route, "*") + "." + cmp.Or(string(r.Reason), "*")
}

func (s *Store) kind(subject string) store.Kind {
	route, reason, _ := strings.Cut(strings.TrimPrefix(subject, s.parked.prefix), ".")
	return store.Kind{Route: route, Reason: message.Reason(reason)}
}

// Scan implements store.RecordLog.
func (s *Store) Scan(ctx context.Context, r store.Kind) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		var span store.Span
		latest := map[string]uint64{}
		err := persevere(ctx, 0, func() (uint64, error) {
			var opened *openedStream
			if err := s.with(ctx, &s.parked, false, func(_ context.Context, stream *openedStream) error {
				opened = stream
				return nil
			}); err != nil {
				return span.After, err
			}
			if created := opened.CachedInfo().Created; span.After == 0 {
				span.Created = created
			} else if !span.SameStream(store.Span{Created: created}) {
				return span.After, fmt.Errorf("the store %w", errRecreated)
			}
			err := opened.scan(ctx, []string{s.filter(r)}, span.After+1, func(msg *natsgo.Msg, at position) bool {
				entry := store.Entry{
					ID: at.sequence, Kind: s.kind(msg.Subject), Follows: latest[msg.Subject], Data: msg.Data, Object: msg.Header.Get(objectHeader),
				}
				span.After, latest[msg.Subject] = at.sequence, at.sequence
				return yield(entry, nil)
			})
			if err != nil {
				s.parked.opened.Store(nil) // it may have been recreated
			}
			return span.After, err
		})
		if err != nil && (span.After > 0 || !errors.Is(err, store.ErrNotFound)) {
			yield(store.Entry{}, fmt.Errorf("reading the store: %w", err))
		}
	}
}

// bucket names one of the store's buckets. NATS allows only ASCII there.
func (s *Store) bucket(purpose string) string {
	name := s.conf.Name
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		name = hex.EncodeToString([]byte(name))
	}
	return name + "_" + purpose
}

func (s *Store) putObject(ctx context.Context, parked *openedStream, name string, data []byte) error {
	c := parked.conn
	return c.bounded(ctx, objectTimeout, func(ctx context.Context) error {
		objects, err := c.js.ObjectStore(ctx, s.bucket("bodies"))
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			objects, err = c.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
				Bucket: s.bucket("bodies"), Description: "Parked records too large for a message",
				Storage: jetstream.FileStorage, Replicas: parked.conf.Replicas,
			})
		}
		if err != nil {
			return err
		}
		chunk := uint32(min(128<<10, c.MaxPayload()-headerRoom))
		_, err = objects.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunk}}, bytes.NewReader(data))
		return err
	})
}

func (s *Store) withObjects(ctx context.Context, fn func(ctx context.Context, objects jetstream.ObjectStore) error) error {
	c, err := s.broker.connect(ctx)
	if err != nil {
		return err
	}
	return c.bounded(ctx, objectTimeout, func(ctx context.Context) error {
		objects, err := c.js.ObjectStore(ctx, s.bucket("bodies"))
		if err != nil {
			return err
		}
		return fn(ctx, objects)
	})
}

// Object implements store.RecordLog. It outlasts a reconnection, as Scan does.
func (s *Store) Object(ctx context.Context, name string) (data []byte, err error) {
	for giveUp := time.Now().Add(scanPatience); ; {
		err = s.withObjects(ctx, func(ctx context.Context, objects jetstream.ObjectStore) error {
			data, err = objects.GetBytes(ctx, name)
			return err
		})
		if err == nil {
			return data, nil
		}
		err = fmt.Errorf("reading object %q of bucket %q: %w", name, s.bucket("bodies"), err)
		if objectGone(err) || errors.Is(err, jetstream.ErrDigestMismatch) || errors.Is(err, jetstream.ErrBadObjectMeta) || s.lacksChunks(ctx, name) {
			return nil, &store.UnreadableError{Err: err}
		}
		if time.Now().After(giveUp) || !wait.Sleep(ctx, 250*time.Millisecond) {
			return nil, err
		}
	}
}

func (s *Store) bodiesStream() string { return "OBJ_" + s.bucket("bodies") }

func chunksOf(object *jetstream.ObjectInfo) string {
	return "$O." + object.Bucket + ".C." + object.NUID
}

// withObjectStream runs fn with an object's description and the stream beneath its bucket.
func (s *Store) withObjectStream(ctx context.Context, name string, fn func(context.Context, *jetstream.ObjectInfo, jetstream.Stream) error) error {
	return s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		objects, err := c.js.ObjectStore(ctx, s.bucket("bodies"))
		if err != nil {
			return err
		}
		object, err := objects.GetInfo(ctx, name, jetstream.GetObjectInfoShowDeleted())
		if err != nil {
			return err
		}
		stream, err := c.js.Stream(ctx, s.bodiesStream())
		if err != nil {
			return err
		}
		return fn(ctx, object, stream)
	})
}

// lacksChunks reports whether part of an object is seen to be missing. To read such an object times out, as in an outage.
func (s *Store) lacksChunks(ctx context.Context, name string) (lacks bool) {
	_ = s.withObjectStream(ctx, name, func(ctx context.Context, object *jetstream.ObjectInfo, stream jetstream.Stream) error { // an error shows nothing
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(chunksOf(object)))
		lacks = err == nil && info.State.Subjects[chunksOf(object)] < uint64(object.Chunks)
		return err
	})
	return lacks
}

// deleteObject removes an object that no record names. It purges the object's
// subjects, because the client's Delete begins with a publish, which a full store refuses.
func (s *Store) deleteObject(ctx context.Context, name string) error {
	return s.withObjectStream(ctx, name, func(ctx context.Context, object *jetstream.ObjectInfo, stream jetstream.Stream) error {
		if err := stream.Purge(ctx, jetstream.WithPurgeSubject(chunksOf(object))); err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject("$O."+object.Bucket+".M."+base64.URLEncoding.EncodeToString([]byte(name))))
	})
}
