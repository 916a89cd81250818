//go:build chaos

package chaos

import (
	"net/url"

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
	endsProcess
	// endsConnections ends all the connections to one broker, each at its own moment.
	endsConnections
)

// mostRepeats is in_flight messages for each connection that a route loses.
func (f fault) mostRepeats(route string) int {
	switch {
	case f.ends == endsNothing:
		return 0
	case f.ends == endsConnections && route == "r2r":
		return 2 * inFlight // it publishes on one connection and consumes on another
	default:
		return inFlight
	}
}

var faults = []fault{
	{name: "kill -9 of the router", weight: 3, ends: endsProcess, begin: func(s *soak) func() {
		s.router.Kill()
		return s.start
	}},
	{name: "SIGTERM of the router", weight: 2, begin: func(s *soak) func() {
		s.router.Stop()
		return s.start
	}},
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
	{name: "full streams", weight: 1, slow: true, begin: fill(100, "out-r2n", "out-n2n")},
	{name: "full parking store", weight: 1, slow: true, begin: fill(1, "router_parked")},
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
		for range f.weight {
			bag = append(bag, f)
		}
	}
	return bag[s.rand.IntN(len(bag))]
}
