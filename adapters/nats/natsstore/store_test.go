package natsstore_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsstore"
	"wasmrouter/engine/attempts"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/links"
	"wasmrouter/test/natstest"
)

type fixture struct {
	store *natsstore.Store
	// link is between the store and its server. js is the test's own, and bypasses it.
	link *links.Link
	js   jetstream.JetStream
}

func newFixture(t *testing.T) (*fixture, *parking.Store) {
	server := brokers.PrivateNATS(t, "")
	link := links.New(t, server.Addr())
	f := &fixture{store: natstest.Store(t, "nats://"+link.Addr()), link: link, js: natstest.JetStream(t, server.URL())}
	return f, &parking.Store{Log: f.store, Now: time.Now}
}

func undelivered(route, id string, reason message.Reason, body []byte) *delivery.Undelivered {
	m := &message.Message{ID: id, Subject: "注文.new", Body: body, Headers: message.Headers{{Name: "n", Value: message.Integer(int32(7))}}}
	return &delivery.Undelivered{
		Route: route, Delivery: &broker.Delivery{Message: m, Sequence: 9}, Key: "key-" + id,
		Failure:  message.Failure{Reason: reason, Detail: "no queue", Output: "b"},
		Progress: broker.Progress{Attempts: 3, Confirmed: []string{"a"}},
		Evidence: map[string]broker.Evidence{"b": broker.Declined(broker.NoRoute, "returned")},
	}
}

// park parks u, and checks that the confirm names a record that has all of it.
func park(t *testing.T, parked *parking.Store, u *delivery.Undelivered) broker.Evidence {
	t.Helper()
	e := parked.Park(t.Context(), u)
	contract.Confirmed(t, e)
	got, err := parked.Get(t.Context(), e.Sequence)
	contract.Must(t, err)
	want := u.Delivery.Message
	if !bytes.Equal(got.Message.Body, want.Body) || got.BodySize != len(want.Body) {
		t.Fatalf("the body of %d bytes came back changed, with %d", len(want.Body), len(got.Message.Body))
	}
	if got.Route != u.Route || got.Reason != u.Failure.Reason || got.Attempts != 3 || got.Sequence != 9 ||
		got.Message.Subject != want.Subject || !reflect.DeepEqual(got.Message.Headers, want.Headers) ||
		!slices.Equal(got.Confirmed, u.Progress.Confirmed) || !reflect.DeepEqual(got.Evidence, u.Evidence) {
		t.Fatalf("the record is %+v with %v and %v, want %+v", got.Summary, got.Message.Headers, got.Evidence, u)
	}
	return e
}

func listed(t *testing.T, parked *parking.Store, kind store.Kind, want ...string) {
	t.Helper()
	var got []string
	for summary, err := range parked.Select(t.Context(), parking.Selection{Kind: kind}, parking.SummaryOnly) {
		contract.Must(t, err)
		got = append(got, summary.MessageID)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%+v lists %q, want %q", kind, got, want)
	}
}

func TestParkedRecordsComeBackWhole(t *testing.T) {
	t.Parallel()
	_, parked := newFixture(t)
	listed(t, parked, store.Kind{})
	park(t, parked, undelivered("orders", "a", message.Unroutable, []byte{0, 0xff, '\n'}))
	park(t, parked, undelivered("платежи", "b", message.Unroutable, nil))
	park(t, parked, undelivered("orders", "c", message.TooLarge, []byte("{}")))
	listed(t, parked, store.Kind{}, "a", "b", "c")
	listed(t, parked, store.Kind{Route: "платежи"}, "b")
	listed(t, parked, store.Kind{Route: "orders", Reason: message.TooLarge}, "c")
	if _, err := parked.Get(t.Context(), 4); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("getting a record that never was: %v", err)
	}
}

func TestABodyOverMaxPayloadIsParkedOnce(t *testing.T) {
	t.Parallel()
	f, parked := newFixture(t)
	body := make([]byte, 3*f.js.Conn().MaxPayload())
	_, _ = rand.Read(body)
	u := undelivered("orders", "large", message.TooLarge, body)
	park(t, parked, u)
	park(t, parked, u)
	listed(t, parked, store.Kind{}, "large")
	bucket, err := f.js.ObjectStore(t.Context(), "test_bodies")
	contract.Must(t, err)
	if objects, err := bucket.List(t.Context()); len(objects) != 1 {
		t.Errorf("%d objects (%v), want 1", len(objects), err)
	}
}

func TestADuplicateAckForADeletedRecordIsNotAccepted(t *testing.T) {
	t.Parallel()
	f, parked := newFixture(t)
	u := undelivered("orders", "a", message.Unroutable, []byte("body"))
	for range 3 {
		first, again := park(t, parked, u), park(t, parked, u)
		if first.Duplicate || !again.Duplicate || again.Sequence != first.Sequence {
			t.Fatalf("parked as %+v and then as %+v, want a new record and its duplicate", first, again)
		}
		listed(t, parked, store.Kind{}, "a")
		stream, err := f.js.Stream(t.Context(), first.Stream)
		contract.Must(t, err)
		contract.Must(t, stream.DeleteMsg(t.Context(), first.Sequence))
	}
}

