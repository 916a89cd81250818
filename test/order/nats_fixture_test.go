package order

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

const (
	natsOrderBy     = `order_by = "body.key"`
	natsOwnConsumer = "router-main"
	// natsNeverRedelivers makes a test fail if a router waits out ack_wait.
	natsNeverRedelivers = `, ack_wait = "1h"`
)

// natsFixture is a route "main" from the stream IN to the stream OUT or the queue "out".
type natsFixture struct {
	*rig.Rig
	t       *testing.T
	toQueue bool
	// from has more keys for the source, each after a comma.
	from     string
	consumer string
	sent     []rig.Message
}

type natsBody struct {
	Key    string `json:"key"`
	Number int    `json:"number"`
}

func natsNew(t *testing.T, r *rig.Rig) *natsFixture {
	r.CreateStream("IN", "in.>")
	r.CreateStream("OUT", "out.>")
	r.CreateQueue("out")
	return &natsFixture{Rig: r, t: t, consumer: natsOwnConsumer}
}

// natsEachPairing runs a test to NATS with the default ack_wait, and to RabbitMQ with a named consumer that never redelivers by itself.
func natsEachPairing(t *testing.T, test func(t *testing.T, f *natsFixture)) {
	t.Parallel()
	t.Run("own consumer to NATS", func(t *testing.T) {
		t.Parallel()
		test(t, natsNew(t, rig.New(t)).slowed())
	})
	t.Run("named consumer to RabbitMQ", func(t *testing.T) {
		t.Parallel()
		f := natsNew(t, rig.New(t))
		f.toQueue = true
		f.useNamed(jetstream.ConsumerConfig{AckWait: time.Hour, MaxAckPending: -1})
		test(t, f.slowed())
	})
}

func (f *natsFixture) useNamed(conf jetstream.ConsumerConfig) {
	conf.Durable, f.consumer, f.from = "app", "app", `, consumer = "app"`
	f.PutConsumer("IN", conf)
}

// slowed delays the output's confirms, so that a fault meets a full window, and writes the routes file.
func (f *natsFixture) slowed() *natsFixture {
	link := f.LinkNATS
	if f.toQueue {
		link = f.LinkRabbit
	}
	link("FAR_URL").Delay(links.FromBroker, 20*time.Millisecond)
	f.writeRoutes(natsOrderBy, "in_flight = 200")
	return f
}

func (f *natsFixture) source() string { return `{ broker = "nats", stream = "IN"` + f.from + ` }` }

func (f *natsFixture) writeRoutes(more ...string) {
	to := `{ broker = "far", stream = "OUT", subject = "out.all" }`
	if f.toQueue {
		to = rig.ToFarQueue
	}
	f.Routes(rig.Brokers + rig.FarBroker + "[store]\nbroker = 'nats'\n" + rig.Route("main", f.source(), to, more...))
}

// publish sends n more messages, whose keys are the prefix and a number below keys.
func (f *natsFixture) publish(subject, prefix string, n, keys int) {
	batch := make([]rig.Message, n)
	for i := range batch {
		number := len(f.sent) + i
		body, err := json.Marshal(natsBody{Key: fmt.Sprint(prefix, number%keys), Number: number})
		rig.Must(f.t, err)
		batch[i] = rig.Message{ID: fmt.Sprint("m-", number), Body: body}
	}
	f.PublishNATS(subject, batch)
	f.sent = append(f.sent, batch...)
}

func (f *natsFixture) waitForOutput(n int) {
	if f.toQueue {
		f.WaitForQueue("out", n)
	} else {
		f.WaitForStream("OUT", n)
	}
}

// startFlow returns when a part of many messages has arrived.
func (f *natsFixture) startFlow() {
	f.publish("in.new", "k", 2000, 25)
	f.waitForOutput(200)
}

func (f *natsFixture) waitUntilAcked() {
	rig.Eventually(f.t, func() error {
		ctx, cancel := context.WithTimeout(f.t.Context(), rig.AskAgainAfter)
		defer cancel()
		consumer, err := f.JetStream().Consumer(ctx, "IN", f.consumer)
		if err != nil {
			return err
		}
		if info := consumer.CachedInfo(); info.NumAckPending > 0 || info.NumPending > 0 {
			return fmt.Errorf("%d messages are unacked, and %d undelivered", info.NumAckPending, info.NumPending)
		}
		return nil
	})
}

// finish lets the routers route everything, stops them, and checks that no message is lost and no first copy is out of order.
func (f *natsFixture) finish(routers ...*rig.Router) (duplicates int) {
	f.t.Helper()
	f.waitUntilAcked()
	for _, router := range routers {
		router.Stop()
		rig.Equal(f.t, "incidents in the log", rig.CountLog(router.Log(), "incident"), 0)
	}
	arrived := f.ReadStream("OUT")
	if f.toQueue {
		arrived = f.DrainQueue("out")
	}
	seen, last := map[int]bool{}, map[string]int{}
	for _, m := range arrived {
		var body natsBody
		rig.Must(f.t, json.Unmarshal(m.Body, &body))
		if seen[body.Number] {
			continue
		}
		if body.Number < last[body.Key] {
			f.t.Fatalf("message %d of key %s arrived after message %d", body.Number, body.Key, last[body.Key])
		}
		seen[body.Number], last[body.Key] = true, body.Number
	}
	rig.Equal(f.t, "different messages that arrived", len(seen), len(f.sent))
	return len(arrived) - len(seen)
}

func (f *natsFixture) startStandby() *rig.Router {
	router := f.Start()
	router.WaitForLog("route holding", "cause=standby")
	return router
}

// take pulls n messages as another client, and settles none.
func (f *natsFixture) take(n int) (taken []jetstream.Msg) {
	consumer, err := f.JetStream().Consumer(f.t.Context(), "IN", f.consumer)
	rig.Must(f.t, err)
	batch, err := consumer.Fetch(n, jetstream.FetchMaxWait(rig.Patience))
	rig.Must(f.t, err)
	for msg := range batch.Messages() {
		taken = append(taken, msg)
	}
	rig.Equal(f.t, "messages taken", len(taken), n)
	return taken
}

// compete starts another client that pulls and acks nothing, and returns what stops it.
func (f *natsFixture) compete() (stop func()) {
	consumer, err := f.JetStream().Consumer(f.t.Context(), "IN", f.consumer)
	rig.Must(f.t, err)
	worker, err := consumer.Consume(func(jetstream.Msg) {})
	rig.Must(f.t, err)
	f.t.Cleanup(worker.Stop)
	return worker.Stop
}
