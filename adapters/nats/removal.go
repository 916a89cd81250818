package nats

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/engine"
	"wasmrouter/engine/parking"
)

const (
	// requestsAtOnce keeps well within the server's queue for its API.
	requestsAtOnce = 64
	// shortestPurge is the fewest entries for which a purge is tried.
	shortestPurge = 32
	// removalMark is set on an object, to its record's id, before that record is removed.
	removalMark = "router.removing"
)

// Census implements parking.Shelf.
func (s *Store) Census(ctx context.Context, kind parking.Kind) (groups []parking.Group, span parking.Span, err error) {
	err = s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		info, err := stream.info(ctx, s.filter(kind))
		if err != nil {
			return err
		}
		span = parking.Span{Through: info.State.LastSeq, Created: info.Created}
		s.counted.CompareAndSwap(nil, new(span))
		groups = make([]parking.Group, 0, len(info.State.Subjects))
		var group errgroup.Group
		group.SetLimit(requestsAtOnce)
		for subject, count := range info.State.Subjects {
			route, reason, _ := strings.Cut(strings.TrimPrefix(subject, s.parked.prefix), ".")
			groups = append(groups, parking.Group{Kind: parking.Kind{Route: route, Reason: engine.Reason(reason)}, Count: count})
			g := &groups[len(groups)-1]
			group.Go(func() error { return stream.date(ctx, subject, g) })
		}
		return group.Wait()
	})
	if errors.Is(err, parking.ErrNotFound) {
		return nil, parking.Span{}, nil
	}
	return groups, span, err
}

func (o *openedStream) date(ctx context.Context, subject string, g *parking.Group) error {
	first, err := o.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(subject))
	if err == nil {
		var last *jetstream.RawStreamMsg
		if last, err = o.GetLastMsgForSubject(ctx, subject); err == nil {
			g.Oldest, g.Newest = first.Time, last.Time
		}
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		g.Count = 0 // a redrive has just emptied it
		return nil
	}
	return err
}

// Remove implements parking.Shelf. A record goes before its object, so that none is ever left without its body.
func (s *Store) Remove(ctx context.Context, entries []parking.Entry) error {
	entries = slices.SortedFunc(slices.Values(entries), func(a, b parking.Entry) int { return cmp.Compare(a.ID, b.ID) })
	err := s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		now, err := stream.conn.js.Stream(ctx, stream.conf.Name)
		if err != nil {
			return err
		}
		info := now.CachedInfo()
		if counted := s.counted.Load(); counted != nil && !counted.SameStream(parking.Span{Created: info.Created}) {
			return errors.New("the store has been recreated, and its ids mean other messages")
		}
		if n := leadingRun(entries, info.State.FirstSeq); n > 0 && !info.Config.DenyPurge {
			// The purge stops short of an entry, so never at the stream's end. There
			// the server empties the whole stream, with whatever has just arrived.
			if err = stream.Purge(ctx, jetstream.WithPurgeSequence(entries[n].ID)); err == nil {
				entries = entries[n:]
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, entry := range entries {
		group.Go(func() error { return s.remove(ctx, entry) })
	}
	return group.Wait()
}

// leadingRun counts the sorted entries that one purge can remove: those that have
// no object, and leave no sequence out between the stream's first and the next entry.
func leadingRun(entries []parking.Entry, first uint64) (n int) {
	if len(entries) < shortestPurge || entries[0].ID > first {
		return 0
	}
	for n+1 < len(entries) && entries[n].Object == "" && entries[n+1].ID == entries[n].ID+1 {
		n++
	}
	return n
}

func (s *Store) remove(ctx context.Context, entry parking.Entry) error {
	if entry.Object != "" {
		err := s.withObjects(ctx, func(ctx context.Context, objects jetstream.ObjectStore) error {
			return objects.UpdateMeta(ctx, entry.Object,
				jetstream.ObjectMeta{Name: entry.Object, Metadata: map[string]string{removalMark: strconv.FormatUint(entry.ID, 10)}})
		})
		if err != nil && !objectGone(err) {
			return err
		}
	}
	err := s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		err := stream.DeleteMsg(ctx, entry.ID)
		if errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
			// The server has no code of its own for a message that is already gone.
			if _, missing := stream.GetMsg(ctx, entry.ID); errors.Is(missing, jetstream.ErrMsgNotFound) {
				return nil
			}
		}
		return err
	})
	if err == nil && entry.Object != "" {
		if err = s.deleteObject(ctx, entry.Object); objectGone(err) {
			return nil
		}
	}
	return err
}

func objectGone(err error) bool {
	return errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrUpdateMetaDeleted) ||
		errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrNoObjectsFound)
}

// Sweep implements parking.Shelf.
func (s *Store) Sweep(ctx context.Context) error {
	var all []*jetstream.ObjectInfo
	err := s.withObjects(ctx, func(ctx context.Context, objects jetstream.ObjectStore) (err error) {
		all, err = objects.List(ctx)
		return err
	})
	if err != nil && !objectGone(err) {
		return err
	}
	for _, object := range all {
		id, err := strconv.ParseUint(object.Metadata[removalMark], 10, 64)
		if err != nil {
			continue
		}
		if _, err = s.Get(ctx, id); errors.Is(err, parking.ErrNotFound) {
			err = s.deleteObject(ctx, object.Name)
		}
		if err != nil && !objectGone(err) {
			return err
		}
	}
	return nil
}
