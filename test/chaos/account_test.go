//go:build chaos

package chaos

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"wasmrouter/test/rig"
)

// account checks every message by its id, and prints the figures.
func (s *soak) account(took time.Duration) {
	// repeats is, for each round, the most extra copies that one route sent to RabbitMQ.
	repeats, total, extra := make([]int, len(s.history)), len(s.mustPark), 0
	for _, route := range routes {
		total += len(s.sent[route])
		if route.toRabbit() {
			s.takeArrived(route)
		} else {
			s.arrived[route] = s.ReadStream(route.out())
		}
		if route.isOrdered() {
			s.checkOrder(route)
		}
		if !route.toRabbit() {
			rig.ExactlyOnce(s.t, s.sent[route], s.arrived[route])
			continue
		}
		diff := rig.Account(s.sent[route], s.arrived[route])
		if !diff.Within(len(diff.Duplicated)) {
			s.t.Errorf("route %s: %s", route, diff)
		}
		extra += len(diff.Duplicated)
		byRound := map[int]int{}
		for _, id := range diff.Duplicated {
			byRound[s.roundOf(id)]++
		}
		for i, n := range byRound {
			repeats[i] = max(repeats[i], n)
			if r := s.history[i]; n > r.mostRepeats(route) {
				s.t.Errorf("round %d: %s made route %s repeat %d messages, want at most %d", i, r.fault.name, route, n, r.mostRepeats(route))
			}
		}
	}
	s.checkParked()
	slow := slices.DeleteFunc(slices.Clone(s.history), func(r round) bool { return !r.outlastedAckWait() })
	fmt.Printf("%d rounds had a wider bound on repeats from NATS, because their backlog took so long to build\n", len(slow))

	fmt.Printf("%d messages and %d faults in %s, seed %d: %d unroutable, %d extra copies in RabbitMQ\n\n",
		total, len(s.history), took.Round(time.Second), *seed, len(s.mustPark), extra)
	fmt.Println("| Fault | Times | Most repeats on a route | Median to resume | Longest |\n|---|---|---|---|---|")
	for _, f := range faults {
		var resumed []time.Duration
		most := 0
		for i, r := range s.history {
			if r.fault.name == f.name {
				resumed, most = append(resumed, r.resumed), max(most, repeats[i])
			}
		}
		slices.Sort(resumed)
		if len(resumed) > 0 {
			fmt.Printf("| %s | %d | %d | %.1f s | %.1f s |\n", f.name, len(resumed), most, resumed[len(resumed)/2].Seconds(), slices.Max(resumed).Seconds())
		}
	}
}

// checkOrder wants the first copies of each key's messages in the order in which they were sent.
func (s *soak) checkOrder(route route) {
	awaited := map[string]int{}
	for position, m := range s.sent[route] {
		awaited[m.ID] = position
	}
	latest := map[int]int{}
	for _, m := range s.arrived[route] {
		position, isFirstCopy := awaited[m.ID]
		if !isFirstCopy {
			continue
		}
		delete(awaited, m.ID)
		key := s.keyOf[m.ID]
		if position < latest[key] {
			s.t.Errorf("route %s: %s of key %d arrived after %s, in a round with %s",
				route, m.ID, key, s.sent[route][latest[key]].ID, s.history[s.roundOf(m.ID)].fault.name)
			return
		}
		latest[key] = position
	}
}

// checkParked wants each unroutable message parked, and no other. A fault can leave several copies of one in a
// retry queue, and the router cannot tell three copies from three identical messages. So from a RabbitMQ
// source, a message may be parked once more for each connection that was lost in its round.
func (s *soak) checkParked() {
	var mustPark, parked []rig.Message
	for _, m := range s.mustPark {
		mustPark = append(mustPark, rig.Message{ID: m.ID})
	}
	for _, p := range s.Parked() {
		parked = append(parked, rig.Message{ID: p.MessageID})
		if p.Reason != "unroutable" || p.Attempts != 2 {
			s.t.Errorf("parked: %+v", p)
		}
	}
	diff := rig.Account(mustPark, parked)
	if !diff.Within(len(diff.Duplicated)) {
		s.t.Errorf("parked: %s", diff)
	}
	extra := map[string]int{}
	for _, id := range diff.Duplicated {
		extra[id]++
		route := route(strings.Split(id, "-")[1])
		if !route.fromRabbit() || extra[id] > s.history[s.roundOf(id)].fault.mostRepeats(route)/inFlight {
			s.t.Errorf("%s was parked %d times", id, extra[id]+1)
		}
	}
	fmt.Printf("%d extra parked records\n", len(diff.Duplicated))
}

func (s *soak) roundOf(id string) int {
	round, err := strconv.Atoi(id[:strings.IndexAny(id, "+-")])
	rig.Must(s.t, err)
	return round
}
