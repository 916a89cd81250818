package nats_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/test/contract"
)

// kill publishes messages, and has the application terminate each. It returns the capture stream once that knows.
func (b *bed) kill(t *testing.T, count, size int) jetstream.Stream {
	t.Helper()
	contract.Must(t, b.dead.Prepare(t.Context()))
	app, err := b.js.CreateConsumer(t.Context(), "WORK", jetstream.ConsumerConfig{Durable: "app"})
	contract.Must(t, err)
	for range count {
		_, err := b.js.Publish(t.Context(), b.Address, make([]byte, size))
		contract.Must(t, err)
		msg, err := app.Next()
		contract.Must(t, err)
		contract.Must(t, msg.Term())
	}
	name, err := b.js.StreamNameBySubject(t.Context(), "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.WORK.app")
	contract.Must(t, err)
	captured, err := b.js.Stream(t.Context(), name)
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

// windowful messages of the size large fill the byte window.
const large, windowful = 1_000_000, broker.WindowBytes/large + 1

func TestLargeDeadLettersStayNearTheByteWindow(t *testing.T) {
	t.Parallel()
	const total = 2*windowful + 2
	b := newBed(t, contract.Options{})
	b.kill(t, total, large)
	r := contract.Open(t, b.dead, contract.Window)
	held := r.TakeAtLeast(windowful)
	r.Quiet()
	if len(held) > 2*windowful || len(held[0].Message.Body) != large {
		t.Fatalf("%d bodies of %d bytes are held at once", len(held), len(held[0].Message.Body))
	}
	// The room comes while a Receive is waiting for it.
	defer time.AfterFunc(100*time.Millisecond, func() { r.Ack(held...) }).Stop()
	r.TakeAtLeast(1)
}

func TestAFullWindowOfDeadLettersDoesNotHideTheSessionsEnd(t *testing.T) {
	t.Parallel()
	b := newBed(t, contract.Options{})
	captured := b.kill(t, 2*windowful, large)
	r := contract.Open(t, b.dead, contract.Window)
	r.TakeAtLeast(windowful)
	contract.Must(t, captured.DeleteConsumer(t.Context(), "test-dead"))
	if err := r.AwaitEnd(); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		t.Fatalf("the session ended with %v", err)
	}
}

func TestATrimmedStreamCopiesAnotherFromItsStart(t *testing.T) {
	t.Parallel()
	const exhausted = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.WORK.app"
	b := newBed(t, contract.Options{})
	b.dead.Hasten()
	theirs := func(name string) {
		_, err := b.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{exhausted}})
		contract.Must(t, err)
	}
	theirs("OLD")
	captured := b.kill(t, 3, 1)
	r := contract.Open(t, b.dead, contract.Window)
	r.Ack(r.Take(3)...)
	contract.Count(t, "advisories", length(t, captured), 1)
	r.End()

	contract.Must(t, b.js.DeleteStream(t.Context(), "OLD"))
	theirs("NEW")
	for _, subject := range []string{exhausted, captured.CachedInfo().Config.Subjects[0]} {
		_, err := b.js.Publish(t.Context(), subject, []byte("{}"))
		contract.Must(t, err)
	}
	contract.Open(t, b.dead, contract.Window).Take(2)
}

func TestARefusedTrimDoesNotInterruptTheRoute(t *testing.T) {
	t.Parallel()
	b := newBed(t, contract.Options{})
	b.dead.Hasten()
	conf := b.kill(t, 3, 1).CachedInfo().Config
	contract.Must(t, b.js.DeleteStream(t.Context(), conf.Name))
	conf.DenyPurge = true
	_, err := b.js.CreateStream(t.Context(), conf)
	contract.Must(t, err)
	purges, err := b.js.Conn().SubscribeSync("$JS.API.STREAM.PURGE." + conf.Name)
	contract.Must(t, err)
	r := contract.Open(t, b.dead, contract.Window)
	for range 3 {
		_, err := b.js.Publish(t.Context(), conf.Subjects[0], []byte("{}"))
		contract.Must(t, err)
	}
	r.Ack(r.Take(3)...)
	_, err = purges.NextMsg(time.Minute)
	contract.Must(t, err)
	r.Quiet()
}

func TestAdvisoriesAreRemovedOnceEveryConsumerIsDoneWithThem(t *testing.T) {
	t.Parallel()
	b := newBed(t, contract.Options{})
	b.dead.Hasten()
	captured := b.kill(t, 10, 1)
	_, err := captured.CreateConsumer(t.Context(), jetstream.ConsumerConfig{
		Durable: "behind", DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 3,
	})
	contract.Must(t, err)
	r := contract.Open(t, b.dead, contract.Window)
	d := r.Take(10)
	r.Ack(append(d[:5:5], d[6:]...)...)
	contract.Count(t, "advisories while a consumer is behind", length(t, captured), 8)
	contract.Must(t, captured.DeleteConsumer(t.Context(), "behind"))
	contract.Count(t, "advisories while one is held", length(t, captured), 5)
	r.Ack(d[5])
	contract.Count(t, "advisories when all are acked", length(t, captured), 1)
}
