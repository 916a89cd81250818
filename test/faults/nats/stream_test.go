package nats

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestFullStream(t *testing.T) {
	s := newScene(t)
	conf := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxBytes: 10_000, Discard: jetstream.DiscardNew}
	putStream(t, s.far, conf)
	router := s.run(fromIN, toOUT)
	s.send(backlog)
	router.WaitForLog("route holding", "on=out", "cause=nacked")
	lasts(fullOutage)
	conf.MaxBytes = -1
	putStream(t, s.far, conf)
	s.resumes()
	s.endInStream(router, nil)
	s.quiet(router)
}

func TestOwnConsumerDeleted(t *testing.T) {
	s := newScene(t)
	// Starting anew as the file says would skip the backlog.
	router := s.run(`{ broker = "near", stream = "IN", subjects = ["in.>"], create = true, start = "new" }`, toOUT)
	s.load()
	rig.Must(t, s.JetStream().DeleteConsumer(t.Context(), "IN", "router-main"))
	s.resumes()
	s.endInStream(router, nil)
}

func TestBoundConsumerDeleted(t *testing.T) {
	s := newScene(t)
	s.CreateStream("IN", "in.>")
	putConsumer(t, s.Rig, "IN", jetstream.ConsumerConfig{Durable: "work"})
	router := s.run(fromWork, toOUT)
	s.load()
	rig.Must(t, s.JetStream().DeleteConsumer(t.Context(), "IN", "work"))
	router.WaitForLog("route holding", "on=source", "cause=missing")
	putConsumer(t, s.Rig, "IN", jetstream.ConsumerConfig{Durable: "work"})
	s.resumes()
	s.endInStream(router, nil)
}

// The new stream uses the old one's sequences, and its messages must not pass for those.
func TestSourceStreamReplaced(t *testing.T) {
	s := newScene(t)
	s.CreateStream("IN", "in.>")
	router := s.run(`{ broker = "near", stream = "IN" }`, toOUT)
	s.send(inFlight)
	s.unsettled(0)
	rig.Must(t, s.JetStream().DeleteStream(t.Context(), "IN"))
	s.CreateStream("IN", "in.>")
	s.resumes()
	s.endInStream(router, nil)
}

func TestDestinationStreamDeleted(t *testing.T) {
	t.Parallel()
	for name, to := range map[string]string{
		"named":     `{ broker = "far", stream = "OUT", subject = "out.{subject}" }`,
		"templated": `{ broker = "far", subject = "out.{subject}" }`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.far.CreateStream("OUT", "out.>")
			router := s.run(fromIN, to, "retry.attempts = 1")
			s.send(inFlight)
			s.unsettled(0)
			rig.ExactlyOnce(t, s.sent, s.far.ReadStream("OUT"))
			s.sent = nil
			rig.Must(t, s.far.JetStream().DeleteStream(t.Context(), "OUT"))
			s.send(backlog)
			router.WaitForLog("route holding", "on=out", "cause=missing")
			lasts(fullOutage)
			s.far.CreateStream("OUT", "out.>")
			s.resumes()
			s.endInStream(router, nil)
		})
	}
}

// Such a stream acks what it does not keep.
func TestInterestStreamLosesItsConsumer(t *testing.T) {
	s := newScene(t)
	putStream(t, s.far, jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Retention: jetstream.InterestPolicy})
	putConsumer(t, s.far, "OUT", jetstream.ConsumerConfig{Durable: "reader"})
	router := s.run(fromIN, toOUT, "retry.attempts = 1")
	s.send(inFlight)
	s.unsettled(0)
	s.sent = nil // they go with their consumer
	rig.Must(t, s.far.JetStream().DeleteConsumer(t.Context(), "OUT", "reader"))
	s.send(backlog)
	router.WaitForLog("route holding", "on=out", "cause=unfit")
	putConsumer(t, s.far, "OUT", jetstream.ConsumerConfig{Durable: "reader"})
	s.resumes()
	s.endInStream(router, nil)
}
