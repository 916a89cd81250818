package tail

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/store"
)

// fixture is a running Server, and its store.Topics. Time in it passes only while everything waits.
type fixture struct {
	tap     *Tap
	handle  func([]byte)
	mu      sync.Mutex
	updates map[string][]Update
}

func (f *fixture) Subscribe(_ context.Context, _ string, handle func([]byte)) (store.Subscription, error) {
	f.handle = handle
	return f, nil
}

func (f *fixture) Publish(_ context.Context, topic string, data []byte) error {
	var update Update
	err := json.Unmarshal(data, &update)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.updates[topic] = append(f.updates[topic], update)
	return err
}

func (*fixture) Done() <-chan struct{} { return nil }
func (*fixture) Err() error            { return nil }
func (*fixture) Close()                {}

func start(t *testing.T) *fixture {
	server := NewServer("id", "replica", slog.New(slog.DiscardHandler))
	f := &fixture{tap: server.Tap("orders"), updates: map[string][]Update{}}
	go server.Run(t.Context(), f)
	synctest.Wait()
	return f
}

func (f *fixture) ask(watch, where string) {
	data, _ := json.Marshal(Request{Version: store.FormatVersion, Watch: watch, Route: "orders", Where: where})
	f.handle(data)
	synctest.Wait()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) result(watch string) (samples []*Sample, last Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, last = range f.updates[UpdateTopic(watch)] {
		if last.Sample != nil {
			samples = append(samples, last.Sample)
		}
	}
	return samples, last
}

func outcome(body string) *delivery.Outcome {
	return &delivery.Outcome{Message: &message.Message{Body: []byte(body)}, Disposition: broker.Delivered}
}

func TestAWatchFiltersThenSamplesAndEndsWithoutItsWatcher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, all, rare := start(t), rand.Text(), rand.Text()
		f.ask(all, "")
		f.ask(rare, "body.n == 5000")
		f.tap.Finished(outcome("<xml/>"))
		for n := 1; n < maxQueued+10; n++ {
			f.tap.Finished(outcome(fmt.Sprintf(`{"n":%d}`, n)))
		}
		pass(watchLife - time.Second)
		f.ask(rare, "body.n == 5000")
		pass(2 * time.Second)
		if samples, last := f.result(all); len(samples) != SamplesPerSecond || last.Counts != (Counts{Matched: maxQueued, Unexamined: 10}) || !last.Ended {
			t.Errorf("without a condition: %d samples, and %+v", len(samples), last)
		}
		want := Counts{Matched: 1, Unmatched: maxQueued - 2, Unjudged: 1, Unexamined: 10}
		if samples, last := f.result(rare); len(samples) != 1 || string(samples[0].JSON) != `{"n":5000}` || last.Counts != want || last.Ended {
			t.Errorf("with a condition: %d samples, and %+v", len(samples), last)
		}
		pass(watchLife)
		if f.tap.WantsOutcomes() {
			t.Error("the route still makes outcomes, although nobody watches")
		}
	})
}

func TestBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t)
		for _, id := range []string{"", "a", rand.Text() + ".A", rand.Text() + " A", rand.Text() + "\r\nA", strings.Repeat("A", 65)} {
			f.ask(id, "")
		}
		if len(f.updates) > 0 || f.tap.WantsOutcomes() {
			t.Fatalf("an id that is not one word was answered: %v", f.updates)
		}
		var watches []string
		for i := range maxWatches + 1 {
			watches = append(watches, rand.Text())
			f.ask(watches[i], "")
			if _, last := f.result(watches[i]); (last.Refused != "") != (i == maxWatches) {
				t.Errorf("watch %d: %+v", i, last)
			}
		}
		large := outcome(strings.Repeat("1", maxQueuedBytes))
		large.Message.Headers = message.Headers{{Name: "a", Value: message.Text(strings.Repeat("x", maxHeaderBytes))}, {Name: "b"}}
		f.tap.Finished(large)
		f.tap.Finished(large)
		pass(time.Second)
		samples, last := f.result(watches[0])
		if len(samples) != 1 || last.Counts != (Counts{Matched: 1, Unexamined: 1}) {
			t.Fatalf("%d samples, and %+v", len(samples), last.Counts)
		}
		if s := samples[0]; s.Body != nil || len(s.BodyStart) != maxBodyBytes || s.BodySize != maxQueuedBytes || s.OmittedHeaders != 1 || len(s.Message.Headers) != 1 {
			t.Errorf("the sample is not clipped: %.200v", s)
		}
	})
}

// BenchmarkWatch measures what one message costs the route, and then the server.
func BenchmarkWatch(b *testing.B) {
	where, err := CompileWhere("body.n == 2")
	if err != nil {
		b.Fatal(err)
	}
	w, o := &watch{where: where, tap: new(Tap), queue: newQueue()}, outcome(`{"pad":"`+strings.Repeat("x", 1000)+`","n":1}`)
	w.tap.add(w.queue)
	b.Run("queue", func(b *testing.B) {
		for b.Loop() {
			w.tap.Finished(o)
			w.queue.take()
		}
	})
	b.Run("condition", func(b *testing.B) {
		for b.Loop() {
			w.examine(o, time.Now())
		}
	})
}
