package nats

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/store"
)

const (
	// requestsAtOnce keeps well within the server's queue for its API.
	requestsAtOnce = 64
	// shortestPurge is the fewest entries for which a purge is tried.
	shortestPurge = 32
	// removalMark is set on an object, to its record's id, before that record is removed.
	removalMark = "router.removing"
)

// Count implements store.RecordLog.
func (s *Store) Count(ctx context.Context, kind store.Kind) (groups []store.Group, span store.Span, err error) {
	err = s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		info, err := stream.info(ctx, s.filter(kind))
		if err != nil {
			return err
		}
		span = store.Span{Through: info.State.LastSeq, Created: info.Created}
		s.counted.CompareAndSwap(nil, new(span))
		groups = make([]store.Group, 0, len(info.State.Subjects))
		var group errgroup.Group
		group.SetLimit(requestsAtOnce)
		for subject, count := range info.State.Subjects {
			groups = append(groups, store.Group{Kind: s.kind(subject), Count: count})
			g := &groups[len(groups)-1]
			group.Go(func() error { return stream.date(ctx, subject, g) })
		}
		return group.Wait()
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, store.Span{}, nil
	}
	return groups, span, err
}

func (o *openedStream) date(ctx context.Context, subject string, g *store.Group) error {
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

// Remove implements store.RecordLog. A record goes before its object, so that none is ever left without its body.
func (s *Store) Remove(ctx context.Context, entries []store.Entry) error {
	byKind := map[store.Kind][]store.Entry{}
	for _, entry := range slices.SortedFunc(slices.Values(entries), func(a, b store.Entry) int { return cmp.Compare(a.ID, b.ID) }) {
		byKind[entry.Kind] = append(byKind[entry.Kind], entry)
	}
	err := s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		now, err := stream.conn.js.Stream(ctx, stream.conf.Name)
		if err != nil {
			return err
		}
		info := now.CachedInfo()
		if counted := s.counted.Load(); counted != nil && !counted.SameStream(store.Span{Created: info.Created}) {
			return errors.New("the store has been recreated, and its ids mean other messages")
		}
		if info.Config.DenyPurge {
			return nil
		}
		for kind, entries := range byKind {
			if byKind[kind], err = stream.purgeOldest(ctx, s.filter(kind), entries); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, entries := range byKind {
		for _, entry := range entries {
			group.Go(func() error { return s.remove(ctx, entry) })
		}
	}
	return group.Wait()
}

// purgeOldest removes at one stroke those of a subject's sorted entries that have
// no object and no other message of the subject before them. It returns the rest.
func (o *openedStream) purgeOldest(ctx context.Context, subject string, entries []store.Entry) ([]store.Entry, error) {
	n := 0
	for n < len(entries) && entries[n].Object == "" && (n == 0 || entries[n].Follows == entries[n-1].ID) {
		n++
	}
	if n < shortestPurge {
		return entries, nil
	}
	oldest, err := o.conn.stored(ctx, o.conf.Name, lookup{Sequence: 1, Filter: subject})
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound), err == nil && oldest.Sequence < entries[0].ID:
		return entries, nil
	case err != nil:
		return nil, err
	}
	return entries[n:], purgeThrough(ctx, o, subject, entries[n-1].ID)
}

func (s *Store) remove(ctx context.Context, entry store.Entry) error {
	if entry.Object != "" {
		err := s.withObjects(ctx, func(ctx context.Context, objects jetstream.ObjectStore) error {
			return objects.UpdateMeta(ctx, entry.Object,
				jetstream.ObjectMeta{Name: entry.Object, Metadata: map[string]string{removalMark: strconv.FormatUint(entry.ID, 10)}})
		})
		// A full store takes no mark. A kill then leaves the object to sweepStrays.
		if err != nil && !objectGone(err) && !isFull(err) {
			return err
		}
	}
	err := s.with(ctx, &s.parked, false, func(ctx context.Context, stream *openedStream) error {
		return stream.deleteMsg(ctx, entry.ID)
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

// DeleteOrphans implements store.RecordLog.
func (s *Store) DeleteOrphans(ctx context.Context, age time.Duration) error {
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
		if _, err = s.Get(ctx, id); errors.Is(err, store.ErrNotFound) {
			err = s.deleteObject(ctx, object.Name)
		}
		if err != nil && !objectGone(err) {
			return err
		}
	}
	return s.sweepStrays(ctx, age)
}

// sweepStrays purges the stream beneath the bucket, since an object that was cut short is in no listing.
func (s *Store) sweepStrays(ctx context.Context, age time.Duration) error {
	return s.broker.api(ctx, func(ctx context.Context, c *conn) error {
		stream, err := c.js.Stream(ctx, s.bodiesStream())
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		old, err := c.lastBefore(ctx, stream.CachedInfo(), stream.CachedInfo().TimeStamp.Add(-age))
		if err != nil || old == 0 {
			return err
		}
		// Only now, so that an object is old before the shelf is seen without its record.
		// Neither answer is enough alone: a leader also finds no message in a file that it
		// cannot read, and when there is no leader a stale replica gives the count.
		if _, err = c.stored(ctx, s.parked.conf.Name, lookup{Sequence: 1, Filter: ">"}); !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
		if parked, err := c.js.Stream(ctx, s.parked.conf.Name); err != nil || parked.CachedInfo().State.Msgs > 0 {
			return err
		}
		return purgeThrough(ctx, stream, "$O."+s.bucket("bodies")+".>", old)
	})
}
