package nats

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
)

const (
	// savedHeader has, on an entry that was renewed, the time at which it was first written.
	savedHeader = "Router-Saved"
	// routesAtOnce bounds how many routes' entries are cleaned up at a time.
	routesAtOnce = 8
)

// attemptsCleaner deletes the entries of attempts that a kill, an outage or an
// earlier release left behind, and keeps the others from expiring too soon.
type attemptsCleaner struct {
	store *Store
	// streamCreated tells which attempts stream the sequences below belong to.
	streamCreated  time.Time
	routes         map[*Source]*routeCleanup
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

// streamSource is a Source, or something built on one.
type streamSource interface{ asStreamSource() *Source }

func (s *Source) asStreamSource() *Source { return s }

func (a *attemptsCleaner) clean(ctx context.Context, sources []broker.Source) error {
	var attempts *jetstream.StreamInfo
	err := a.store.with(ctx, &a.store.attempts, false, func(ctx context.Context, stream *openedStream) error {
		now, err := a.store.lookUp(ctx, stream.conn, stream.conf.Name)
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
	routes := map[*Source]*routeCleanup{}
	for _, source := range sources {
		if s, ok := source.(streamSource); ok {
			source := s.asStreamSource()
			route := cmp.Or(a.routes[source], &routeCleanup{})
			routes[source] = route
			group.Go(func() error { return a.cleanRoute(ctx, source, route, attempts.State.LastSeq) })
		}
	}
	a.routes = routes
	return errors.Join(group.Wait(), a.renew(ctx, attempts))
}

func (a *attemptsCleaner) cleanRoute(ctx context.Context, source *Source, route *routeCleanup, lastEntry uint64) error {
	filter := a.store.attemptsOf(source.rules.Name)
	if route.entriesThrough == route.deletedThrough {
		if _, err := a.store.nextAttempts(ctx, filter, route.deletedThrough); err != nil {
			return err // store.ErrNotFound for most routes
		}
		lastMessage, err := source.lastStreamSequence(ctx)
		if err != nil {
			return err
		}
		route.entriesThrough, route.sourceThrough = lastEntry, lastMessage
	}
	if acked, err := source.hasAckedThrough(ctx, route.sourceThrough); !acked {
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

func (s *Source) lastStreamSequence(ctx context.Context) (sequence uint64, err error) {
	err = s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		stream, err := c.js.Stream(ctx, s.conf.Stream)
		if err != nil {
			return err
		}
		sequence = stream.CachedInfo().State.LastSeq
		return checkHasLeader(stream.CachedInfo().Cluster)
	})
	return sequence, err
}

func (s *Source) hasAckedThrough(ctx context.Context, sequence uint64) (acked bool, err error) {
	err = s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		consumer, err := c.js.Consumer(ctx, s.conf.Stream, s.name())
		if err != nil {
			return err
		}
		info := consumer.CachedInfo()
		acked = info.AckFloor.Stream >= sequence || info.NumAckPending == 0 && info.NumPending == 0
		return checkHasLeader(info.Cluster)
	})
	return acked && err == nil, err
}

// checkHasLeader rejects an answer that may be from a replica that lags.
func checkHasLeader(cluster *jetstream.ClusterInfo) error {
	if cluster != nil && cluster.Name != "" && cluster.Leader == "" {
		return errors.New("there is no leader")
	}
	return nil
}

// renew writes old entries again if the stream's max_age is below attemptsLife.
// Earlier releases set one that the longest retry delay outlasts, and the
// router has no permission to change it.
func (a *attemptsCleaner) renew(ctx context.Context, count *jetstream.StreamInfo) error {
	maxAge, now := count.Config.MaxAge, count.TimeStamp
	due := now.Add(-maxAge / 4)
	if maxAge == 0 || maxAge >= attemptsLife || count.State.FirstTime.After(due) {
		return nil
	}
	for entry, err := range a.store.attemptsBetween(ctx, a.store.attempts.prefix+">", a.renewedThrough, count.State.LastSeq) {
		if err != nil || entry.Time.After(due) {
			return err
		}
		if saved := firstSaved(entry); now.Sub(saved) < attemptsLife && !store.HasNewerVersion(entry.Data) {
			if err := a.store.rewriteAttempts(ctx, entry, saved); err != nil {
				return err
			}
		}
		a.renewedThrough = entry.Sequence
	}
	return nil
}

func firstSaved(entry *storedMessage) time.Time {
	header, _ := natsgo.DecodeHeadersMsg(entry.Headers) // most entries have none
	if saved, err := time.Parse(time.RFC3339, header.Get(savedHeader)); err == nil {
		return saved
	}
	return entry.Time
}

// rewriteAttempts does nothing if the entry has been replaced or deleted.
func (s *Store) rewriteAttempts(ctx context.Context, entry *storedMessage, saved time.Time) error {
	return s.with(ctx, &s.attempts, false, func(ctx context.Context, stream *openedStream) error {
		msg := &natsgo.Msg{Subject: entry.Subject, Data: entry.Data, Header: natsgo.Header{savedHeader: {saved.UTC().Format(time.RFC3339)}}}
		_, err := stream.conn.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(entry.Sequence))
		if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
			return nil
		}
		return err
	})
}

// nextAttempts returns the first entry under filter after a sequence, or store.ErrNotFound.
func (s *Store) nextAttempts(ctx context.Context, filter string, after uint64) (entry *storedMessage, err error) {
	err = s.with(ctx, &s.attempts, false, func(ctx context.Context, stream *openedStream) (err error) {
		entry, err = stream.conn.stored(ctx, stream.conf.Name, lookup{Sequence: after + 1, Filter: filter})
		return err
	})
	return entry, err
}

// attemptsBetween yields entries oldest first, and ends at its first error. It
// gets them one by one, because the router needs no permission for consumers here.
func (s *Store) attemptsBetween(ctx context.Context, filter string, after, through uint64) iter.Seq2[*storedMessage, error] {
	return func(yield func(*storedMessage, error) bool) {
		for {
			entry, err := s.nextAttempts(ctx, filter, after)
			if errors.Is(err, store.ErrNotFound) || err == nil && entry.Sequence > through || !yield(entry, err) || err != nil {
				return
			}
			after = entry.Sequence
		}
	}
}
