package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/edit"
	"wasmrouter/engine/message"
)

// drainAllowance is the time that a drain has, beside a request's timeout, to stop listening and to send the last answers.
const drainAllowance = 5 * time.Second

// Request is what a [requests.NAME] table has beyond a route's keys.
type Request struct {
	Timeout time.Duration
	// RepliesOnError means on_error = "reply".
	RepliesOnError bool
	// ReplyEdits and ReplyTransform change the answer. Each is nil if `reply` does not have it.
	ReplyEdits     *edit.Edits
	ReplyTransform *Guest
}

// All returns the routes, and after them the requests.
func (p *Plan) All() []*Route { return slices.Concat(p.Routes, p.Requests) }

// HasStore is false for a file that has only requests and no [store].
func (p *Plan) HasStore() bool { return p.Store.Broker != nil }

func (l *loader) request(t *table) *Route {
	route := &Route{
		Rules:   Rules{Deployment: l.plan.Store.Name, Name: t.name()},
		Request: &Request{RepliesOnError: t.text("on_error") == "reply"},
	}
	l.tables[route] = t
	t.load(requestKeys(&route.Rules, route.Request))
	if l.routes.byName[t.name()] != nil {
		t.fail("", "has the name of [routes.%s], and pause, status and the metrics go by name: rename one", t.name())
	}
	route.Rules.DrainTimeout = route.Request.Timeout + drainAllowance
	route.From = l.requestSource(t.section("from"))
	route.Transform, route.Classify = l.guestOf(t, "transform"), l.guestOf(t, "classify")
	route.Request.ReplyEdits, route.Request.ReplyTransform = loadEdits(t.section("reply")), l.guestOf(t.section("reply"), "transform")
	for _, to := range t.entries("to") {
		output := l.requestOutput(to, &route.From)
		output.Transform, output.Timeout = l.guestOf(to, "transform"), route.Request.Timeout
		route.To = append(route.To, output)
		route.Rules.Outputs = append(route.Rules.Outputs, OutputRule{
			Name: to.name(), When: condition(to), Otherwise: to.flag("otherwise"), Address: output.Address, Exchange: output.ExchangeTemplate,
			Edits: loadEdits(to), Hold: HoldOutput,
		})
	}
	if len(route.To) == 0 && !t.failed("to") {
		t.fail("", `has no output: add to.NAME = { broker = "…", … }`)
	}
	checkOneOutput(t, route.Rules.Outputs)
	return route
}

func (l *loader) guestOf(t *table, key string) *Guest {
	return l.guests.find(t, key, t.text(key), "guest")
}

func (l *loader) requestSource(t *table) Source {
	from := Source{Key: t.path.String(), Broker: l.brokerOf(t)}
	if from.Broker == nil {
		return from
	}
	t.checkKind(from.Broker)
	t.load(requestSourceKeys(&from))
	if from.Broker.Kind == Rabbit {
		l.loadSettings(t, from.Broker, t.text("exchange"))
		l.rabbitSource(t, &from)
	} else if subject := t.text("subject"); subject != "" {
		from.Subjects = unescapeWildcards([]string{subject})
		checkNotSystemSubject(t, subject, from.Broker)
	}
	return from
}

// checkNotSystemSubject keeps the router from taking replies and JetStream's calls, its own among them, for requests.
func checkNotSystemSubject(t *table, subject string, broker *Broker) {
	isUnder := func(prefix string) bool { return prefix != "" && strings.HasPrefix(subject+".", prefix+".") }
	switch {
	case strings.Trim(subject, ".*>") == "":
		t.fail("subject", `%.80q has only wildcards, so it would also match replies and the server's own subjects: begin it with a fixed token, as in "price.>"`, subject)
	case strings.HasPrefix(subject, "$"), isUnder("_INBOX"), isUnder(broker.InboxPrefix), isUnder(broker.APIPrefix):
		t.fail("subject", "%.80q is among the subjects for replies or for the server itself: name the one that callers send to", subject)
	}
}

func (l *loader) requestOutput(t *table, from *Source) Output {
	out := Output{Key: t.path.String(), Broker: l.brokerOf(t)}
	if out.Broker == nil {
		return out
	}
	t.checkKind(out.Broker)
	t.load(requestOutputKeys(&out))
	if out.Broker.Kind == NATS {
		l.loadSubject(t, &out)
	} else {
		l.loadSettings(t, out.Broker, out.Exchange)
		l.rabbitOutput(t, &out)
	}
	for key, template := range map[string]expr.Template{out.addressKey(): out.Address, "exchange": out.ExchangeTemplate} {
		if template.ReadsDeath() {
			t.fail(key, "has {death.NAME}, which only a dead letter has: use another placeholder")
		} else {
			checkSourceFills(t, key, template, from)
		}
	}
	return out
}

