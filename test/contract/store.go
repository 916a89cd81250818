package contract

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// RunStore runs the suite for the store's ports. newStore returns an empty store for one test.
func RunStore(t *testing.T, newStore func(*testing.T) store.Store) {
	for name, test := range map[string]func(*testing.T, store.Store){
		"an empty store":                      emptyStore,
		"swap needs the revision":             swapNeedsRevision,
		"one of many swaps succeeds":          concurrentSwaps,
		"put ignores the revision":            putOverwrites,
		"keys have the prefix and one word":   keysByPrefix,
		"delete needs the revision":           deleteNeedsRevision,
		"a record is stored once for its key": appendedOnce,
		"records are scanned and counted":     scannedAndCounted,
		"remove leaves the other records":     removed,
		"a large record is kept in an object": largeRecord,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStore(t)
			Must(t, s.Prepare(t.Context()))
			test(t, s)
		})
	}
}

// Equal ends the test unless two values are deeply equal.
func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// ErrorIs ends the test unless err is target or wraps it.
func ErrorIs(t *testing.T, what string, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("%s returned %v, want %v", what, err, target)
	}
}

// expectValue checks the value of a key, and returns its revision.
func expectValue(t *testing.T, kv store.KV, key, want string) uint64 {
	t.Helper()
	got, revision, err := kv.Get(t.Context(), key)
	Must(t, err)
	Equal(t, "the value of "+key, string(got), want)
	return revision
}

func emptyStore(t *testing.T, s store.Store) {
	for _, kv := range []store.KV{s.Bucket(store.ControlBucket), s.Bucket(store.JournalBucket), s.Bucket(store.StatusBucket), s.Attempts()} {
		_, revision, err := kv.Get(t.Context(), "a.b")
		ErrorIs(t, "Get", err, store.ErrNotFound)
		Equal(t, "the revision", revision, 0)
		keys, err := kv.Keys(t.Context(), "a.")
		Must(t, err)
		Equal(t, "the number of keys", len(keys), 0)
	}
	_, err := s.Get(t.Context(), 1)
	ErrorIs(t, "Get of a record", err, store.ErrNotFound)
	Equal(t, "the records", scanIDs(t, s, store.Kind{}), nil)
	Equal(t, "the counts", counts(t, s, store.Kind{}), map[store.Kind]uint64{})
	Equal(t, "the limit that is reached", s.Full(t.Context()), "")
	Must(t, s.DeleteOrphans(t.Context(), 0))
}

func swapNeedsRevision(t *testing.T, s store.Store) {
	kv := s.Bucket(store.JournalBucket)
	first, err := kv.Swap(t.Context(), "key", []byte("first"), 0)
	Must(t, err)
	Equal(t, "the revision", expectValue(t, kv, "key", "first"), first)
	second, err := kv.Swap(t.Context(), "key", []byte("second"), first)
	Must(t, err)
	for _, stale := range []uint64{0, first} {
		_, err = kv.Swap(t.Context(), "key", []byte("late"), stale)
		ErrorIs(t, "Swap over an old revision", err, store.ErrConflict)
	}
	Equal(t, "the revision", expectValue(t, kv, "key", "second"), second)
	_, _, err = s.Bucket(store.ControlBucket).Get(t.Context(), "key")
	ErrorIs(t, "Get in another bucket", err, store.ErrNotFound)
}

func concurrentSwaps(t *testing.T, s store.Store) {
	kv := s.Bucket(store.ControlBucket)
	revision, err := kv.Swap(t.Context(), "key", []byte("first"), 0)
	Must(t, err)
	var succeeded atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if _, err := kv.Swap(t.Context(), "key", []byte("second"), revision); err == nil {
				succeeded.Add(1)
			} else if !errors.Is(err, store.ErrConflict) {
				t.Error(err)
			}
		})
	}
	group.Wait()
	Equal(t, "swaps that succeeded", succeeded.Load(), 1)
}

func putOverwrites(t *testing.T, s store.Store) {
	for _, kv := range []store.KV{s.Bucket(store.StatusBucket), s.Attempts()} {
		Must(t, kv.Put(t.Context(), "a.b", []byte("first")))
		first := expectValue(t, kv, "a.b", "first")
		Must(t, kv.Put(t.Context(), "a.b", []byte("second")))
		if expectValue(t, kv, "a.b", "second") == first {
			t.Error("a new value has the old revision")
		}
	}
}

func keysByPrefix(t *testing.T, s store.Store) {
	kv := s.Bucket(store.JournalBucket)
	for _, key := range []string{"op.b", "op.a", "op.a.more", "route.a"} {
		Must(t, kv.Put(t.Context(), key, []byte("value")))
	}
	keys, err := kv.Keys(t.Context(), "op.")
	Must(t, err)
	slices.Sort(keys)
	Equal(t, "the keys", keys, []string{"op.a", "op.b"})
}

func deleteNeedsRevision(t *testing.T, s store.Store) {
	kv := s.Attempts()
	Must(t, kv.Put(t.Context(), "a.b", []byte("first")))
	first := expectValue(t, kv, "a.b", "first")
	Must(t, kv.Put(t.Context(), "a.b", []byte("second")))
	Must(t, kv.Delete(t.Context(), "a.b", first))
	second := expectValue(t, kv, "a.b", "second")
	for range 2 {
		Must(t, kv.Delete(t.Context(), "a.b", second))
		_, _, err := kv.Get(t.Context(), "a.b")
		ErrorIs(t, "Get after Delete", err, store.ErrNotFound)
	}
}

