package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

type broker string

const (
	natsBroker   broker = "NATS"
	rabbitBroker broker = "RabbitMQ"
)

type way struct{ from, to broker }

func (w way) String() string { return fmt.Sprintf("%s to %s", w.from, w.to) }

var (
	n2r = way{natsBroker, rabbitBroker}
	r2n = way{rabbitBroker, natsBroker}
	r2r = way{rabbitBroker, rabbitBroker}
	n2n = way{natsBroker, natsBroker}
)

// contender is one of the constants below, or the path of another build of the router.
type contender string

const (
	floor  contender = "floor"
	router contender = "router"
	mover  contender = "router move"
	bento  contender = "Bento"
	shovel contender = "Shovel"
)

const kib = 1024

// A trial is one contender on one load.
type trial struct {
	who              contender
	way              way
	work             work
	size             int
	n                int // messages on each route
	routes, replicas int
	unroutable       bool
	paced            bool // sent one a millisecond to a running contender, not preloaded
	order            keyMix
	limited, tenants bool
	far              bool // both brokers are farRoundTrip away
	sampling         sampling
	callers          int // set if the messages are requests
}

// misaddressed says whether message i has a key that no queue is bound by.
func (t trial) misaddressed(i int) bool { return t.unroutable && i%100 == 50 }

// want is how many messages must reach each destination.
func (t trial) want() int {
	if t.unroutable {
		return t.n - (t.n+49)/100
	}
	if t.work == split {
		return t.n * linesOf(t.size)
	}
	if t.work == fanOut {
		return t.n * fanOutWidth
	}
	return t.n
}

// body is that of message i.
func (t trial) body(i int) []byte {
	if t.work != "" {
		return t.work.encode(toJSON(newOrder(i, t.size)))
	}
	if t.order.keys > 0 {
		return keyedBody(t.size, i, t.order.of(i))
	}
	if t.tenants {
		return keyedBody(t.size, i, 0)
	}
	return body(t.size, i)
}

func (t trial) label() string {
	switch {
	case t.callers == 1:
		return fmt.Sprintf("%s, 1 caller", t.who)
	case t.callers > 1:
		return fmt.Sprintf("%s, %d callers", t.who, t.callers)
	case t.work != "":
		return fmt.Sprintf("%s, %s", t.who, t.work)
	case t.order.keys > 0 && t.who == bento:
		return "Bento, in order"
	case t.order.keys > 0:
		return fmt.Sprintf("%s, `order_by` with %s", t.who, t.order)
	case t.limited:
		return fmt.Sprintf("router, %d replicas at %d/s", t.replicas, sharedRate)
	case t.tenants && t.n > 0:
		return "router, one tenant full"
	case t.tenants:
		return "router, no tenant full"
	case t.sampling != untraced:
		return "router, " + t.sampling.String()
	case t.unroutable:
		return "router, 1% unroutable"
	case t.routes > 1:
		return fmt.Sprintf("%s, %d routes", t.who, t.routes)
	case t.replicas > 1:
		return fmt.Sprintf("router, %d replicas", t.replicas)
	}
	return string(t.who)
}

// A scenario is one table. The first trial of a group is the base of its ratios.
type scenario struct {
	name, title string
	once        bool
	groups      func(options) [][]trial
}

