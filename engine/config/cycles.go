package config

import (
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

// The loader looks for a cycle by following a probe, which is a made-up message, through
// the outputs that are certain to take it. A cycle that depends on a `when`, a `split`, a guest or
// a binding made elsewhere is not found here. The hop count stops that one at run time.
const (
	// maxVisits is how often a probe whose subject keeps changing must return to a route.
	maxVisits = 16
	// maxSearchSteps bounds the search, as changing subjects can multiply.
	maxSearchSteps = 200_000
	// anyToken is the token that a probe has where a filter has a wildcard.
	anyToken = "␀"
)

// arrival is a probe as a route receives it.
type arrival struct {
	route   *Route
	subject string
	// exchange is the one that it was published to, or empty.
	exchange string
}

type cycleSearch struct {
	// readers holds the routes by their source's server.
	readers map[string][]*Route
	// byQueue holds them by server and queue, and bindings the queues' planned bindings.
	byQueue  map[[2]string][]*Route
	bindings map[*Route][]Binding
	// subjects holds the subjects that a NATS source is known to receive.
	subjects map[*Route][]string

	// path is the arrivals that led to the current one.
	path   []arrival
	onPath map[arrival]bool
	// visits counts how often each route is on the path.
	visits map[*Route]int
	// acyclic has the arrivals known to lead to no cycle, and reported the routes that already have an error.
	acyclic  map[arrival]bool
	reported map[*Route]bool
	steps    int
}

func (l *loader) checkCycles(routes []*Route) {
	s := newCycleSearch(routes)
	for _, route := range routes {
		for _, first := range s.firstArrivals(route) {
			cycle := s.follow(first)
			if cycle == nil {
				continue
			}
			names := make([]string, len(cycle))
			for i, member := range cycle {
				names[i] = member.Rules.Name
			}
			if t, round := l.tables[cycle[0]], strings.Join(names, " -> ")+" -> "+names[0]; route.Request != nil {
				t.fail("", "requests would come back to the router and never reach a server (%s): change an address", round)
			} else {
				t.fail("", "messages would go round for ever (%s): change an address, or add ignore_from = [%q] to this route", round, names[len(names)-1])
			}
			// Taking the route out lets the search find other cycles, and this one once.
			s.reported[cycle[0]] = true
		}
	}
}

func newCycleSearch(routes []*Route) *cycleSearch {
	s := &cycleSearch{
		readers: map[string][]*Route{}, byQueue: map[[2]string][]*Route{}, bindings: map[*Route][]Binding{}, subjects: map[*Route][]string{},
		onPath: map[arrival]bool{}, visits: map[*Route]int{}, acyclic: map[arrival]bool{}, reported: map[*Route]bool{},
	}
	for _, route := range routes {
		from := route.From
		// A route for dead letters sends nothing on unless a policy or an operator says so.
		if from.Broker == nil || from.DeadLetters || from.DeadLettersOf != "" {
			continue
		}
		server := from.Broker.server()
		s.readers[server] = append(s.readers[server], route)
		if from.Queue != "" {
			s.byQueue[[2]string{server, from.Queue}] = append(s.byQueue[[2]string{server, from.Queue}], route)
		}
		if i := slices.IndexFunc(from.Broker.Queues, func(q Queue) bool { return q.Name == from.Queue }); i >= 0 {
			s.bindings[route] = from.Broker.Queues[i].Bindings
		}
		s.subjects[route] = from.Subjects
		if i := slices.IndexFunc(from.Broker.Streams, func(st Stream) bool { return st.Name == from.Stream }); i >= 0 && readsWholeStream(from) {
			s.subjects[route] = from.Broker.Streams[i].Subjects
		}
	}
	return s
}

// readsWholeStream is false for a bound consumer, which may have filters of its own.
func readsWholeStream(from Source) bool { return from.Subjects == nil && from.Consumer == "" }

// firstArrivals returns probes that a route could receive.
func (s *cycleSearch) firstArrivals(route *Route) []arrival {
	var arrivals []arrival
	add := func(pattern, exchange string) {
		pattern = strings.ReplaceAll(pattern, "*", anyToken)
		for _, tail := range []string{anyToken, anyToken + strings.Repeat("."+anyToken, 3)} {
			arrivals = append(arrivals, arrival{route, strings.ReplaceAll(pattern, ">", tail), exchange})
		}
	}
	for _, filter := range s.subjects[route] {
		add(filter, "")
	}
	for _, binding := range s.bindings[route] {
		add(strings.ReplaceAll(binding.RoutingKey, "#", ">"), binding.Exchange)
	}
	if arrivals == nil {
		add(">", anyToken)
	}
	return arrivals
}

// follow returns the routes of a cycle that the probe falls into, or nil.
func (s *cycleSearch) follow(at arrival) []*Route {
	if s.onPath[at] || s.visits[at.route] == maxVisits {
		var cycle []*Route
		for _, step := range slices.Backward(s.path) {
			cycle = append(cycle, step.route)
			if step.route == at.route {
				break
			}
		}
		slices.Reverse(cycle)
		return cycle
	}
	s.steps++
	if s.acyclic[at] || s.reported[at.route] || s.steps > maxSearchSteps {
		return nil
	}
	s.path, s.onPath[at] = append(s.path, at), true
	s.visits[at.route]++
	defer func() {
		s.path, s.onPath[at] = s.path[:len(s.path)-1], false
		s.visits[at.route]--
	}()
	for _, next := range s.nextArrivals(at) {
		if cycle := s.follow(next); cycle != nil {
			return cycle
		}
	}
	s.acyclic[at] = true
	return nil
}

// nextArrivals returns the arrivals that are sure to follow from one.
func (s *cycleSearch) nextArrivals(at arrival) []arrival {
	route := at.route
	if route.Classify != nil || route.Transform != nil || route.Rules.Split != nil {
		return nil
	}
	otherMayMatch := slices.ContainsFunc(route.Rules.Outputs, func(r OutputRule) bool {
		return !r.Otherwise && (r.When == nil || !r.When.IsFalse())
	})
	var next []arrival
	for i, out := range route.To {
		if rule := route.Rules.Outputs[i]; out.Broker == nil || out.Transform != nil || rule.When != nil || rule.Otherwise && otherMayMatch {
			continue
		}
		probe := &message.Message{Subject: at.subject, Origin: route.From.Stream + route.From.Queue, Exchange: at.exchange}
		address, err := out.Address.Sample(probe, anyToken)
		if err != nil {
			continue
		}
		out.Exchange, err = out.ExchangeTemplate.Sample(probe, anyToken) // out is a copy
		if err != nil {
			continue
		}
		for _, reader := range s.receivers(out, address) {
			if !slices.Contains(reader.Rules.IgnoreFrom, route.Rules.Name) {
				next = append(next, arrival{reader, address, out.Exchange})
			}
		}
	}
	return next
}

func (s *cycleSearch) receivers(out Output, address string) []*Route {
	server := out.Broker.server()
	if out.Broker.Kind == Rabbit && out.Exchange == "" {
		return s.byQueue[[2]string{server, address}]
	}
	var routes []*Route
	for _, reader := range s.readers[server] {
		if s.receives(reader, out, address) {
			routes = append(routes, reader)
		}
	}
	return routes
}

func (s *cycleSearch) receives(reader *Route, out Output, address string) bool {
	if out.Broker.Kind == Rabbit {
		kind := reader.From.Broker.exchangeType(out.Exchange)
		return slices.ContainsFunc(s.bindings[reader], func(b Binding) bool {
			return b.Exchange == out.Exchange &&
				(kind == "fanout" || b.RoutingKey == address || kind == "topic" && topicCovers(b.RoutingKey, address))
		})
	}
	if out.Stream != "" && out.Stream != reader.From.Stream {
		return false
	}
	return out.Stream != "" && readsWholeStream(reader.From) ||
		slices.ContainsFunc(s.subjects[reader], func(filter string) bool { return message.SubjectCovers(filter, address) })
}

// topicCovers reports whether a topic binding is sure to match a key. It
// understands # only as the last word.
func topicCovers(binding, key string) bool {
	if stem, open := strings.CutSuffix(binding, ".#"); open {
		return message.SubjectCovers(stem, key) || message.SubjectCovers(stem+".>", key)
	}
	return binding == "#" || message.SubjectCovers(binding, key)
}
