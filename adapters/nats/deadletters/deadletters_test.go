package deadletters_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/deadletters"
	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/natstest"
)

const routes = `
[brokers.nats]
url = %q
[store]
name = "test"
[routes.dead]
from = { broker = "nats", stream = "WORK", dead_letters_of = "app" }
to.sink = { broker = "nats", stream = "SINK", subject = "sink" }
`

type fixture struct {
	dead *deadletters.DeadLetters
	js   jetstream.JetStream
}

func newFixture(t *testing.T) *fixture {
	url := brokers.PrivateNATS(t, "").URL()
	js := natstest.JetStream(t, url)
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "WORK", Subjects: []string{"work"}})
	contract.Must(t, err)
	plan := contract.Plan(t, fmt.Sprintf(routes, url))
	adapter := natstest.Broker(t, plan.Brokers[0])
	adapter.UsePlan(plan, adapter.Store(plan.Store))
	return &fixture{dead: adapter.Source(plan.Routes[0]).(*deadletters.DeadLetters), js: js}
}

// terminate publishes messages, and has the application terminate each. It returns the capture stream once that has the advisories.
func (f *fixture) terminate(t *testing.T, count, size int) jetstream.Stream {
	t.Helper()
	contract.Must(t, f.dead.Prepare(t.Context()))
	app, err := f.js.CreateConsumer(t.Context(), "WORK", jetstream.ConsumerConfig{Durable: "app"})
	contract.Must(t, err)
	for range count {
		_, err := f.js.Publish(t.Context(), "work", make([]byte, size))
		contract.Must(t, err)
		msg, err := app.Next()
		contract.Must(t, err)
		contract.Must(t, msg.Term())
	}
	name, err := f.js.StreamNameBySubject(t.Context(), "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.WORK.app")
	contract.Must(t, err)
	captured, err := f.js.Stream(t.Context(), name)
	contract.Must(t, err)
	contract.Count(t, "advisories", length(t, captured), count)
	return captured
}

func length(t *testing.T, stream jetstream.Stream) func() int {
	return func() int {
		info, err := stream.Info(t.Context())
		contract.Must(t, err)
		return int(info.State.Msgs)
	}
}

// perWindow messages of the size large fill the byte window.
const large, perWindow = 1_000_000, broker.WindowBytes/large + 1

func TestLargeDeadLettersStayNearTheByteWindow(t *testing.T) {
	t.Parallel()
	const total = 2*perWindow + 2
	f := newFixture(t)
	f.terminate(t, total, large)
	r := contract.Open(t, f.dead, contract.Window)
	unacked := r.TakeAtLeast(perWindow)
	r.Quiet()
	if len(unacked) > 2*perWindow || len(unacked[0].Message.Body) != large {
		t.Fatalf("%d bodies of %d bytes are unacked at once", len(unacked), len(unacked[0].Message.Body))
	}
	// The room comes while a Receive is waiting for it.
	defer time.AfterFunc(100*time.Millisecond, func() { r.Ack(unacked...) }).Stop()
	r.TakeAtLeast(1)
}

func TestAFullWindowOfDeadLettersDoesNotHideTheSessionsEnd(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	captured := f.terminate(t, 2*perWindow, large)
	r := contract.Open(t, f.dead, contract.Window)
	r.TakeAtLeast(perWindow)
	contract.Must(t, captured.DeleteConsumer(t.Context(), "test-dead"))
	if err := r.AwaitEnd(); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		t.Fatalf("the session ended with %v", err)
	}
}

func TestATrimmedStreamCopiesAnotherFromItsStart(t *testing.T) {
	t.Parallel()
	const exhausted = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.WORK.app"
	f := newFixture(t)
	f.dead.TrimAtOnce()
	createOther := func(name string) {
		_, err := f.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{exhausted}})
		contract.Must(t, err)
	}
	createOther("OLD")
	captured := f.terminate(t, 3, 1)
	r := contract.Open(t, f.dead, contract.Window)
	r.Ack(r.Take(3)...)
	contract.Count(t, "advisories", length(t, captured), 1)
	r.End()

	contract.Must(t, f.js.DeleteStream(t.Context(), "OLD"))
	createOther("NEW")
	for _, subject := range []string{exhausted, captured.CachedInfo().Config.Subjects[0]} {
		_, err := f.js.Publish(t.Context(), subject, []byte("{}"))
		contract.Must(t, err)
	}
	contract.Open(t, f.dead, contract.Window).Take(2)
}

func TestARefusedTrimDoesNotInterruptTheRoute(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.dead.TrimAtOnce()
	conf := f.terminate(t, 3, 1).CachedInfo().Config
	contract.Must(t, f.js.DeleteStream(t.Context(), conf.Name))
	conf.DenyPurge = true
	_, err := f.js.CreateStream(t.Context(), conf)
	contract.Must(t, err)
	purges, err := f.js.Conn().SubscribeSync("$JS.API.STREAM.PURGE." + conf.Name)
	contract.Must(t, err)
	r := contract.Open(t, f.dead, contract.Window)
	for range 3 {
		_, err := f.js.Publish(t.Context(), conf.Subjects[0], []byte("{}"))
		contract.Must(t, err)
	}
	r.Ack(r.Take(3)...)
	_, err = purges.NextMsg(time.Minute)
	contract.Must(t, err)
	r.Quiet()
}

func TestAdvisoriesAreRemovedOnceEveryConsumerIsDoneWithThem(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.dead.TrimAtOnce()
	captured := f.terminate(t, 10, 1)
	_, err := captured.CreateConsumer(t.Context(), jetstream.ConsumerConfig{
		Durable: "behind", DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 3,
	})
	contract.Must(t, err)
	r := contract.Open(t, f.dead, contract.Window)
	d := r.Take(10)
	r.Ack(append(d[:5:5], d[6:]...)...)
	contract.Count(t, "advisories while a consumer is behind", length(t, captured), 8)
	contract.Must(t, captured.DeleteConsumer(t.Context(), "behind"))
	contract.Count(t, "advisories while one is unacked", length(t, captured), 5)
	r.Ack(d[5])
	contract.Count(t, "advisories when all are acked", length(t, captured), 1)
}
