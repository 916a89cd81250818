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
			f := newFixture(t)
			router := f.run(fromIN, toOUT)
			link := map[string]*links.Link{"source": f.nearLink, "out": f.farLink}[c.on]
			f.startSlowTransfer()
			if c.hole == "" {
				link.Cut()
			} else {
				link.BlackHole(c.hole)
			}
			f.send(inFlight)
			router.WaitForLog("route holding", "on="+c.on)
			link.Restore()
			f.waitForFlow()
			f.finishInStream(router, nil)
			router.CheckLogLength(maxLogLines)
		})
	}
}

// A queue removes no duplicates, so the router itself must know the messages whose acks were lost.
func TestLostAcksRepeatNothing(t *testing.T) {
	f := newFixture(t)
	router := f.run(fromIN, rig.ToQueue)
	f.send(1)
	f.waitForUnacked(0)
	f.rabbitLink.Delay(links.ToBroker, time.Second)
	f.send(backlog)
	f.waitForAtLeastUnacked(inFlight)
	f.nearLink.BlackHole(links.ToBroker)
	f.rabbitLink.Restore()
	router.WaitForLog("route holding", "on=source")
	f.nearLink.Restore()
	f.finishInQueue(0, nil, router)
}

func TestTwoRoutersKeepSlowMessagesAlive(t *testing.T) {
	f := newFixture(t)
	// Withheld confirms must not end in a resend, however slow the machine.
	first := f.run(fromIN, `{ broker = "rabbit", queue = "out", create = true, timeout = "1m" }`)
	second := f.Start("main")
	f.send(4 * inFlight)
	f.waitForUnacked(0)
	f.rabbitLink.Delay(links.FromBroker, 5*time.Second)
	// One router has room left, and so would take what the other let lapse.
	f.send(inFlight + inFlight/2)
	f.waitForUnacked(0)
	f.rabbitLink.Restore()
	f.finishInQueue(0, nil, first, second)
}

func (f *fixture) limitDeliveries() {
	f.T.Helper()
	f.CreateStream("IN", "in.>")
	f.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "work", AckWait: 2 * time.Second, MaxDeliver: 3})
}

func TestOutageDoesNotUseUpMaxDeliver(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]bool{"running": false, "killed during the cut": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.limitDeliveries()
			router := f.run(fromWork, rig.ToQueue, "retry.attempts = 2")
			f.send(inFlight)
			f.waitForUnacked(0)
			f.rabbitLink.BlackHole(links.FromBroker)
			f.send(backlog)
			f.waitForAtLeastUnacked(inFlight)
			f.rabbitLink.Cut()
			router.WaitForLog("route holding", "on=out")
			if kill {
				router.Kill()
				router = f.Start()
			}
			letFaultLast(max(fullOutage, 7*time.Second)) // more than max_deliver times ack_wait
			f.rabbitLink.Restore()
			f.finishInQueue(inFlight, nil, router)
			router.CheckLogLength(maxLogLines)
		})
	}
}

func TestParkedOnTheDeliveryBeforeMaxDeliver(t *testing.T) {
	f := newFixture(t)
	f.limitDeliveries()
	f.sendBad("exhausted", "in.new", 64)
	// Another worker uses up the first delivery.
	consumer, err := f.JetStream().Consumer(t.Context(), "IN", "work")
	rig.Must(t, err)
	first, err := consumer.Next(jetstream.FetchMaxWait(rig.Patience))
	rig.Must(t, err)
	rig.Must(t, first.Nak())
	full := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	f.far.PutStream(full)
	f.far.PublishNATS("out.filler", f.Expect(f.Batch(1, 128)))

	router := f.run(fromWork, toOUT, "retry.attempts = 2")
	router.WaitForLog("message parked")
	f.waitForConsumer("done after two deliveries", func(c *jetstream.ConsumerInfo) bool { return c.Delivered.Consumer == 2 && c.NumAckPending == 0 })
	full.MaxMsgs = -1
	f.far.PutStream(full)
	f.waitForFlow()
	f.finishInStream(router, rig.Reasons{"exhausted": "delivery_limit"})
}
