package nats

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestFullStream(t *testing.T) {
	f := newFixture(t)
	conf := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxBytes: 10_000, Discard: jetstream.DiscardNew}
	f.far.PutStream(conf)
	router := f.run(fromIN, toOUT)
	f.send(backlog)
	router.WaitForLog("route holding", "on=out", "cause=nacked")
	letFaultLast(fullOutage)
	conf.MaxBytes = -1
	f.far.PutStream(conf)
	f.waitForFlow()
	f.finishInStream(router, nil)
	router.CheckLogLength(maxLogLines)
}

func TestOwnConsumerDeleted(t *testing.T) {
	f := newFixture(t)
	// Starting anew as the file says would skip the backlog.
	router := f.run(`{ broker = "near", stream = "IN", subjects = ["in.>"], create = true, start = "new" }`, toOUT)
	f.startSlowTransfer()
	rig.Must(t, f.JetStream().DeleteConsumer(t.Context(), "IN", "router-main"))
	f.waitForFlow()
	f.finishInStream(router, nil)
}

func TestBoundConsumerDeleted(t *testing.T) {
	f := newFixture(t)
	f.CreateStream("IN", "in.>")
	f.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "work"})
	router := f.run(fromWork, toOUT)
	f.startSlowTransfer()
	rig.Must(t, f.JetStream().DeleteConsumer(t.Context(), "IN", "work"))
	router.WaitForLog("route holding", "on=source", "cause=missing")
	f.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "work"})
	f.waitForFlow()
	f.finishInStream(router, nil)
}

// The new stream uses the old one's sequences, and its messages must not pass for those.
func TestSourceStreamReplaced(t *testing.T) {
	f := newFixture(t)
	f.CreateStream("IN", "in.>")
	router := f.run(`{ broker = "near", stream = "IN" }`, toOUT)
	f.send(inFlight)
	f.waitForUnacked(0)
	rig.Must(t, f.JetStream().DeleteStream(t.Context(), "IN"))
	f.CreateStream("IN", "in.>")
	f.waitForFlow()
	f.finishInStream(router, nil)
}

func TestDestinationStreamDeleted(t *testing.T) {
	t.Parallel()
	for name, to := range map[string]string{
		"named":     `{ broker = "far", stream = "OUT", subject = "out.{subject}" }`,
		"templated": `{ broker = "far", subject = "out.{subject}" }`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.far.CreateStream("OUT", "out.>")
			router := f.run(fromIN, to, "retry.attempts = 1")
			f.send(inFlight)
			f.waitForUnacked(0)
			rig.ExactlyOnce(t, f.Sent, f.far.ReadStream("OUT"))
			f.Sent = nil
			rig.Must(t, f.far.JetStream().DeleteStream(t.Context(), "OUT"))
			f.send(backlog)
			router.WaitForLog("route holding", "on=out", "cause=missing")
			letFaultLast(fullOutage)
			f.far.CreateStream("OUT", "out.>")
			f.waitForFlow()
			f.finishInStream(router, nil)
		})
	}
}

// Such a stream acks what it does not keep.
func TestInterestStreamLosesItsConsumer(t *testing.T) {
	f := newFixture(t)
	f.far.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Retention: jetstream.InterestPolicy})
	f.far.PutConsumer("OUT", jetstream.ConsumerConfig{Durable: "reader"})
	router := f.run(fromIN, toOUT, "retry.attempts = 1")
	f.send(inFlight)
	f.waitForUnacked(0)
	f.Sent = nil // they go with their consumer
	rig.Must(t, f.far.JetStream().DeleteConsumer(t.Context(), "OUT", "reader"))
	f.send(backlog)
	router.WaitForLog("route holding", "on=out", "cause=unfit")
	f.far.PutConsumer("OUT", jetstream.ConsumerConfig{Durable: "reader"})
	f.waitForFlow()
	f.finishInStream(router, nil)
}
