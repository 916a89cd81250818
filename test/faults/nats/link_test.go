package nats

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestBrokenLink(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, on string
		// hole is the direction that loses everything. With none the link is cut.
		hole links.Direction
	}{
		{"source cut", "source", ""},
		{"acks lost", "source", links.ToBroker},
		{"deliveries lost", "source", links.FromBroker},
		{"destination cut", "out", ""},
		{"publishes lost", "out", links.ToBroker},
		{"pub-acks lost", "out", links.FromBroker},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			router := s.run(fromIN, toOUT)
			link := map[string]*links.Link{"source": s.nearLink, "out": s.farLink}[c.on]
			s.load()
			if c.hole == "" {
				link.Cut()
			} else {
				link.BlackHole(c.hole)
			}
			s.send(inFlight)
			router.WaitForLog("route holding", "on="+c.on)
			link.Restore()
			s.resumes()
			s.endInStream(router, nil)
			s.quiet(router)
		})
	}
}

// A queue removes no duplicates, so the router itself must know the messages whose acks were lost.
func TestLostAcksRepeatNothing(t *testing.T) {
	s := newScene(t)
	router := s.run(fromIN, toQueue)
	s.send(1)
	s.unsettled(0)
	s.rabbitLink.Delay(links.ToBroker, time.Second)
	s.send(backlog)
	s.holding(inFlight)
	s.nearLink.BlackHole(links.ToBroker)
	s.rabbitLink.Restore()
	router.WaitForLog("route holding", "on=source")
	s.nearLink.Restore()
	s.endInQueue(0, nil, router)
}

func TestTwoRoutersKeepSlowMessagesAlive(t *testing.T) {
	s := newScene(t)
	// Withheld confirms must not end in a resend, however slow the machine.
	first := s.run(fromIN, `{ broker = "rabbit", queue = "out", create = true, timeout = "1m" }`)
	second := s.Start("main")
	s.send(4 * inFlight)
	s.unsettled(0)
	s.rabbitLink.Delay(links.FromBroker, 5*time.Second)
	// One router has room left, and so would take what the other let lapse.
	s.send(inFlight + inFlight/2)
	s.unsettled(0)
	s.rabbitLink.Restore()
	s.endInQueue(0, nil, first, second)
}

func (s *scene) limitDeliveries() {
	s.t.Helper()
	s.CreateStream("IN", "in.>")
	putConsumer(s.t, s.Rig, "IN", jetstream.ConsumerConfig{Durable: "work", AckWait: 2 * time.Second, MaxDeliver: 3})
}

func TestOutageDoesNotUseUpMaxDeliver(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]bool{"running": false, "killed during the cut": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.limitDeliveries()
			router := s.run(fromWork, toQueue, "retry.attempts = 2")
			s.send(inFlight)
			s.unsettled(0)
			s.rabbitLink.BlackHole(links.FromBroker)
			s.send(backlog)
			s.holding(inFlight)
			s.rabbitLink.Cut()
			router.WaitForLog("route holding", "on=out")
			if kill {
				router.Kill()
				router = s.Start()
			}
			lasts(max(fullOutage, 7*time.Second)) // more than max_deliver times ack_wait
			s.rabbitLink.Restore()
			s.endInQueue(inFlight, nil, router)
			s.quiet(router)
		})
	}
}

func TestParkedOnTheDeliveryBeforeMaxDeliver(t *testing.T) {
	s := newScene(t)
	s.limitDeliveries()
	s.sendBad("worn", "in.new", 64)
	// Another worker uses up the first delivery.
	consumer, err := s.JetStream().Consumer(t.Context(), "IN", "work")
	rig.Must(t, err)
	first, err := consumer.Next(jetstream.FetchMaxWait(rig.Patience))
	rig.Must(t, err)
	rig.Must(t, first.Nak())
	full := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	putStream(t, s.far, full)
	s.far.PublishNATS("out.filler", s.expect(1))

	router := s.run(fromWork, toOUT, "retry.attempts = 2")
	router.WaitForLog("message parked")
	s.consumer("done after two deliveries", func(c *jetstream.ConsumerInfo) bool { return c.Delivered.Consumer == 2 && c.NumAckPending == 0 })
	full.MaxMsgs = -1
	putStream(t, s.far, full)
	s.resumes()
	s.endInStream(router, reasons{"worn": "delivery_limit"})
}
