package config

import (
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

// A cycle is proved by a witness: a made-up message that is followed through
// the outputs that are sure to take it, and keeps coming back. Whatever hangs on
// a `when`, a guest or a binding made elsewhere is left to the hop count.
const (
	// witnessLaps is how often a witness whose subject keeps changing must return to a route.
	witnessLaps = 16
	// maxWitnessSteps bounds the search, as changing subjects can multiply.
	maxWitnessSteps = 200_000
	anyToken        = "␀"
)

// arrival is a witness as a route receives it.
type arrival struct {
	route   *Route
	subject string
}

type cycleSearch struct {
	// readers holds the routes by their source's server.
	readers map[string][]*Route
	// byQueue holds them by server and queue, and bindings the queues' planned bindings.
	byQueue  map[[2]string][]*Route
	bindings map[*Route][]Binding
	// takes holds the subjects that a NATS source is known to receive.
	takes map[*Route][]string

	trail   []arrival
	onTrail map[arrival]bool
	laps    map[*Route]int
	cleared map[arrival]bool
	steps   int
}

func (l *loader) checkCycles() {
	s := newCycleSearch(l.plan.Routes)
	for _, route := range l.plan.Routes {
		for _, subject := range s.witnesses(route) {
			cycle := s.follow(arrival{route, subject})
			if cycle == nil {
				continue
			}
			names := make([]string, len(cycle))
			for i, member := range cycle {
				names[i] = member.Rules.Name
			}
			l.tables[cycle[0]].refuse("", "messages would go round for ever (%s -> %s): change an address, or add ignore_from = [%q] to this route",
				strings.Join(names, " -> "), names[0], names[len(names)-1])
			// Taking the route out lets the search find other cycles, and this one once.
			s.laps[cycle[0]] = -1
		}
	}
}

func newCycleSearch(routes []*Route) *cycleSearch {
	s := &cycleSearch{
		readers: map[string][]*Route{}, byQueue: map[[2]string][]*Route{}, bindings: map[*Route][]Binding{}, takes: map[*Route][]string{},
		onTrail: map[arrival]bool{}, laps: map[*Route]int{}, cleared: map[arrival]bool{},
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
		s.takes[route] = from.Subjects
		if i := slices.IndexFunc(from.Broker.Streams, func(st Stream) bool { return st.Name == from.Stream }); i >= 0 && readsWholeStream(from) {
			s.takes[route] = from.Broker.Streams[i].Subjects
		}
	}
	return s
}

// readsWholeStream is false for a bound consumer, which may have filters of its own.
func readsWholeStream(from Source) bool { return from.Subjects == nil && from.Consumer == "" }

// witnesses returns subjects that a route could receive.
func (s *cycleSearch) witnesses(route *Route) []string {
	patterns := slices.Clone(s.takes[route])
	for _, binding := range s.bindings[route] {
		patterns = append(patterns, strings.ReplaceAll(binding.RoutingKey, "#", ">"))
	}
	if patterns == nil {
		patterns = []string{">"}
	}
	var subjects []string
	for _, pattern := range patterns {
		pattern = strings.ReplaceAll(pattern, "*", anyToken)
		for _, tail := range []string{anyToken, anyToken + strings.Repeat("."+anyToken, 3)} {
			subjects = append(subjects, strings.ReplaceAll(pattern, ">", tail))
		}
	}
	return subjects
}

// follow returns the routes of a cycle that the witness falls into, or nil.
func (s *cycleSearch) follow(at arrival) []*Route {
	if s.onTrail[at] || s.laps[at.route] == witnessLaps {
		var cycle []*Route
		for _, step := range slices.Backward(s.trail) {
			if cycle = append(cycle, step.route); step.route == at.route {
				break
			}
		}
		slices.Reverse(cycle)
		return cycle
	}
	if s.steps++; s.cleared[at] || s.laps[at.route] < 0 || s.steps > maxWitnessSteps {
		return nil
	}
	s.trail, s.onTrail[at] = append(s.trail, at), true
	s.laps[at.route]++
	defer func() {
		s.trail, s.onTrail[at] = s.trail[:len(s.trail)-1], false
		s.laps[at.route]--
	}()
	for _, next := range s.onward(at) {
		if cycle := s.follow(next); cycle != nil {
			return cycle
		}
	}
	s.cleared[at] = true
	return nil
}

// onward returns the arrivals that are sure to follow from one.
func (s *cycleSearch) onward(at arrival) []arrival {
	route := at.route
	if route.Classify != nil {
		return nil
	}
	contested := slices.ContainsFunc(route.Rules.Outputs, func(r OutputRule) bool {
		return !r.Otherwise && (r.When == nil || !r.When.IsFalse())
	})
	var next []arrival
	for i, out := range route.To {
		if rule := route.Rules.Outputs[i]; out.Broker == nil || rule.When != nil || rule.Otherwise && contested {
			continue
		}
		witness := &message.Message{Subject: at.subject, Origin: route.From.Stream + route.From.Queue}
		for _, name := range out.Address.Headers() {
			witness.Headers = witness.Headers.With(message.Header{Name: name, Value: message.Text(anyToken)})
		}
		address, err := out.Address.Render(witness)
		if err != nil {
			continue
		}
		for _, reader := range s.receivers(out, address) {
			if !slices.Contains(reader.Rules.IgnoreFrom, route.Rules.Name) {
				next = append(next, arrival{reader, address})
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
		topic := out.Exchange == "amq.topic" || !strings.HasPrefix(out.Exchange, "amq.")
		return slices.ContainsFunc(s.bindings[reader], func(b Binding) bool {
			return b.Exchange == out.Exchange &&
				(b.Exchange == "amq.fanout" || b.RoutingKey == address || topic && topicCovers(b.RoutingKey, address))
		})
	}
	if out.Stream != "" && out.Stream != reader.From.Stream {
		return false
	}
	return out.Stream != "" && readsWholeStream(reader.From) ||
		slices.ContainsFunc(s.takes[reader], func(filter string) bool { return message.SubjectCovers(filter, address) })
}

// topicCovers reports whether a topic binding is sure to match a key. It
// understands # only as the last word.
func topicCovers(binding, key string) bool {
	if stem, open := strings.CutSuffix(binding, ".#"); open {
		return message.SubjectCovers(stem, key) || message.SubjectCovers(stem+".>", key)
	}
	return binding == "#" || message.SubjectCovers(binding, key)
}
