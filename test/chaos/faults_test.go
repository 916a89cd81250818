//go:build chaos

package chaos

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/links"
)

// fault is one kind of failure that the router must survive. begin returns what ends it.
type fault struct {
	name   string
	weight int
	ends   ending
	// slow faults begin before the round's messages start to flow, or they would miss them.
	slow  bool
	begin func(s *soak) (end func())
}

// ending is what a fault ends without warning.
type ending uint8

const (
	endsNothing ending = iota
	// endsProcess ends one replica.
	endsProcess
	// suspendsProcess makes the brokers and the other replica give up on a replica, which later goes on.
	suspendsProcess
	// endsConnections ends all the connections to one broker, each at its own moment.
	endsConnections
)

// mostRepeats is in_flight messages for each connection that a route loses.
func (f fault) mostRepeats(route route) int {
	switch f.ends {
	case endsNothing:
		return 0
	case endsProcess:
		return inFlight
	case suspendsProcess:
		return 2 * inFlight // those whose acks it had yet to send, and the window that it sends when it wakes
	case endsConnections:
	}
	connections := replicas
	if route.isOrdered() {
		connections = 1 // the other replica is on standby
	}
	if route.fromRabbit() && route.toRabbit() {
		connections *= 2 // it publishes on one connection and consumes on another
	}
	return connections * inFlight
}

var faults = []fault{
	{name: "kill -9 of a replica", weight: 3, ends: endsProcess, begin: func(s *soak) func() {
		i := s.rand.IntN(replicas)
		s.replicas[i].Kill()
		return func() { s.start(i) }
	}},
	{name: "SIGTERM of a replica", weight: 2, begin: func(s *soak) func() {
		i := s.rand.IntN(replicas)
		s.replicas[i].Stop()
		return func() { s.start(i) }
	}},
	{name: freezeName, weight: 1, ends: suspendsProcess, begin: freeze},
	{name: "kill -9 of NATS", weight: 2, ends: endsConnections, begin: func(s *soak) func() {
		s.check(s.NATS.Kill())
		return func() { s.check(s.NATS.Start()) }
	}},
	{name: "kill -9 of RabbitMQ", weight: 1, ends: endsConnections, begin: func(s *soak) func() {
		s.check(s.Vhost.Rabbit.Kill())
		return func() { s.check(s.Vhost.Rabbit.Start()) }
	}},
	{name: "cut link", weight: 3, ends: endsConnections, begin: func(s *soak) func() {
		link := s.anyLink()
		link.Cut()
		return link.Restore
	}},
	{name: "black hole towards a broker", weight: 2, ends: endsConnections, begin: blackHole(links.ToBroker)},
	{name: "lost confirms and deliveries", weight: 2, ends: endsConnections, begin: blackHole(links.FromBroker)},
	{name: "memory alarm", weight: 1, slow: true, begin: func(s *soak) func() {
		watermark := func(level string) {
			_, err := s.Vhost.Rabbit.Ctl("set_vm_memory_high_watermark", level)
			s.check(err)
		}
		watermark("0.0000001")
		return func() { watermark("0.6") }
	}},
	{name: "full queues", weight: 1, slow: true, begin: func(s *soak) func() {
		path := "policies/" + url.PathEscape(s.Vhost.Name) + "/full"
		_, err := s.Vhost.Rabbit.API("PUT", path, `{"pattern":"^out-","definition":{"max-length":100,"overflow":"reject-publish"}}`)
		s.check(err)
		return func() {
			_, err := s.Vhost.Rabbit.API("DELETE", path, "")
			s.check(err)
		}
	}},
	{name: "full streams", weight: 1, slow: true, begin: fill(100, "out-r2n", "out-n2n", "out-r2n_keyed", "out-n2n_keyed")},
	{name: "full parking store", weight: 1, slow: true, begin: fill(1, "router_parked")},
}

const freezeName = "frozen replica"

// freeze suspends a replica until the other has done its work. It wakes with old messages in its window while new ones flow.
func freeze(s *soak) func() {
	frozen := s.replicas[s.rand.IntN(replicas)]
	frozen.Signal(syscall.SIGSTOP)
	return func() {
		for _, route := range routes {
			s.collect(fault{name: freezeName}, route)
		}
		for _, route := range routes {
			s.publish(route, fmt.Sprint(len(s.history), "+woken"), inFlight)
		}
		frozen.Signal(syscall.SIGCONT)
	}
}

func blackHole(direction links.Direction) func(s *soak) func() {
	return func(s *soak) func() {
		link := s.anyLink()
		link.BlackHole(direction)
		return link.Restore
	}
}

// fill leaves streams room for only so many more messages.
func fill(room int64, streams ...string) func(s *soak) func() {
	return func(s *soak) func() {
		limit := func(most func(has int64) int64) {
			for _, name := range streams {
				info := s.stream(name)
				info.Config.MaxMsgs, info.Config.Discard = most(int64(info.State.Msgs)), jetstream.DiscardNew
				_, err := s.JetStream().UpdateStream(s.t.Context(), info.Config)
				s.check(err)
			}
		}
		limit(func(has int64) int64 { return has + room })
		return func() { limit(func(int64) int64 { return -1 }) }
	}
}

func (s *soak) anyLink() *links.Link { return s.links[s.rand.IntN(len(s.links))] }

func (s *soak) anyFault() fault {
	var bag []fault
	for _, f := range faults {
		if !strings.Contains(f.name, *only) {
			continue
		}
		for range f.weight {
			bag = append(bag, f)
		}
	}
	if len(bag) == 0 {
		s.t.Fatalf("no fault has %q in its name", *only)
	}
	return bag[s.rand.IntN(len(bag))]
}
