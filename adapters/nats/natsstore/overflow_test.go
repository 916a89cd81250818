package natsstore_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsstore"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/natstest"
)

// smallServer has a max_file_store of 64 KiB.
func smallServer(t *testing.T, config string) *brokers.NATS {
	server := brokers.PrivateNATS(t, "")
	contract.Must(t, server.Configure(fmt.Sprintf("jetstream { store_dir: %q, max_file_store: 64KB }\n%s", server.Dir, config)))
	contract.Must(t, server.Restart())
	return server
}

// fillerStream returns functions that fill and empty a smallServer.
func fillerStream(t *testing.T, url string) (fill, empty func()) {
	js := natstest.JetStream(t, url)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "filler"})
	contract.Must(t, err)
	fill = func() {
		_, err := js.Publish(t.Context(), "filler", make([]byte, 63<<10))
		for err == nil {
			_, err = js.Publish(t.Context(), "filler", make([]byte, 256))
		}
	}
	return fill, func() { contract.Must(t, stream.Purge(t.Context())) }
}

func TestSwapStaysExclusiveWhileTheServerFillsAndEmpties(t *testing.T) {
	t.Parallel()
	url := smallServer(t, "").URL()
	fill, empty := fillerStream(t, url)
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()

	// Each writer adds one to a count. No two may succeed over the same count.
	var replaced sync.Map
	var inBucket, inOverflow atomic.Int64
	for range 4 {
		bucket := natstest.Store(t, url).Bucket(store.JournalBucket)
		writers.Go(func() {
			for ctx.Err() == nil {
				value, revision, err := bucket.Get(ctx, "count")
				if err != nil && !errors.Is(err, store.ErrNotFound) {
					continue
				}
				count, _ := strconv.Atoi(string(value))
				revision, err = bucket.Swap(ctx, "count", []byte(strconv.Itoa(count+1)), revision)
				if err != nil {
					continue
				}
				if _, twice := replaced.LoadOrStore(count, true); twice {
					t.Errorf("two writes over the count %d succeeded", count)
				}
				if revision < 1<<32 {
					inBucket.Add(1)
				} else {
					inOverflow.Add(1)
				}
				wait.Sleep(ctx, 5*time.Millisecond) // a key moves back only between writes
			}
		})
	}
	mover := natstest.Store(t, url).Bucket(store.JournalBucket)
	awaitWrite := func(writes *atomic.Int64) {
		deadline := time.Now().Add(time.Minute)
		for before := writes.Load(); writes.Load() == before; {
			if err := natsstore.MoveBack(ctx, mover); time.Now().After(deadline) {
				t.Fatalf("no write succeeded: %v", err)
			}
		}
	}
	for range 15 {
		fill()
		awaitWrite(&inOverflow)
		empty()
		awaitWrite(&inBucket)
	}
}

func TestAUserWithNoPermissionForConsumersIsToldWhatAFullStoreNeeds(t *testing.T) {
	t.Parallel()
	server := smallServer(t, `no_auth_user: router
		authorization { users [{ user: admin, password: a }, { user: router, password: r, permissions { publish { deny: "$JS.API.CONSUMER.>" } } }] }`)
	bucket := natstest.Store(t, server.URL()).Bucket(store.ControlBucket)
	revision, err := bucket.Swap(t.Context(), "key", []byte("a"), 0)
	contract.Must(t, err)

	// Someone's watcher on the bucket changes nothing.
	js := natstest.JetStream(t, server.URL(), natsgo.UserInfo("admin", "a"))
	_, err = js.CreateConsumer(t.Context(), "KV_test_control", jetstream.ConsumerConfig{Durable: "watcher"})
	contract.Must(t, err)
	revision, err = bucket.Swap(t.Context(), "key", []byte("b"), revision)
	contract.Must(t, err)

	fill, _ := fillerStream(t, server.URL())
	fill()
	_, err = bucket.Swap(t.Context(), "key", make([]byte, 1024), revision)
	if err == nil || !strings.Contains(err.Error(), "the store is full") || !strings.Contains(err.Error(), "$JS.API.CONSUMER.*.KV_test_control") {
		t.Errorf("the write ended with %v", err)
	}
}

func TestRetryingCountsOneRoutesEntries(t *testing.T) {
	t.Parallel()
	store := natstest.Store(t, brokers.PrivateNATS(t, "").URL())
	has := func(route string, want uint64) {
		t.Helper()
		if got, err := store.Retrying(t.Context(), route); got != want || err != nil {
			t.Errorf("route %s has %d (%v), want %d", route, got, err, want)
		}
	}
	has("orders", 0)
	for _, key := range []string{"orders.1", "orders.2", "orders.2", "payments.1"} {
		contract.Must(t, store.Attempts().Put(t.Context(), key, []byte("{}")))
	}
	has("orders", 2)
	has("other", 0)
}

func TestEveryKeyCanBeWrittenAgainAfterTheOverflowReachedMaxConsumers(t *testing.T) {
	t.Parallel()
	const maxConsumers = 3
	url := smallServer(t, "").URL()
	bucket := natstest.Store(t, url).Bucket(store.JournalBucket)
	write := func(key string) error {
		_, revision, err := bucket.Get(t.Context(), key)
		if err == nil || errors.Is(err, store.ErrNotFound) {
			_, err = bucket.Swap(t.Context(), key, make([]byte, 1024), revision)
		}
		return err
	}
	contract.Must(t, write("first"))
	js := natstest.JetStream(t, url)
	stream, err := js.Stream(t.Context(), "KV_test_journal")
	contract.Must(t, err)
	limited := stream.CachedInfo().Config
	limited.MaxConsumers = maxConsumers
	contract.Must(t, js.DeleteStream(t.Context(), limited.Name)) // older servers cannot change max_consumers
	_, err = js.CreateStream(t.Context(), limited)
	contract.Must(t, err)

	fill, empty := fillerStream(t, url)
	fill()
	for key := range maxConsumers + 1 {
		if err := write(strconv.Itoa(key)); (err == nil) != (key < maxConsumers-1) {
			t.Fatalf("writing key %d to the full store: %v", key, err)
		}
	}
	empty()
	if err := natsstore.MoveBack(t.Context(), bucket); err != nil {
		t.Errorf("moving the values back: %v", err)
	}
	for key := range maxConsumers + 1 {
		if err := write(strconv.Itoa(key)); err != nil {
			t.Errorf("writing key %d once there is room: %v", key, err)
		}
	}
}
