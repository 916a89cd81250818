//go:build chaos

// Package chaos runs all four pairings through random faults and accounts for
// every message. docs/fault-tests.md has its method and figures.
package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

var (
	rounds = flag.Int("faults", 100, "how many faults to inject, one a round")
	seed   = flag.Uint64("seed", 0, "the seed of the order of faults (default: random)")
)

const (
	inFlight = 1024
	// batch is a round's messages for each route. Into RabbitMQ, bad of them are unroutable.
	batch, bad = 2500, 2
	bodySize   = 256
)

// ack_wait is short only so that a round need not wait 30 s for what a killed router held.
const routes = `
[routes.n2r]
from = { broker = "nats", stream = "in-n2r", subjects = ["n2r.*"], create = true, ack_wait = "4s" }
retry = { attempts = 2, delays = ["100ms"] }
to.out = { broker = "rabbit", queue = "{subject.2}" }

[routes.r2r]
from = { broker = "rabbit", queue = "in-r2r", exchange = "amq.topic", keys = ["r2r.*"], create = true }
retry = { attempts = 2, delays = ["100ms"] }
to.out = { broker = "rabbit", queue = "{subject.2}" }

[routes.r2n]
from = { broker = "rabbit", queue = "in-r2n", exchange = "amq.topic", keys = ["r2n.*"], create = true }
to.out = { broker = "nats", stream = "out-r2n", subject = "out.r2n", create = true }

[routes.n2n]
from = { broker = "nats", stream = "in-n2n", subjects = ["n2n.*"], create = true, ack_wait = "4s" }
to.out = { broker = "nats", stream = "out-n2n", subject = "out.n2n", create = true }
`

var routeNames = []string{"n2r", "r2r", "r2n", "n2n"}

func toRabbit(route string) bool { return strings.HasSuffix(route, "r") }

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

type soak struct {
	*rig.Rig
	t      *testing.T
	rand   *rand.Rand
	links  []*links.Link
	router *rig.Router

	// sent and arrived are by route. Unroutable messages are in mustPark alone.
	sent, arrived map[string][]rig.Message
	mustPark      []rig.Message
	history       []round
}

type round struct {
	fault   fault
	resumed time.Duration
}

func (s *soak) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *soak) start() { s.router = s.Start() }

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("seed %d", *seed)
	rabbit := brokers.PrivateRabbit(t, "")
	s := &soak{
		Rig: rig.On(t, brokers.PrivateNATS(t, ""), rabbit.NewVhost(t)), t: t, rand: rand.New(rand.NewPCG(*seed, 0)),
		sent: map[string][]rig.Message{}, arrived: map[string][]rig.Message{},
	}
	s.links = []*links.Link{s.LinkNATS("NATS_URL"), s.LinkRabbit("AMQP_URL")}
	s.NoRace = true
	s.Routes(rig.Brokers + routes)
	s.CreateQueue("out-n2r")
	s.CreateQueue("out-r2r")
	s.router = s.Start(routeNames...)

	began := time.Now()
	for i := range *rounds {
		s.round(i, s.anyFault())
	}
	s.WaitForParked(len(s.mustPark))
	s.router.Stop()
	s.account(time.Since(began))
}

// round builds a backlog behind a suspended router, resumes it, and starts the fault while messages are in flight.
func (s *soak) round(i int, f fault) {
	s.router.Signal(syscall.SIGSTOP)
	for _, route := range routeNames {
		s.publish(route, fmt.Sprint(i), batch)
	}
	var end func()
	if f.slow {
		end = f.begin(s)
	}
	s.router.Signal(syscall.SIGCONT)
	time.Sleep(time.Duration(20+s.rand.IntN(200)) * time.Millisecond) // when the fault strikes
	if !f.slow {
		end = f.begin(s)
	}
	time.Sleep(time.Duration(300+s.rand.IntN(1700)) * time.Millisecond) // and how long it lasts
	end()

	// One more message for each route, so that each has something to show that it flows.
	ended, before := time.Now(), map[string]int{}
	for _, route := range routeNames {
		before[route] = s.depth(route)
		s.publish(route, fmt.Sprint(i, "+"), 1)
	}
	for _, route := range routeNames {
		s.await(f, route, func() bool { return s.depth(route) > before[route] })
	}
	s.history = append(s.history, round{f, time.Since(ended)})
	for _, route := range routeNames {
		s.collect(f, route)
	}
	s.t.Logf("round %d: %s: resumed after %s", i, f.name, s.history[i].resumed.Round(time.Millisecond))
}

func (s *soak) await(f fault, route string, condition func() bool) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if !condition() {
			return fmt.Errorf("route %s has not recovered from %s", route, f.name)
		}
		return nil
	})
}

// publish gives messages ids of the form ROUND-ROUTE-N.
func (s *soak) publish(route, round string, n int) {
	messages := rig.Messages(round+"-"+route, n, bodySize)
	for i := range messages {
		if toRabbit(route) && i%(batch/bad) == 100 {
			messages[i].Subject = route + ".nowhere"
			s.mustPark = append(s.mustPark, messages[i])
		} else {
			s.sent[route] = append(s.sent[route], messages[i])
		}
	}
	if subject := route + ".out-" + route; route[0] == 'n' {
		s.PublishNATS(subject, messages)
	} else {
		s.PublishExchange("amq.topic", subject, messages)
	}
}

func (s *soak) stream(name string) *jetstream.StreamInfo {
	stream, err := s.JetStream().Stream(s.t.Context(), name)
	s.check(err)
	return stream.CachedInfo()
}

func (s *soak) depth(route string) int {
	if !toRabbit(route) {
		return int(s.stream("out-" + route).State.Msgs)
	}
	ch := s.Channel()
	defer ch.Close()
	queue, err := ch.QueueDeclarePassive("out-"+route, true, false, false, false, nil)
	s.check(err)
	return queue.Messages
}

// collect waits for the whole of the round. Streams are read once, at the end.
func (s *soak) collect(f fault, route string) {
	sent := s.sent[route]
	if !toRabbit(route) {
		s.await(f, route, func() bool { return s.depth(route) >= len(sent) })
		return
	}
	from := len(s.arrived[route])
	s.await(f, route, func() bool {
		s.arrived[route] = append(s.arrived[route], s.DrainQueue("out-"+route)...)
		return len(rig.Account(sent[len(sent)-(batch-bad+1):], s.arrived[route][from:]).Missing) == 0
	})
}