// checkOneOutput reports the outputs that no request can reach, or that none can reach alone.
func checkOneOutput(request *table, rules []OutputRule) {
	tables := request.entries("to")
	var takesAll, otherwise string
	for i, rule := range rules {
		switch t := tables[i]; {
		case rule.When != nil && rule.When.IsFalse():
			t.fail("when", "is false, so no request can reach this output: remove the output")
		case request.has("classify"), rule.When != nil, t.failed("when"), t.failed("otherwise"):
		case rule.Otherwise && otherwise != "":
			t.fail("otherwise", "is also set on output %q, but a request goes to exactly one output: give one of them a `when`", otherwise)
		case rule.Otherwise:
			otherwise = rule.Name
		default:
			takesAll = cmp.Or(takesAll, rule.Name)
		}
	}
	if takesAll != "" && len(rules) > 1 {
		i := slices.IndexFunc(rules, func(rule OutputRule) bool { return rule.Name == takesAll })
		tables[i].fail("", "takes every request, but a request goes to exactly one output, and there are others: give it a `when`, or otherwise = true")
	}
}

// checkRequestSources reports a queue or a subject whose requests something else in the file would also get.
func (l *loader) checkRequestSources() {
	for i, request := range l.plan.Requests {
		from, t := request.From, l.tables[request].section("from")
		if from.Broker == nil {
			continue
		}
		for _, other := range slices.Concat(l.plan.Routes, l.plan.Requests[:i]) {
			theirs := other.From
			if theirs.Broker == nil || theirs.Broker.server() != from.Broker.server() {
				continue
			}
			if from.Queue != "" && from.Queue == theirs.Queue {
				t.fail("queue", "%q is also read by %s, which would take some of the requests: give each its own queue", from.Queue, l.tables[other].path)
				break
			}
			if other.Request != nil && from.Subjects != nil && theirs.Subjects != nil && message.SubjectsOverlap(from.Subjects[0], theirs.Subjects[0]) {
				t.fail("subject", "%.80q overlaps %.80q of %s, so a request would be sent twice: use subjects that differ, or one table with several outputs",
					from.Subjects[0], theirs.Subjects[0], l.tables[other].path)
				break
			}
		}
	}
}

// checkCapturedSubjects runs once the streams to create are known. The adapter looks for all other streams.
func (l *loader) checkCapturedSubjects() {
	for _, request := range l.plan.Requests {
		t, filter := l.tables[request], ">"
		if request.From.Subjects != nil {
			filter = request.From.Subjects[0]
			l.checkNotCaptured(t.section("from"), request.From.Broker, filter)
		}
		for i, to := range t.entries("to") {
			out := request.To[i]
			if out.Broker == nil || out.Broker.Kind != NATS || to.failed("subject") {
				continue
			}
			// A pattern that begins with a wildcard says too little about the subjects that requests will have.
			if pattern := out.Address.PatternFor(filter); !strings.HasPrefix(pattern, "*") && pattern != ">" {
				l.checkNotCaptured(to, out.Broker, pattern)
			}
		}
	}
}

func (l *loader) checkNotCaptured(t *table, on *Broker, pattern string) {
	for _, broker := range l.plan.Brokers {
		for _, stream := range broker.Streams {
			i := slices.IndexFunc(stream.Subjects, func(s string) bool { return message.SubjectsOverlap(s, pattern) })
			if i >= 0 && broker.server() == on.server() {
				t.fail("subject", "%.80q is captured by stream %q on %.80q (%s), whose ack the caller would take for the answer: use subjects that differ",
					pattern, stream.Name, stream.Subjects[i], stream.Key)
				return
			}
		}
	}
}

func checkRequestSubject(value any) error { return checkFilters([]string{value.(string)}) }

func checkRequestTimeout(value any) error {
	if timeout := value.(time.Duration); timeout < time.Millisecond || timeout > 24*time.Hour {
		return fmt.Errorf(`is %s: use from "1ms" to "24h"`, timeout)
	}
	return nil
}
