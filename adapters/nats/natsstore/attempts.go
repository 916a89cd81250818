package natsstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

// attemptsOf is the filter for one route's entries.
func (s *Store) attemptsOf(route string) string { return s.attempts.prefix + route + ".*" }

// Retrying counts a route's entries of attempts, which is how many of its
// messages wait at their source for a retry or are being retried.
func (s *Store) Retrying(ctx context.Context, route string) (count uint64, err error) {
	err = s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) (err error) {
		count, err = c.CountSubjects(ctx, s.attempts.conf.Name, s.attemptsOf(route))
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, nil
	}
	return count, err
}

// nextAttempts returns the first entry under filter after a sequence, or store.ErrNotFound.
func (s *Store) nextAttempts(ctx context.Context, filter string, after uint64) (entry *natsconn.StoredMessage, err error) {
	err = s.withStream(ctx, &s.attempts, false, func(ctx context.Context, stream *natsconn.Stream) (err error) {
		entry, err = stream.Conn.GetStored(ctx, stream.Conf.Name, natsconn.Lookup{Sequence: after + 1, Filter: filter})
		return err
	})
	return entry, err
}

// attemptsBetween yields entries oldest first, and ends at its first error. It
// gets them one by one, because the router needs no permission for consumers here.
func (s *Store) attemptsBetween(ctx context.Context, filter string, after, through uint64) iter.Seq2[*natsconn.StoredMessage, error] {
	return func(yield func(*natsconn.StoredMessage, error) bool) {
		for {
			entry, err := s.nextAttempts(ctx, filter, after)
			if errors.Is(err, store.ErrNotFound) || err == nil && entry.Sequence > through || !yield(entry, err) || err != nil {
				return
			}
			after = entry.Sequence
		}
	}
}

const (
	// savedHeader has, on an entry that was renewed, the time at which it was first written.
	savedHeader = "Router-Saved"
	// routesAtOnce bounds how many routes' entries are cleaned up at a time.
	routesAtOnce = 8
)

// attemptsCleaner deletes the entries of attempts that a crash, an outage or an
// earlier release left behind, and keeps the others from expiring too soon.
type attemptsCleaner struct {
	store *Store
	// streamCreated tells which attempts stream the sequences below belong to.
	streamCreated  time.Time
	routes         map[streamSource]*routeCleanup
	renewedThrough uint64
}

// routeCleanup is how far one route's entries have been cleaned up.
//
// An entry does not say which message it is for, but it is written after that
// message is in the source stream. So the entries up to entriesThrough are
// stale once the consumer has acked the source stream up to sourceThrough.
type routeCleanup struct {
	deletedThrough uint64
	// entriesThrough and sourceThrough are the last sequences of the two streams, read in that order.
	entriesThrough, sourceThrough uint64
}

// streamSource is a source whose messages wait in their stream for a retry, and so have entries of attempts.
type streamSource interface {
	RouteName() string
	// LastSequence returns the last sequence of the source's stream.
	LastSequence(ctx context.Context) (uint64, error)
	// HasAckedThrough reports whether the consumer has acked all of its messages up to a sequence.
	HasAckedThrough(ctx context.Context, sequence uint64) (bool, error)
}

func (a *attemptsCleaner) clean(ctx context.Context, sources []broker.Source) error {
	var attempts *jetstream.StreamInfo
	err := a.store.withStream(ctx, &a.store.attempts, false, func(ctx context.Context, stream *natsconn.Stream) error {
		now, err := a.store.lookUp(ctx, stream.Conn, stream.Conf.Name)
		if err == nil {
			attempts = now.CachedInfo()
		}
		return err
	})
	if err != nil || attempts.State.Msgs == 0 {
		return err
	}
	if !attempts.Created.Equal(a.streamCreated) {
		*a = attemptsCleaner{store: a.store, streamCreated: attempts.Created}
	}
	var group errgroup.Group
	group.SetLimit(routesAtOnce)
	routes := map[streamSource]*routeCleanup{}
	for _, source := range sources {
		if source, ok := source.(streamSource); ok {
			route := cmp.Or(a.routes[source], &routeCleanup{})
			routes[source] = route
			group.Go(func() error { return a.cleanRoute(ctx, source, route, attempts.State.LastSeq) })
		}
	}
	a.routes = routes
	return errors.Join(group.Wait(), a.renew(ctx, attempts))
}

func (a *attemptsCleaner) cleanRoute(ctx context.Context, source streamSource, route *routeCleanup, lastEntry uint64) error {
	filter := a.store.attemptsOf(source.RouteName())
	if route.entriesThrough == route.deletedThrough {
		if _, err := a.store.nextAttempts(ctx, filter, route.deletedThrough); err != nil {
			return err // store.ErrNotFound for most routes
		}
		lastMessage, err := source.LastSequence(ctx)
		if err != nil {
			return err
		}
		route.entriesThrough, route.sourceThrough = lastEntry, lastMessage
	}
	if acked, err := source.HasAckedThrough(ctx, route.sourceThrough); !acked {
		return err
	}
	group, deleting := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce / routesAtOnce)
	for entry, err := range a.store.attemptsBetween(deleting, filter, route.deletedThrough, route.entriesThrough) {
		if err != nil {
			return errors.Join(err, group.Wait())
		}
		if !store.HasNewerVersion(entry.Data) {
			group.Go(func() error { return a.store.Attempts().Delete(deleting, "", entry.Sequence) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	route.deletedThrough = route.entriesThrough
	return nil
}

// renew writes old entries again if the stream's max_age is below attemptsTTL.
// Earlier releases set one that the longest retry delay outlasts, and the
// router has no permission to change it.
func (a *attemptsCleaner) renew(ctx context.Context, attempts *jetstream.StreamInfo) error {
	maxAge, now := attempts.Config.MaxAge, attempts.TimeStamp
	due := now.Add(-maxAge / 4)
	if maxAge == 0 || maxAge >= attemptsTTL || attempts.State.FirstTime.After(due) {
		return nil
	}
	for entry, err := range a.store.attemptsBetween(ctx, a.store.attempts.prefix+">", a.renewedThrough, attempts.State.LastSeq) {
		if err != nil || entry.Time.After(due) {
			return err
		}
		if saved := firstSaved(entry); now.Sub(saved) < attemptsTTL && !store.HasNewerVersion(entry.Data) {
			if err := a.store.rewriteAttempts(ctx, entry, saved); err != nil {
				return err
			}
		}
		a.renewedThrough = entry.Sequence
	}
	return nil
}

func firstSaved(entry *natsconn.StoredMessage) time.Time {
	header, _ := natsgo.DecodeHeadersMsg(entry.Headers) // most entries have none
	if saved, err := time.Parse(time.RFC3339, header.Get(savedHeader)); err == nil {
		return saved
	}
	return entry.Time
}

// rewriteAttempts does nothing if the entry has been replaced or deleted.
func (s *Store) rewriteAttempts(ctx context.Context, entry *natsconn.StoredMessage, saved time.Time) error {
	return s.withStream(ctx, &s.attempts, false, func(ctx context.Context, stream *natsconn.Stream) error {
		msg := &natsgo.Msg{Subject: entry.Subject, Data: entry.Data, Header: natsgo.Header{savedHeader: {saved.UTC().Format(time.RFC3339)}}}
		_, err := stream.Conn.JS.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(entry.Sequence))
		if natsconn.HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
			return nil
		}
		return err
	})
}