var (
	ordersRefused    = store.Kind{Route: "orders", Reason: message.Refused}
	ordersUnroutable = store.Kind{Route: "orders", Reason: message.Unroutable}
	billsRefused     = store.Kind{Route: "bills", Reason: message.Refused}
)

const summaryLine = "summary\n"

// appendRecord stores a record that has a summary and a body, and returns the confirm.
func appendRecord(t *testing.T, log store.RecordLog, kind store.Kind, key, body string) broker.Evidence {
	t.Helper()
	e := log.Append(t.Context(), store.Encoded{Route: kind.Route, Reason: kind.Reason, Key: key, Data: []byte(summaryLine + body), Head: len(summaryLine)})
	Confirmed(t, e)
	return e
}

// appendMixed stores five records of three kinds, whose ids are 1 to 5.
func appendMixed(t *testing.T, log store.RecordLog) {
	t.Helper()
	for i, kind := range []store.Kind{ordersRefused, billsRefused, ordersRefused, ordersUnroutable, ordersRefused} {
		Equal(t, "the id", appendRecord(t, log, kind, fmt.Sprint("key-", i), "body").Sequence, uint64(i+1))
	}
}

func scan(t *testing.T, log store.RecordLog, filter store.Kind) (entries []store.Entry) {
	t.Helper()
	for entry, err := range log.Scan(t.Context(), filter, 0) {
		Must(t, err)
		entries = append(entries, entry)
	}
	return entries
}

func scanIDs(t *testing.T, log store.RecordLog, filter store.Kind) (ids []uint64) {
	t.Helper()
	for _, entry := range scan(t, log, filter) {
		ids = append(ids, entry.ID)
	}
	return ids
}

// counts leaves out the kinds that have no record.
func counts(t *testing.T, log store.RecordLog, filter store.Kind) map[store.Kind]uint64 {
	t.Helper()
	groups, _, err := log.Count(t.Context(), filter)
	Must(t, err)
	byKind := map[store.Kind]uint64{}
	for _, g := range groups {
		if g.Count > 0 {
			byKind[g.Kind] = g.Count
		}
	}
	return byKind
}

func appendedOnce(t *testing.T, s store.Store) {
	first, again := appendRecord(t, s, ordersRefused, "key", "first"), appendRecord(t, s, ordersRefused, "key", "again")
	if first.Duplicate || !again.Duplicate || again.Sequence != first.Sequence {
		t.Fatalf("the first append got %+v and the second %+v", first, again)
	}
	entry, err := s.Get(t.Context(), first.Sequence)
	Must(t, err)
	Equal(t, "the record", string(entry.Data), summaryLine+"first")

	// A confirm means that the record is there now, so the key of a removed record counts as new.
	Must(t, s.Remove(t.Context(), []store.Entry{entry}))
	later := appendRecord(t, s, ordersRefused, "key", "later")
	Equal(t, "the records", scanIDs(t, s, store.Kind{}), []uint64{later.Sequence})
}

func scannedAndCounted(t *testing.T, s store.Store) {
	appendMixed(t, s)
	Equal(t, "all records", scanIDs(t, s, store.Kind{}), []uint64{1, 2, 3, 4, 5})
	Equal(t, "one route's records", scanIDs(t, s, store.Kind{Route: "orders"}), []uint64{1, 3, 4, 5})
	Equal(t, "one reason's records", scanIDs(t, s, store.Kind{Reason: message.Refused}), []uint64{1, 2, 3, 5})
	Equal(t, "the last entry", scan(t, s, store.Kind{})[4], store.Entry{ID: 5, Kind: ordersRefused, Follows: 3, Data: []byte(summaryLine + "body")})
	Equal(t, "all counts", counts(t, s, store.Kind{}), map[store.Kind]uint64{ordersRefused: 3, ordersUnroutable: 1, billsRefused: 1})
	Equal(t, "one kind's count", counts(t, s, ordersRefused), map[store.Kind]uint64{ordersRefused: 3})
	_, span, err := s.Count(t.Context(), store.Kind{})
	Must(t, err)
	if span.Through != 5 || span.Created.IsZero() {
		t.Errorf("the span is %+v, want one through 5 with the time of its log", span)
	}
}

func removed(t *testing.T, s store.Store) {
	appendMixed(t, s)
	entries := scan(t, s, store.Kind{})
	for range 2 {
		Must(t, s.Remove(t.Context(), entries[1:3]))
		Equal(t, "the records", scanIDs(t, s, store.Kind{}), []uint64{1, 4, 5})
	}
	_, err := s.Get(t.Context(), 3)
	ErrorIs(t, "Get of a removed record", err, store.ErrNotFound)
	Equal(t, "the counts", counts(t, s, store.Kind{}), map[store.Kind]uint64{ordersRefused: 2, ordersUnroutable: 1})
}

func largeRecord(t *testing.T, s store.Store) {
	body := bytes.Repeat([]byte("x"), 2<<20)
	entry, err := s.Get(t.Context(), appendRecord(t, s, ordersRefused, "key", string(body)).Sequence)
	Must(t, err)
	Equal(t, "the entry's own data", string(entry.Data), summaryLine)
	Must(t, s.DeleteOrphans(t.Context(), 0))
	data, err := s.Object(t.Context(), entry.Object)
	Must(t, err)
	Equal(t, "the object is the whole record", bytes.Equal(data, append([]byte(summaryLine), body...)), true)

	Must(t, s.Remove(t.Context(), []store.Entry{entry}))
	_, err = s.Object(t.Context(), entry.Object)
	if _, unreadable := errors.AsType[*store.UnreadableError](err); !unreadable {
		t.Errorf("reading the object of a removed record returned %v, want an UnreadableError", err)
	}
}