func TestRemoveTakesOnlyWhatItIsGiven(t *testing.T) {
	t.Parallel()
	f, parked := newFixture(t)
	const each = 100
	spared := map[string]int{"all": -1, "first": 0, "middle": 50, "last": each - 1}
	park(t, parked, undelivered("older", "older", message.Unroutable, nil))
	for i := range each {
		for route := range spared {
			contract.Confirmed(t, parked.Park(t.Context(), undelivered(route, route+strconv.Itoa(i), message.Unroutable, nil)))
		}
	}
	var entries []store.Entry
	seen := map[string]int{}
	for entry, err := range f.store.Scan(t.Context(), store.Kind{}, 0) {
		contract.Must(t, err)
		route := entry.Kind.Route
		if seen[route] != spared[route] {
			entries = append(entries, entry)
		}
		seen[route]++
	}
	park(t, parked, undelivered("all", "later", message.Unroutable, nil))
	for range 2 { // as after an answer that was lost
		contract.Must(t, f.store.Remove(t.Context(), entries))
		listed(t, parked, store.Kind{}, "older", "first0", "middle50", "last99", "later")
	}
}

func TestOrphansAreDeletedOnlyWhenNoRecordCanNeedThem(t *testing.T) {
	t.Parallel()
	f, parked := newFixture(t)
	id := park(t, parked, undelivered("orders", "large", message.TooLarge, make([]byte, 2*f.js.Conn().MaxPayload()))).Sequence
	_, err := f.js.Publish(t.Context(), "$O.test_bodies.C.cut-short", []byte("a chunk"))
	contract.Must(t, err)
	stored := func() uint64 {
		bodies, err := f.js.Stream(t.Context(), "OBJ_test_bodies")
		contract.Must(t, err)
		return bodies.CachedInfo().State.Msgs
	}
	all := stored()
	deleteOrphans := func(when string, age time.Duration, want uint64) {
		t.Helper()
		contract.Must(t, f.store.DeleteOrphans(t.Context(), age))
		if got := stored(); got != want {
			t.Fatalf("%s, DeleteOrphans left %d messages of the bucket's %d, want %d", when, got, all, want)
		}
	}
	deleteOrphans("with a record", 0, all)
	stream, err := f.js.Stream(t.Context(), "test_parked")
	contract.Must(t, err)
	contract.Must(t, stream.DeleteMsg(t.Context(), id))
	deleteOrphans("while a record may be on its way", time.Hour, all)
	deleteOrphans("when none can come", 0, 0)
}

// The deletion markers spill into a new block of the bucket's file, which the server's search by time takes for old.
func TestDeleteOrphansSparesAYoungObjectAtTheEndOfABlock(t *testing.T) {
	t.Parallel()
	const block = 8 << 20
	f, parked := newFixture(t)
	for free := 4500; free < 6000; free += 250 {
		id := park(t, parked, undelivered("orders", strconv.Itoa(free), message.TooLarge, make([]byte, 2<<20))).Sequence
		entry, err := f.store.Get(t.Context(), id)
		contract.Must(t, err)
		bodies, err := f.js.Stream(t.Context(), "OBJ_test_bodies")
		contract.Must(t, err)
		objects, err := f.js.ObjectStore(t.Context(), "test_bodies")
		contract.Must(t, err)
		_, err = objects.PutBytes(t.Context(), "young", make([]byte, block-int(bodies.CachedInfo().State.Bytes)-free))
		contract.Must(t, err)
		contract.Must(t, f.store.Remove(t.Context(), []store.Entry{entry}))
		contract.Must(t, f.store.DeleteOrphans(t.Context(), time.Hour))
		_, err = objects.GetInfo(t.Context(), "young")
		contract.Must(t, err)
		contract.Must(t, f.js.DeleteObjectStore(t.Context(), "test_bodies"))
	}
}

func TestAttemptsKeepTheLatestProgress(t *testing.T) {
	t.Parallel()
	f, _ := newFixture(t)
	orders := attempts.Store{Bucket: f.store.Attempts(), Route: "orders"}
	d := &broker.Delivery{Message: &message.Message{ID: "a"}, Identity: message.Identity{1}, ProgressKey: message.Identity{1}}
	has := func(route string, want broker.Progress) {
		t.Helper()
		got, err := attempts.Store{Bucket: f.store.Attempts(), Route: route}.Load(t.Context(), d)
		if err != nil || got.Attempts != want.Attempts || !slices.Equal(got.Confirmed, want.Confirmed) {
			t.Fatalf("route %s has %+v (%v), want %+v", route, got, err, want)
		}
	}
	has("orders", broker.Progress{})
	for _, p := range []broker.Progress{{Attempts: 1}, {Attempts: 2, Confirmed: []string{"a", "b"}}} {
		contract.Confirmed(t, orders.Schedule(t.Context(), d, p, 0))
		has("orders", p)
	}
	has("payments", broker.Progress{})
	contract.Must(t, orders.Forget(t.Context(), d.ProgressKey))
	has("orders", broker.Progress{})

	f.link.Cut()
	if _, err := orders.Load(t.Context(), d); err == nil {
		t.Error("a store that is out of reach reads as no progress")
	}
}
