package nats_test

import (
	"errors"
	"strconv"
	"testing"

	"wasmrouter/engine/store"
	"wasmrouter/test/contract"
)

func TestEveryKeyCanBeWrittenAgainAfterTheOverflowReachedMaxConsumers(t *testing.T) {
	t.Parallel()
	const maxConsumers = 3
	url := smallServer(t, "").URL()
	register := storeAt(t, url).Register(string(store.JournalBucket))
	write := func(key string) error {
		_, revision, err := register.Get(t.Context(), key)
		if err == nil || errors.Is(err, store.ErrNotFound) {
			_, err = register.Swap(t.Context(), key, make([]byte, 1024), revision)
		}
		return err
	}
	contract.Must(t, write("first"))
	js := jetStreamAt(t, url)
	bucket, err := js.Stream(t.Context(), "KV_test_journal")
	contract.Must(t, err)
	limited := bucket.CachedInfo().Config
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
	if err := register.MoveBack(t.Context()); err != nil {
		t.Errorf("moving the values back: %v", err)
	}
	for key := range maxConsumers + 1 {
		if err := write(strconv.Itoa(key)); err != nil {
			t.Errorf("writing key %d once there is room: %v", key, err)
		}
	}
}
