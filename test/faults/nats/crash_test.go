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
		crash := func(s *scene, to string, link *links.Link) *rig.Router {
			putStream(s.t, s.Rig, jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
			router := s.run(fromIN, to)
			s.send(inFlight)
			s.unsettled(0)
			link.BlackHole(direction)
			s.send(backlog)
			s.holding(inFlight)
			router.Kill()
			link.Restore()
			return s.Start("main")
		}
		t.Run(name+" to a stream", func(t *testing.T) {
			s := newScene(t)
			s.endInStream(crash(s, toOUT, s.farLink), nil)
		})
		t.Run(name+" to a queue", func(t *testing.T) {
			s := newScene(t)
			s.endInQueue(inFlight, nil, crash(s, toQueue, s.rabbitLink))
		})
	}
}

func TestServerKilled(t *testing.T) {
	t.Parallel()
	for on, server := range map[string]func(*scene) *brokers.NATS{
		"source": func(s *scene) *brokers.NATS { return s.NATS },
		"out":    func(s *scene) *brokers.NATS { return s.far.NATS },
	} {
		t.Run(on, func(t *testing.T) {
			s := newScene(t)
			router := s.run(fromIN, toOUT)
			for range restarts {
				s.load()
				rig.Must(t, server(s).Kill())
				router.WaitForLog("route holding", "on="+on)
				rig.Must(t, server(s).Start())
				s.resumes()
			}
			s.endInStream(router, nil)
		})
	}
}

// The outage takes the store too, and every delivery that is given back counts towards the queue's limit.
func TestLongOutageBehindAQueue(t *testing.T) {
	s := newScene(t)
	s.store = "far"
	router := s.run(`{ broker = "rabbit", queue = "in", create = true }`, toOUT)
	s.farLink.Delay(links.FromBroker, 50*time.Millisecond)
	s.PublishQueue("in", s.expect(backlog))
	s.far.WaitForStream("OUT", inFlight)
	rig.Must(t, s.far.NATS.Stop())
	s.farLink.Restore()
	s.PublishQueue("in", s.expect(2*inFlight))
	router.WaitForLog("route holding", "on=out")
	lasts(longOutage)
	rig.Must(t, s.far.NATS.Start())
	back := time.Now()
	s.far.WaitForStream("OUT", s.arrived()+1)
	t.Logf("flow resumed after %s", time.Since(back).Round(time.Millisecond))
	s.far.WaitForStream("OUT", len(s.sent))
	router.Stop()
	rig.ExactlyOnce(t, s.sent, s.far.ReadStream("OUT"))
	rig.ExactlyOnce(t, nil, s.DrainQueue("in"))
	s.parked(nil)
	s.quiet(router)
}

func TestLameDuckRestarts(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, `lame_duck_grace_period: "200ms", lame_duck_duration: "30s"`), brokers.NewVhost(t))
	s := sceneOn(t, r, r)
	router := s.run(fromIN, toOUT)
	for range restarts {
		s.load()
		rig.Must(t, s.NATS.Process().Signal(syscall.SIGUSR2))
		select {
		case <-s.NATS.Process().Done():
		case <-time.After(rig.Patience):
			t.Fatal("the server did not leave lame-duck mode")
		}
		router.WaitForLog("route holding")
		rig.Must(t, s.NATS.Start())
		s.resumes()
	}
	s.endInStream(router, nil)
}

func TestFailedDialNamesItsCause(t *testing.T) {
	s := newScene(t)
	s.route(fromIN, toOUT)
	s.nearLink.Cut()
	rig.Contains(t, s.Command("parked", "list").Stderr, s.nearLink.Addr(), "connection refused")

	s.Routes(`brokers.near.embedded = { dir = "data", listen = "` + s.nearLink.Addr() + `" }
		routes.main.from = ` + fromIN + `
		routes.main.to.out = { broker = "near", stream = "OUT", subject = "out", create = true }`)
	rig.Contains(t, s.Command("parked", "list").Stderr, s.nearLink.Addr(), "only `router run` starts it")
}

// A server writes its consumers' state a little late, so at full speed a kill makes it forget many windows of acks.
func TestSourceKilledRepeatsNothingIntoAQueue(t *testing.T) {
	s := newScene(t)
	s.CreateStream("IN", "in.>")
	s.send(4000)
	_, err := s.Channel().QueueDeclare("out", true, false, false, false, nil)
	rig.Must(t, err)
	router := s.run(fromIN, toQueue)
	for i := range restarts {
		s.WaitForQueue("out", (i+1)*600)
		rig.Must(t, s.NATS.Kill())
		rig.Must(t, s.NATS.Start())
	}
	s.endInQueue(0, nil, router)
}
