package nats_test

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

	"wasmrouter/adapters/nats"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
)

func storeAt(t *testing.T, url string) *nats.Store {
	broker := nats.NewBroker(&config.Broker{Name: "nats", URLs: []string{url}}, func(broker.Incident) {})
	t.Cleanup(broker.Close)
	return broker.Store(config.Store{Name: "test"})
}

// smallServer has a max_file_store of 64 KiB.
func smallServer(t *testing.T, config string) *brokers.NATS {
	server := brokers.PrivateNATS(t, "")
	contract.Must(t, server.Configure(fmt.Sprintf("jetstream { store_dir: %q, max_file_store: 64KB }\n%s", server.Dir, config)))
	contract.Must(t, server.Restart())
	return server
}

// fillerStream returns functions that fill and empty a smallServer.
func fillerStream(t *testing.T, url string) (fill, empty func()) {
	conn, err := natsgo.Connect(url)
	contract.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	contract.Must(t, err)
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
		register := storeAt(t, url).Register(string(store.JournalBucket))
		writers.Go(func() {
			for ctx.Err() == nil {
				value, revision, err := register.Get(ctx, "count")
				if err != nil && !errors.Is(err, store.ErrNotFound) {
					continue
				}
				count, _ := strconv.Atoi(string(value))
				if revision, err = register.Swap(ctx, "count", []byte(strconv.Itoa(count+1)), revision); err != nil {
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
	mover := storeAt(t, url).Register(string(store.JournalBucket))
	awaitWrite := func(writes *atomic.Int64) {
		deadline := time.Now().Add(time.Minute)
		for before := writes.Load(); writes.Load() == before; {
			if err := mover.MoveBack(ctx); time.Now().After(deadline) {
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
	register := storeAt(t, server.URL()).Register(string(store.ControlBucket))
	revision, err := register.Swap(t.Context(), "key", []byte("a"), 0)
	contract.Must(t, err)

	// Someone's watcher on the bucket changes nothing.
	admin, err := natsgo.Connect(server.URL(), natsgo.UserInfo("admin", "a"))
	contract.Must(t, err)
	defer admin.Close()
	js, err := jetstream.New(admin)
	contract.Must(t, err)
	_, err = js.CreateConsumer(t.Context(), "KV_test_control", jetstream.ConsumerConfig{Durable: "watcher"})
	contract.Must(t, err)
	revision, err = register.Swap(t.Context(), "key", []byte("b"), revision)
	contract.Must(t, err)

	fill, _ := fillerStream(t, server.URL())
	fill()
	_, err = register.Swap(t.Context(), "key", make([]byte, 1024), revision)
	if err == nil || !strings.Contains(err.Error(), "the store is full") || !strings.Contains(err.Error(), "$JS.API.CONSUMER.*.KV_test_control") {
		t.Errorf("the write ended with %v", err)
	}
}

func TestRetryingCountsOneRoutesEntries(t *testing.T) {
	t.Parallel()
	store := storeAt(t, brokers.PrivateNATS(t, "").URL())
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
