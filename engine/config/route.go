package config

import (
	"slices"
	"strings"

	"wasmrouter/engine/expr"
)

func (l *loader) route(t *table) *Route {
	route := &Route{Rules: Rules{
		Deployment:       l.plan.Store.Name,
		Name:             t.name(),
		DropUnmatched:    t.text("unmatched") == "drop",
		NativeDeadLetter: t.section("from").flag("native_dead_letter"),
	}}
	l.tables[route] = t
	t.load(routeKeys(&route.Rules))
	route.From = l.source(t.section("from"))
	route.Rules.OriginFromHeaders = route.From.DeadLetters
	route.Rules.Origin = deathExpression(t.section("from"), "origin", &route.From)
	route.Rules.Error = deathExpression(t.section("from"), "error", &route.From)
	route.Rules.Split = expression(t, "split")
	route.Transform = l.guests.find(t, "transform", t.text("transform"), "guest")
	route.Classify = l.guests.find(t, "classify", t.text("classify"), "guest")
	route.DeadLetterPolicy = l.guests.find(t, "dead_letter_policy", t.text("dead_letter_policy"), "guest")
	route.Rules.Rate = rate(t)
	loadOrder(t, route)
	for _, to := range t.entries("to") {
		output := l.output(to, &route.From)
		output.Transform = l.guests.find(to, "transform", to.text("transform"), "guest")
		route.To = append(route.To, output)
		hold := holdScope(to, &output, route)
		route.Rules.Outputs = append(route.Rules.Outputs, OutputRule{
			Name: to.name(), When: condition(to), Otherwise: to.flag("otherwise"), Address: output.Address, Exchange: output.ExchangeTemplate,
			Edits: loadEdits(to), DedupeBy: dedupeBy(to, &route.From), Rate: rate(to), Hold: hold, WaitsForMissing: hold == HoldAddress,
		})
	}
	if len(route.To) == 0 && !t.failed("to") {
		t.fail("", `has no output: add to.NAME = { broker = "…", … }`)
	}
	checkReachable(t, route.Rules.Outputs)
	return route
}

// loadOrder reads `ordered` and `order_by`. With one key, a wider window would only repeat more messages after a crash.
func loadOrder(t *table, route *Route) {
	rules := &route.Rules
	rules.OrderBy = expression(t, "order_by")
	switch {
	case rules.OrderBy == nil:
	case t.has("ordered"):
		t.fail("order_by", "does not go with ordered: keep order_by to order each key, or ordered = true to order all messages")
	case route.From.DeadLetters || route.From.DeadLettersOf != "":
		t.fail("order_by", "cannot bring dead letters back into order, since later messages have passed them: remove order_by")
	case !rules.OrderBy.ReadsMessage():
		t.fail("order_by", `has the same value for every message: write an expression without inner quotes, such as "body.customer.id", or use ordered = true`)
	}
	if rules.Ordered && !t.has("in_flight") {
		rules.InFlight = 1
	}
	rules.Ordered = rules.Ordered || rules.OrderBy != nil
	if !rules.Ordered && !t.has("in_flight") {
		rules.MaxInFlight = MaxGrownInFlight
	}
}

// MaxGrownInFlight holds three round trips of 80 ms at about 35,000 messages a second.
const MaxGrownInFlight = 8192

// expression returns nil if the key is absent or has an error.
func expression(t *table, key string) *expr.Expression {
	source := t.text(key)
	if source == "" {
		return nil
	}
	compiled, err := expr.Compile(source)
	if err != nil {
		t.reject(key, "%v", err)
	}
	return compiled
}

// deathExpression reads from.origin or from.error.
func deathExpression(t *table, key string, from *Source) *expr.Expression {
	if from.Broker == nil || from.Broker.Kind != Rabbit || !t.has(key) {
		return nil // the source has reported what is wrong
	}
	if !from.DeadLetters && !t.failed("dead_letters") {
		t.fail(key, "describes a dead letter: add dead_letters = true, or remove %s", key)
	}
	return expression(t, key)
}

// dedupeBy refuses what would merge messages that are no repeats of each other.
func dedupeBy(t *table, from *Source) *expr.Expression {
	value := expression(t, "dedupe_by")
	switch {
	case value == nil:
	case from.DeadLetters || from.DeadLettersOf != "":
		t.fail("dedupe_by", "would take the second return of a dead letter for a repeat of the first, and lose it: remove dedupe_by")
	case !value.ReadsMessage():
		t.fail("dedupe_by", `has the same value for every message, so the stream would store only one: write an expression without inner quotes, such as "id" or "body.order_id"`)
	}
	return value
}

// condition returns nil for an output that takes everything.
func condition(t *table) *expr.Condition {
	source := t.text("when")
	if source == "" {
		return nil
	}
	if t.flag("otherwise") {
		t.fail("", "has both when and otherwise: keep one")
	}
	if strings.TrimSpace(source) == "true" {
		return nil
	}
	when, err := expr.CompileCondition(source)
	if err != nil {
		t.reject("when", "%v", err)
	}
	return when
}

// checkReachable reports the outputs that no message can reach.
func checkReachable(route *table, rules []OutputRule) {
	tables := route.entries("to")
	takesAll := ""
	for i, rule := range rules {
		if rule.When == nil && !rule.Otherwise && !tables[i].failed("when") && !tables[i].failed("otherwise") {
			takesAll = rule.Name
		}
	}
	for i, rule := range rules {
		switch {
		case rule.When != nil && rule.When.IsFalse() && !route.has("dead_letter_policy"):
			tables[i].fail("when", "is false, so only a divert can reach this output: give the route a dead_letter_policy, or remove the output")
		case rule.Otherwise && takesAll != "" && !route.has("classify"):
			tables[i].fail("otherwise", "is never reached, because output %q takes every message: give that one a `when`, or remove otherwise", takesAll)
		}
	}
}

func (l *loader) checkIgnoreFrom() {
	for _, route := range l.plan.Routes {
		for _, name := range route.Rules.IgnoreFrom {
			if name == "" {
				l.tables[route].fail("ignore_from", "has an empty entry: name a route")
			}
			l.routes.find(l.tables[route], "ignore_from", name, "route")
		}
	}
}

// checkCompetition reports an ordered route that shares its messages with another.
func (l *loader) checkCompetition() {
	type sourceID struct{ server, queue, stream, consumer string }
	readers := map[sourceID][]*Route{}
	for _, route := range l.plan.Routes {
		from := route.From
		if from.Broker == nil || from.Queue == "" && from.Consumer == "" {
			continue
		}
		shared := sourceID{from.Broker.server(), from.Queue, from.Stream, from.Consumer}
		if i := slices.IndexFunc(readers[shared], func(r *Route) bool { return r.Rules.Ordered || route.Rules.Ordered }); i >= 0 {
			l.tables[route].fail("from", "competes with route %q for %q, and one of them is ordered: give each its own queue or consumer, or remove ordered or order_by",
				readers[shared][i].Rules.Name, from.Queue+from.Consumer)
		}
		readers[shared] = append(readers[shared], route)
	}
}
