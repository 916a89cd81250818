package natsstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

// SeenStreams remembers the store's streams, so that the deletion of one is noticed and reported once.
type SeenStreams struct {
	mu     sync.Mutex
	byName map[string]seenStream
}

// NewSeenStreams returns a SeenStreams that has seen none.
func NewSeenStreams() *SeenStreams { return &SeenStreams{byName: map[string]seenStream{}} }

type seenStream struct {
	created  time.Time
	messages uint64
	// misses counts the checks in a row that did not find the stream.
	misses int
}

// missesForDeletion is above one because a cluster's member may not know of a new stream yet.
const missesForDeletion = 2

func (s seenStream) reportedDeleted() bool { return s.misses >= missesForDeletion }

// sameAs reports whether info is of this stream, and not of another of its name.
func (s seenStream) sameAs(info *jetstream.StreamInfo) bool {
	if info.Cluster != nil && info.Cluster.Name != "" {
		return store.Span{Created: s.created}.SameStream(store.Span{Created: info.Created})
	}
	return s.created.Equal(info.Created)
}

// replaced reports whether another stream of that name has been seen since info was.
func (s *SeenStreams) replaced(info *jetstream.StreamInfo) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, ok := s.byName[info.Config.Name]
	return ok && !seen.sameAs(info) && seen.created.After(info.Created)
}

// found notes a stream. If it has taken the place of one that is yet to be reported, found returns that one.
func (s *SeenStreams) found(info *jetstream.StreamInfo) (old seenStream, deleted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.byName[info.Config.Name]
	other := known && !old.sameAs(info)
	if other && info.Created.Before(old.created) {
		return old, false // a late answer about the earlier stream
	}
	s.byName[info.Config.Name] = seenStream{created: info.Created, messages: info.State.Msgs}
	return old, other && !old.reportedDeleted()
}

// missed notes that a stream was not found. It returns the stream when that first counts as deleted.
func (s *SeenStreams) missed(name string) (old seenStream, deleted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.byName[name]
	if !known || old.reportedDeleted() {
		return old, false
	}
	old.misses++
	s.byName[name] = old
	return old, old.reportedDeleted()
}

// lookUp asks for one of the store's streams, and reports an incident if it was deleted and created again.
func (s *Store) lookUp(ctx context.Context, c *natsconn.Conn, name string) (jetstream.Stream, error) {
	stream, err := c.JS.Stream(ctx, name)
	if err == nil {
		s.noteStream(stream.CachedInfo())
	}
	return stream, err
}

func (s *Store) noteStream(info *jetstream.StreamInfo) {
	if old, deleted := s.seen.found(info); deleted {
		s.reportDeleted(info.Config.Name, old)
	}
}

// checkForDeletions looks up every stream whose deletion loses something.
func (s *Store) checkForDeletions(ctx context.Context) error {
	var errs []error
	for name := range s.deletionIncidents() {
		err := s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
			return c.UnlessDenied(ctx, c.APISubject("STREAM.INFO", name), func(ctx context.Context) error {
				_, err := s.lookUp(ctx, c, name)
				return err
			})
		})
		if !errors.Is(err, jetstream.ErrStreamNotFound) {
			errs = append(errs, err)
		} else if old, deleted := s.seen.missed(name); deleted {
			s.reportDeleted(name, old)
		}
	}
	return errors.Join(errs...)
}

func (s *Store) reportDeleted(name string, old seenStream) {
	incident, ok := s.deletionIncidents()[name]
	if !ok {
		return
	}
	if name == s.parked.conf.Name {
		incident.Messages = old.messages
	}
	s.client.Report(incident)
}

// deletionIncidents says, by the name of each stream, what its deletion means. Reports in the status bucket are only written again.
func (s *Store) deletionIncidents() map[string]broker.Incident {
	incident := func(kind, name, consequence, fix string) broker.Incident {
		return broker.Incident{Kind: broker.ResourceDeleted, Detail: fmt.Sprintf("%s %q was deleted: %s", kind, name, consequence), Fix: fix}
	}
	parked, attempts := s.parked.conf.Name, s.attempts.conf.Name
	control, journal := s.bucketName(store.ControlBucket), s.bucketName(store.JournalBucket)
	return map[string]broker.Incident{
		parked: incident("stream", parked, "the parked messages that it held are gone",
			"restore the stream from a backup, or use router replay for messages that their source stream still has"),
		s.bodiesStream(): incident("object store", s.bucketName(bodiesBucket), "parked messages that were too large for a NATS message have lost their bodies",
			"restore it from a backup; router parked export names the records that cannot be read"),
		attempts: incident("stream", attempts,
			"messages that wait for a retry begin their attempts again, and may be sent again to outputs that had confirmed them", ""),
		"KV_" + control: incident("bucket", control, "every pause was lifted, so paused routes run again",
			"run router pause for each route that should stay paused"),
		"KV_" + journal: incident("bucket", journal, "the record of operations is gone, so running ones stop and interrupted ones cannot be resumed",
			"start unfinished operations again; a replay then repeats what it had sent"),
	}
}
