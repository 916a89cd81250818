package natsstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/store"
)

const (
	// requestsAtOnce keeps well within the server's queue for its API.
	requestsAtOnce = 64
	// deletesAtOnce does too, and a cluster with slow disks answers them all in time.
	deletesAtOnce = 128
	// minPurgeEntries is the fewest entries for which a purge is tried.
	minPurgeEntries = 32
	// removalMetadata is a metadata key of an object. It is set to its record's id, before that record is removed.
	removalMetadata = "router.removing"
)

// Remove implements store.RecordLog. A record goes before its object, so that none is ever left without its body.
func (s *Store) Remove(ctx context.Context, entries []store.Entry) error {
	byKind := map[store.Kind][]store.Entry{}
	for _, entry := range slices.SortedFunc(slices.Values(entries), func(a, b store.Entry) int { return cmp.Compare(a.ID, b.ID) }) {
		byKind[entry.Kind] = append(byKind[entry.Kind], entry)
	}
	err := s.withStream(ctx, &s.parked, false, func(ctx context.Context, stream *natsconn.Stream) error {
		now, err := stream.Conn.JS.Stream(ctx, stream.Conf.Name)
		if err != nil {
			return err
		}
		info := now.CachedInfo()
		if counted := s.countedSpan.Load(); counted != nil && !counted.SameStream(store.Span{Created: info.Created}) {
			return errors.New("the store has been recreated, and its ids mean other messages")
		}
		if info.Config.DenyPurge {
			return nil
		}
		for kind, entries := range byKind {
			byKind[kind], err = purgeOldest(ctx, stream, s.subjectFilter(kind), entries)
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	var large, small []store.Entry
	for _, entries := range byKind {
		for _, entry := range entries {
			if entry.Object != "" {
				large = append(large, entry)
			} else {
				small = append(small, entry)
			}
		}
	}
	for some := range slices.Chunk(small, deletesAtOnce) {
		if err := s.removeTogether(ctx, some); err != nil {
			return err
		}
	}
	return s.removeEach(ctx, large)
}

// removeTogether removes entries that have no object.
func (s *Store) removeTogether(ctx context.Context, entries []store.Entry) error {
	ids := make([]uint64, len(entries))
	for i, entry := range entries {
		ids[i] = entry.ID
	}
	err := s.withStream(ctx, &s.parked, false, func(ctx context.Context, stream *natsconn.Stream) error { return stream.DeleteAll(ctx, ids) })
	if errors.Is(err, natsconn.ErrNotAllDeleted) {
		return s.removeEach(ctx, entries)
	}
	return err
}

func (s *Store) removeEach(ctx context.Context, entries []store.Entry) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, entry := range entries {
		group.Go(func() error { return s.remove(ctx, entry) })
	}
	return group.Wait()
}

// purgeOldest removes with one purge those of a subject's sorted entries that have
// no object and no other message of the subject before them. It returns the rest.
func purgeOldest(ctx context.Context, stream *natsconn.Stream, subject string, entries []store.Entry) ([]store.Entry, error) {
	n := 0
	for n < len(entries) && entries[n].Object == "" && (n == 0 || entries[n].Follows == entries[n-1].ID) {
		n++
	}
	if n < minPurgeEntries {
		return entries, nil
	}
	oldest, err := stream.Conn.GetStored(ctx, stream.Conf.Name, natsconn.Lookup{Sequence: 1, Filter: subject})
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound), err == nil && oldest.Sequence < entries[0].ID:
		return entries, nil
	case err != nil:
		return nil, err
	}
	return entries[n:], natsconn.PurgeThrough(ctx, stream, subject, entries[n-1].ID)
}

func (s *Store) remove(ctx context.Context, entry store.Entry) error {
	if entry.Object != "" {
		err := s.withObjects(ctx, func(ctx context.Context, objects jetstream.ObjectStore) error {
			return objects.UpdateMeta(ctx, entry.Object,
				jetstream.ObjectMeta{Name: entry.Object, Metadata: map[string]string{removalMetadata: strconv.FormatUint(entry.ID, 10)}})
		})
		// A full store refuses this update. A crash then leaves the object to purgeOrphans.
		if err != nil && !objectGone(err) && !isFull(err) {
			return err
		}
	}
	err := s.withStream(ctx, &s.parked, false, func(ctx context.Context, stream *natsconn.Stream) error {
		return stream.DeleteIfPresent(ctx, entry.ID)
	})
	if err == nil && entry.Object != "" {
		err = s.deleteObject(ctx, entry.Object)
		if objectGone(err) {
			return nil
		}
	}
	return err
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
		id, err := strconv.ParseUint(object.Metadata[removalMetadata], 10, 64)
		if err != nil {
			continue
		}
		_, err = s.Get(ctx, id)
		if errors.Is(err, store.ErrNotFound) {
			err = s.deleteObject(ctx, object.Name)
		}
		if err != nil && !objectGone(err) {
			return err
		}
	}
	return s.purgeOrphans(ctx, age)
}

// purgeOrphans purges the stream beneath the bucket, since an object that was cut short is in no listing.
func (s *Store) purgeOrphans(ctx context.Context, age time.Duration) error {
	return s.client.Call(ctx, func(ctx context.Context, c *natsconn.Conn) error {
		stream, err := c.JS.Stream(ctx, s.bodiesStream())
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		old, err := c.LastSequenceBefore(ctx, stream.CachedInfo(), stream.CachedInfo().TimeStamp.Add(-age))
		if err != nil || old == 0 {
			return err
		}
		// The parked stream is read last, so that an object was already old when its record was seen to be missing.
		// Neither answer is enough alone: a leader also finds no message in a file that it
		// cannot read, and when there is no leader a stale replica gives the count.
		if _, err = c.GetStored(ctx, s.parked.conf.Name, natsconn.Lookup{Sequence: 1, Filter: ">"}); !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
		if parked, err := c.JS.Stream(ctx, s.parked.conf.Name); err != nil || parked.CachedInfo().State.Msgs > 0 {
			return err
		}
		return natsconn.PurgeThrough(ctx, stream, "$O."+s.bucketName(bodiesBucket)+".>", old)
	})
}
