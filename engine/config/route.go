package config

import (
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/expr"
)

// maxDelay is under the 32 bits of milliseconds that a RabbitMQ queue's TTL holds.
const maxDelay = 30 * 24 * time.Hour

func (l *loader) route(t *table) *Route {
	retry := t.section("retry")
	route := &Route{
		Rules: Rules{
			Deployment:       l.plan.Store.Name,
			Name:             t.name(),
			DropUnmatched:    t.text("unmatched") == "drop",
			IgnoreFrom:       t.texts("ignore_from"),
			Attempts:         get(retry, "attempts", DefaultAttempts),
			Delays:           get(retry, "delays", []time.Duration{time.Second, 10 * time.Second, time.Minute}),
			InFlight:         get(t, "in_flight", 1024),
			Ordered:          t.flag("ordered"),
			DrainTimeout:     get(t, "drain_timeout", 25*time.Second),
			NativeDeadLetter: t.section("from").flag("native_dead_letter"),
		},
		From:             l.source(t.section("from")),
		Classify:         l.guests.find(t, "classify", t.text("classify"), "guest"),
		DeadLetterPolicy: l.guests.find(t, "dead_letter_policy", t.text("dead_letter_policy"), "guest"),
	}
	l.tables[route] = t
	for _, delay := range route.Rules.Delays {
		if delay%time.Millisecond != 0 || delay > maxDelay {
			retry.refuse("delays", `has %s: use whole milliseconds, up to "720h"`, delay)
		}
	}
	if route.Rules.Ordered {
		if n := get(t, "in_flight", 1); n > 1 {
			t.refuse("in_flight", "is %d, but an ordered route has one message in flight: remove in_flight or ordered", n)
		}
		route.Rules.InFlight = 1
	}
	for _, to := range t.entries("to") {
		output := l.output(to, &route.From)
		route.To = append(route.To, output)
		route.Rules.Outputs = append(route.Rules.Outputs, OutputRule{
			Name: to.name(), When: condition(to), Otherwise: to.flag("otherwise"), Address: output.Address,
		})
	}
	if len(route.To) == 0 && !t.refused("to") {
		t.refuse("", `has no output: add to.NAME = { broker = "…", … }`)
	}
	checkReachable(t, route.Rules.Outputs)
	return route
}

// condition returns nil for an output that takes everything.
func condition(t *table) *expr.Condition {
	source := t.text("when")
	if source == "" {
		return nil
	}
	if t.flag("otherwise") {
		t.refuse("", "has both when and otherwise: keep one")
	}
	if strings.TrimSpace(source) == "true" {
		return nil
	}
	when, err := expr.CompileCondition(source)
	if err != nil {
		t.refuse("when", "%v", err)
		t.values["when"] = nil
	}
	return when
}

func checkReachable(route *table, rules []OutputRule) {
	tables := route.entries("to")
	takesAll := ""
	for i, rule := range rules {
		if rule.When == nil && !rule.Otherwise && !tables[i].refused("when") && !tables[i].refused("otherwise") {
			takesAll = rule.Name
		}
	}
	for i, rule := range rules {
		switch {
		case rule.When != nil && rule.When.IsFalse() && !route.has("dead_letter_policy"):
			tables[i].refuse("when", "is false, so only a divert can reach this output: give the route a dead_letter_policy, or remove the output")
		case rule.Otherwise && takesAll != "" && !route.has("classify"):
			tables[i].refuse("otherwise", "is never reached, because output %q takes every message: give that one a `when`, or remove otherwise", takesAll)
		}
	}
}

func (l *loader) checkIgnoreFrom() {
	for _, route := range l.plan.Routes {
		for _, name := range route.Rules.IgnoreFrom {
			if name == "" {
				l.tables[route].refuse("ignore_from", "has an empty entry: name a route")
			}
			l.routes.find(l.tables[route], "ignore_from", name, "route")
		}
	}
}

// checkCompetition refuses an ordered route that shares its messages with another.
func (l *loader) checkCompetition() {
	type supply struct{ server, queue, stream, consumer string }
	readers := map[supply][]*Route{}
	for _, route := range l.plan.Routes {
		from := route.From
		if from.Broker == nil || from.Queue == "" && from.Consumer == "" {
			continue
		}
		shared := supply{from.Broker.server(), from.Queue, from.Stream, from.Consumer}
		if i := slices.IndexFunc(readers[shared], func(r *Route) bool { return r.Rules.Ordered || route.Rules.Ordered }); i >= 0 {
			l.tables[route].refuse("from", "competes with route %q for %q, and one of them is ordered: give each its own queue or consumer, or remove ordered",
				readers[shared][i].Rules.Name, from.Queue+from.Consumer)
		}
		readers[shared] = append(readers[shared], route)
	}
}