var scenarios = []scenario{
	{name: "loads", title: "Beside Bento", groups: besideBento(nearLoads)},
	{name: "distance", title: "Beside Bento, with both brokers 40 ms away", groups: besideBento(farLoads)},
	{name: "n2r", title: n2r.String(), groups: peers(n2r)},
	{name: "r2n", title: r2n.String(), groups: peers(r2n)},
	{name: "r2r", title: r2r.String(), groups: peers(r2r)},
	{name: "features", title: "Each feature beside a plain route", groups: features},
	{name: "unroutable", title: "Unroutable messages", groups: against(func(t *trial) { t.unroutable = true })},
	{name: "traces", title: "Traces", groups: against(func(t *trial) { t.sampling = 100 }, func(t *trial) { t.sampling = 1 })},
	{name: "latency", title: "Latency at 1,000 a second", groups: latencies},
	{name: "backlog", title: "Ten times the backlog", groups: backlogs},
	{name: "sizes", title: "Body sizes", once: true, groups: sizes},
	{name: "routes", title: "Many busy routes", groups: busyRoutes},
	{name: "replicas", title: "Replicas on one route", once: true,
		groups: against(func(t *trial) { t.replicas = 2 }, func(t *trial) { t.replicas = 3 })},
	{name: "order", title: "Order by key", groups: orders},
	{name: "rate", title: "A rate that two replicas share", once: true, groups: rates},
	{name: "tenants", title: "99 tenants, and the messages that wait for another", once: true, groups: tenants},
	{name: "move", title: "`router move`, beside a live route", groups: moves},
	{name: "requests", title: "Request/reply, beside a plain relay", groups: requests},
}

func scenarioNames() (names []string) {
	for _, sc := range scenarios {
		names = append(names, sc.name)
	}
	return names
}

func choose(only string) (chosen []scenario, _ error) {
	names := scenarioNames()
	for name := range strings.SplitSeq(only, ",") {
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			return nil, fmt.Errorf("no scenario %q: choose from %s", name, strings.Join(names, ","))
		}
		chosen = append(chosen, scenarios[i])
	}
	return chosen, nil
}

func plain(who contender, w way, size, n int) trial {
	return trial{who: who, way: w, size: size, n: n, routes: 1, replicas: 1}
}

func peers(w way) func(options) [][]trial {
	return func(o options) [][]trial {
		group := []trial{plain(floor, w, kib, o.n), plain(router, w, kib, o.n)}
		for _, path := range o.baselines {
			group = append(group, plain(contender(path), w, kib, o.n))
		}
		if w == r2r && o.bento != "" {
			group = append(group, plain(bento, w, kib, o.n))
		}
		if w == r2r {
			group = append(group, plain(shovel, w, kib, o.n))
		}
		return [][]trial{group}
	}
}

// against compares the router, from NATS to RabbitMQ, with itself after each change.
func against(changes ...func(*trial)) func(options) [][]trial {
	return func(o options) [][]trial {
		group := []trial{plain(router, n2r, kib, o.n)}
		for _, change := range changes {
			t := group[0]
			change(&t)
			group = append(group, t)
		}
		return [][]trial{group}
	}
}

// busyRoutes compares many routes in one process with one route, for small and for large bodies.
func busyRoutes(o options) (groups [][]trial) {
	for _, w := range []way{n2r, r2n} {
		small, large := plain(router, w, kib, o.n/10), plain(router, w, 1e6, max(o.n/1000, 2))
		small.routes, large.routes = 50, 20
		groups = append(groups, []trial{plain(router, w, kib, o.n), small}, []trial{plain(router, w, large.size, 5*large.n), large})
	}
	return groups
}

// backlogs has the floor too, to show whether a long queue slows the broker or the router.
func backlogs(o options) (groups [][]trial) {
	for _, who := range []contender{floor, router} {
		groups = append(groups, []trial{plain(who, n2r, kib, o.n), plain(who, n2r, kib, 10*o.n)})
	}
	return groups
}

func latencies(o options) (groups [][]trial) {
	for _, w := range []way{n2r, r2n} {
		n := int(o.paced / time.Millisecond)
		base, t := plain(floor, w, kib, n), plain(router, w, kib, n)
		base.paced, t.paced = true, true
		groups = append(groups, []trial{base, t})
	}
	return groups
}

func sizes(o options) (groups [][]trial) {
	for _, w := range []way{n2r, r2n} {
		for _, load := range []struct{ size, n int }{{100, o.n / 2}, {64 * kib, o.n / 20}, {900 * kib, max(o.n/200, 2)}} {
			groups = append(groups, []trial{plain(floor, w, load.size, load.n), plain(router, w, load.size, load.n)})
		}
	}
	return groups
}
