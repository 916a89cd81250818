package nats

import (
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// A work queue deletes what is acked, so an ack before the confirm would be a loss.
func TestRouterKilledWithConfirmsWithheld(t *testing.T) {
	t.Parallel()
	for name, direction := range map[string]links.Direction{"publishes lost": links.ToBroker, "confirms lost": links.FromBroker} {
		crash := func(f *fixture, to string, link *links.Link) *rig.Router {
			f.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
			router := f.run(fromIN, to)
			f.send(inFlight)
			f.waitForUnacked(0)
			link.BlackHole(direction)
			f.send(backlog)
			f.waitForAtLeastUnacked(inFlight)
			router.Kill()
			link.Restore()
			return f.Start("main")
		}
		t.Run(name+" to a stream", func(t *testing.T) {
			f := newFixture(t)
			f.finishInStream(crash(f, toOUT, f.farLink), nil)
		})
		t.Run(name+" to a queue", func(t *testing.T) {
			f := newFixture(t)
			f.finishInQueue(inFlight, nil, crash(f, rig.ToQueue, f.rabbitLink))
		})
	}
}

func TestServerKilled(t *testing.T) {
	t.Parallel()
	for on, server := range map[string]func(*fixture) *brokers.NATS{
		"source": func(f *fixture) *brokers.NATS { return f.NATS },
		"out":    func(f *fixture) *brokers.NATS { return f.far.NATS },
	} {
		t.Run(on, func(t *testing.T) {
			f := newFixture(t)
			router := f.run(fromIN, toOUT)
			for range restarts {
				f.startSlowTransfer()
				rig.Must(t, server(f).Kill())
				router.WaitForLog("route holding", "on="+on)
				rig.Must(t, server(f).Start())
				f.waitForFlow()
			}
			f.finishInStream(router, nil)
		})
	}
}

// The outage takes the store too, and every delivery that is given back counts towards the queue's limit.
func TestLongOutageBehindAQueue(t *testing.T) {
	f := newFixture(t)
	f.store = "far"
	router := f.run(`{ broker = "rabbit", queue = "in", create = true }`, toOUT)
	f.farLink.Delay(links.FromBroker, 50*time.Millisecond)
	f.PublishQueue("in", f.Expect(f.Batch(backlog, 128)))
	f.far.WaitForStream("OUT", inFlight)
	rig.Must(t, f.far.NATS.Stop())
	f.farLink.Restore()
	f.PublishQueue("in", f.Expect(f.Batch(2*inFlight, 128)))
	router.WaitForLog("route holding", "on=out")
	letFaultLast(longOutage)
	rig.Must(t, f.far.NATS.Start())
	back := time.Now()
	f.far.WaitForStream("OUT", min(f.arrived()+1, len(f.Sent))) // the route may have caught up already
	t.Logf("flow resumed after %s", time.Since(back).Round(time.Millisecond))
	f.far.WaitForStream("OUT", len(f.Sent))
	router.Stop()
	rig.ExactlyOnce(t, f.Sent, f.far.ReadStream("OUT"))
	rig.ExactlyOnce(t, nil, f.DrainQueue("in"))
	f.CheckParked(nil)
	router.CheckLogLength(maxLogLines)
}

func TestLameDuckRestarts(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, `lame_duck_grace_period: "200ms", lame_duck_duration: "30s"`), brokers.NewVhost(t))
	f := newFixtureOn(t, r, r)
	router := f.run(fromIN, toOUT)
	for range restarts {
		f.startSlowTransfer()
		rig.Must(t, f.NATS.Process().Signal(syscall.SIGUSR2))
		select {
		case <-f.NATS.Process().Done():
		case <-time.After(rig.Patience):
			t.Fatal("the server did not leave lame-duck mode")
		}
		router.WaitForLog("route holding")
		rig.Must(t, f.NATS.Start())
		f.waitForFlow()
	}
	f.finishInStream(router, nil)
}

func TestFailedDialNamesItsCause(t *testing.T) {
	f := newFixture(t)
	f.route(fromIN, toOUT)
	f.nearLink.Cut()
	rig.Contains(t, f.Command("parked", "list").Stderr, f.nearLink.Addr(), "connection refused")
}

// A server writes its consumers' state a little late, so at full speed a kill makes it forget many windows of acks.
func TestSourceKilledRepeatsNothingIntoAQueue(t *testing.T) {
	f := newFixture(t)
	f.CreateStream("IN", "in.>")
	f.send(4000)
	_, err := f.Channel().QueueDeclare("out", true, false, false, false, nil)
	rig.Must(t, err)
	router := f.run(fromIN, rig.ToQueue)
	for i := range restarts {
		f.WaitForQueue("out", (i+1)*600)
		rig.Must(t, f.NATS.Kill())
		rig.Must(t, f.NATS.Start())
	}
	f.finishInQueue(0, nil, router)
}
