package order

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// rabbitSetup is a way to run an ordered route from the queue "in".
type rabbitSetup struct {
	queueType string
	toStream  bool
	header    string
}

// Between them, these have each type of queue with each kind of output, and with and without management_url.
var (
	rabbitQuorumToQueue   = rabbitSetup{"quorum", false, rig.Brokers}
	rabbitQuorumToStream  = rabbitSetup{"quorum", true, rig.Unmanaged}
	rabbitClassicToQueue  = rabbitSetup{"classic", false, rig.Unmanaged}
	rabbitClassicToStream = rabbitSetup{"classic", true, rig.Brokers}
)

// rabbitRig has the queue "in", and what was sent to it.
type rabbitRig struct {
	*rig.Rig
	rabbitSetup
	t    *testing.T
	sent []rig.Message
	// keys has the key of each message that must arrive, by its id.
	keys map[string]int

	mu      sync.Mutex
	arrived []rig.Message
}

func rabbitEachSetup(t *testing.T, test func(t *testing.T, r *rabbitRig)) {
	t.Parallel()
	for _, setup := range rabbitSetups {
		t.Run(fmt.Sprintf("%s,stream=%t", setup.queueType, setup.toStream), func(t *testing.T) {
			t.Parallel()
			test(t, rabbitNewRig(t, rig.New(t), setup))
		})
	}
}

func rabbitNewRig(t *testing.T, base *rig.Rig, setup rabbitSetup) *rabbitRig {
	r := &rabbitRig{Rig: base, rabbitSetup: setup, t: t, keys: map[string]int{}}
	r.DeclareQueue("in", amqp.Table{"x-queue-type": setup.queueType})
	if setup.toStream {
		r.CreateStream("OUT", "out.>")
	} else {
		r.DeclareQueue("out", amqp.Table{"x-queue-type": "classic"})
	}
	return r
}

// route writes the route "main", which is ordered by the key in the body.
func (r *rabbitRig) route(more ...string) {
	to := `{ broker = "rabbit", queue = "out" }`
	if r.toStream {
		to = `{ broker = "nats", stream = "OUT", subject = "out.all" }`
	}
	r.routeTo(to, more...)
}

func (r *rabbitRig) routeTo(to string, more ...string) {
	r.Routes(r.header + rig.Route("main", `{ broker = "rabbit", queue = "in" }`, to, append(more, `order_by = "body.key"`)...))
}

// batch returns n more messages that must arrive, spread over so many keys from firstKey on.
func (r *rabbitRig) batch(n, firstKey, keys int) []rig.Message {
	for i := range n {
		id, key := fmt.Sprint("m-", len(r.sent)), firstKey+i%keys
		r.keys[id] = key
		r.sent = append(r.sent, rig.Message{ID: id, Body: fmt.Appendf(nil, `{"key":%d,"id":%q,"to":"open"}`, key, id)})
	}
	return r.sent[len(r.sent)-n:]
}

func (r *rabbitRig) send(n, keys int) { r.PublishQueue("in", r.batch(n, 0, keys)) }

// watch begins to record what reaches the output.
func (r *rabbitRig) watch() {
	record := func(m rig.Message) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.arrived = append(r.arrived, m)
	}
	if r.toStream {
		consumer, err := r.Stream("OUT").OrderedConsumer(context.Background(), jetstream.OrderedConsumerConfig{})
		rig.Must(r.t, err)
		consuming, err := consumer.Consume(func(m jetstream.Msg) { record(rabbitFromBody(m.Data())) })
		rig.Must(r.t, err)
		r.t.Cleanup(consuming.Stop)
		return
	}
	deliveries, err := r.Channel().Consume("out", "", true, false, false, false, nil)
	rig.Must(r.t, err)
	go func() { // it ends with the test's channel
		for d := range deliveries {
			record(rabbitFromBody(d.Body))
		}
	}()
}

func rabbitFromBody(body []byte) rig.Message {
	var fields struct{ ID string }
	_ = json.Unmarshal(body, &fields) // a message with no id is reported as unexpected
	return rig.Message{ID: fields.ID, Body: body}
}

// firstCopies returns the first copy of each message that has arrived, and the number of all copies.
func (r *rabbitRig) firstCopies() (first []rig.Message, copies int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := map[string]bool{}
	for _, m := range r.arrived {
		if !seen[m.ID] {
			seen[m.ID], first = true, append(first, m)
		}
	}
	return first, len(r.arrived)
}

func (r *rabbitRig) count() int {
	first, _ := r.firstCopies()
	return len(first)
}

// await waits until n different messages have arrived.
func (r *rabbitRig) await(n int) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if count := r.count(); count < n {
			return fmt.Errorf("%d of %d messages have arrived", count, n)
		}
		return nil
	})
}

// sendMidway sends a batch, calls start, and returns once some of it has arrived.
func (r *rabbitRig) sendMidway(start func()) {
	r.t.Helper()
	before := r.count()
	r.send(1500, 40)
	start()
	r.await(before + 50)
}

// requireOrder waits for all the messages, and requires that the first copies of each key are in the order in which they were sent.
func (r *rabbitRig) requireOrder() {
	r.t.Helper()
	r.await(len(r.sent))
	first, _ := r.firstCopies()
	rig.ExactlyOnce(r.t, r.sent, first)
	want, got := r.byKey(r.sent), r.byKey(first)
	for key := range want {
		if !slices.Equal(got[key], want[key]) {
			r.t.Fatalf("key %d arrived as %v", key, got[key])
		}
	}
}

func (r *rabbitRig) byKey(messages []rig.Message) map[int][]string {
	ids := map[int][]string{}
	for _, m := range messages {
		ids[r.keys[m.ID]] = append(ids[r.keys[m.ID]], m.ID)
	}
	return ids
}

// takeAndCrash does to the queue what a router does that dies with n deliveries.
func (r *rabbitRig) takeAndCrash(n int) {
	r.t.Helper()
	ch := r.Channel()
	rig.Must(r.t, ch.Qos(n, 0, false))
	deliveries, err := ch.Consume("in", "", false, false, false, false, nil)
	rig.Must(r.t, err)
	for range n {
		select {
		case <-deliveries:
		case <-time.After(rig.Patience):
			r.t.Fatal("the queue stopped delivering")
		}
	}
	rig.Must(r.t, ch.Close())
	r.awaitConsumers(0)
}

// ready returns the length of a queue that cannot be empty. A quorum queue that is slow to answer is reported as empty.
func (r *rabbitRig) ready() (n int) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if n = r.Queue("in").Messages; n == 0 {
			return errors.New("the queue is empty")
		}
		return nil
	})
	return n
}

func (r *rabbitRig) awaitConsumers(n int) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if q := r.Queue("in"); q.Consumers != n {
			return fmt.Errorf("the queue has %d messages ready and %d consumers", q.Messages, q.Consumers)
		}
		return nil
	})
}
