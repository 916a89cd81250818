package natsstore

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
)

const (
	// bodiesBucket is the object store for records that are too large for a message.
	bodiesBucket store.BucketName = "bodies"
	// objectTimeout allows for the largest message of either broker on a slow link.
	objectTimeout = 2 * time.Minute
)

// defineBodies describes the stream that NATS clients make for an object store.
func (s *Store) defineBodies() {
	prefix := "$O." + s.bucketName(bodiesBucket) + "."
	s.bodies.prefix, s.bodies.share = prefix, natsconn.LargeShare
	s.bodies.conf = jetstream.StreamConfig{
		Name: s.bodiesStream(), Description: "Parked records too large for a message", Subjects: []string{prefix + "C.>", prefix + "M.>"},
		Discard: jetstream.DiscardNew, AllowRollup: true, AllowDirect: true, Storage: jetstream.FileStorage, MaxBytes: s.conf.MaxBytes,
	}
}

// createBodies gives the object store as many replicas as the records have, so that a body is as durable as its record.
func (s *Store) createBodies(ctx context.Context, parked *natsconn.Stream) error {
	conf := s.bodies.conf
	conf.Replicas = parked.Conf.Replicas
	_, err := parked.Conn.CreateStreamWithShare(ctx, conf, s.bodies.share)
	if conf.MaxBytes > 0 && natsconn.IsTooLarge(err) {
		return s.tooLargeError()
	}
	return err
}

func (s *Store) putObject(ctx context.Context, parked *natsconn.Stream, name string, data []byte) error {
	c := parked.Conn
	return c.WithTimeout(ctx, objectTimeout, func(ctx context.Context) error {
		objects, err := c.JS.ObjectStore(ctx, s.bucketName(bodiesBucket))
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			err = s.createBodies(ctx, parked)
			if err == nil {
				objects, err = c.JS.ObjectStore(ctx, s.bucketName(bodiesBucket))
			}
		}
		if err != nil {
			return err
		}
		chunk := uint32(min(128<<10, c.MaxPayload()-headerAllowance))
		_, err = objects.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunk}}, bytes.NewReader(data))
		return s.explainUnanswered(c, &s.bodies, err)
	})
}

func (s *Store) withObjects(ctx context.Context, fn func(ctx context.Context, objects jetstream.ObjectStore) error) error {
	c, err := s.client.Connect(ctx)
	if err != nil {
		return err
	}
	return c.WithTimeout(ctx, objectTimeout, func(ctx context.Context) error {
		objects, err := c.JS.ObjectStore(ctx, s.bucketName(bodiesBucket))
		if err != nil {
			return err
		}
		return fn(ctx, objects)
	})
}

// Object implements store.RecordLog. It outlasts a reconnection, as Scan does.
func (s *Store) Object(ctx context.Context, name string) (data []byte, err error) {
	for deadline := time.Now().Add(natsconn.RetryReadsFor); ; {
		err = s.withObjects(ctx, func(ctx context.Context, objects jetstream.ObjectStore) error {
			data, err = objects.GetBytes(ctx, name)
			return err
		})
		if err == nil {
			return data, nil
		}
		err = fmt.Errorf("reading object %q of bucket %q: %w", name, s.bucketName(bodiesBucket), err)
		if objectGone(err) || errors.Is(err, jetstream.ErrDigestMismatch) || errors.Is(err, jetstream.ErrBadObjectMeta) || s.lacksChunks(ctx, name) {
			return nil, &store.UnreadableError{Err: err}
		}
		if time.Now().After(deadline) || !wait.Sleep(ctx, 250*time.Millisecond) {
			return nil, err
		}
	}
}

func (s *Store) bodiesStream() string { return "OBJ_" + s.bucketName(bodiesBucket) }

func chunksOf(object *jetstream.ObjectInfo) string {
	return "$O." + object.Bucket + ".C." + object.NUID
}

// withObjectStream runs fn with an object's description and the stream beneath its bucket.
func (s *Store) withObjectStream(ctx context.Context, name string, fn func(context.Context, *jetstream.ObjectInfo, jetstream.Stream) error) error {
	return s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		objects, err := c.JS.ObjectStore(ctx, s.bucketName(bodiesBucket))
		if err != nil {
			return err
		}
		object, err := objects.GetInfo(ctx, name, jetstream.GetObjectInfoShowDeleted())
		if err != nil {
			return err
		}
		stream, err := c.JS.Stream(ctx, s.bodiesStream())
		if err != nil {
			return err
		}
		return fn(ctx, object, stream)
	})
}

// lacksChunks reports whether part of an object is seen to be missing. To read such an object times out, as in an outage.
func (s *Store) lacksChunks(ctx context.Context, name string) (lacks bool) {
	_ = s.withObjectStream(ctx, name, func(ctx context.Context, object *jetstream.ObjectInfo, stream jetstream.Stream) error { // after an error nothing is known to be missing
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

func objectGone(err error) bool {
	return errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrUpdateMetaDeleted) ||
		errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrNoObjectsFound)
}
