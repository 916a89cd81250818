package config

import (
	"wasmrouter/engine/message"
)

// requestFailures are the outcomes that a case can bring about, other than an answer.
var requestFailures = []string{"timeout", "unroutable", "failed"}

var answerKeys = []key{
	{name: "body", typ: anyText},
	{name: "body_file", typ: filePath},
	{name: "headers", typ: freeform},
	{name: "properties", typ: freeform},
}

// RequestCase is what the case of a request has beyond that of a route.
type RequestCase struct {
	// Answer is the server's, or nil if it gives none.
	Answer *message.Message
	// Reply is what the caller should get, or nil if that is not checked.
	Reply *MessageExpectation
	// Fails is the outcome of a request that should fail.
	Fails string
}

// requestCase reads the keys that only a request has, and refuses those that only a route has.
func requestCase(t *table, c *Case) *RequestCase {
	expect := t.section("expect")
	r := &RequestCase{Fails: expect.text("fails")}
	if t.has("answer") {
		answer := t.section("answer")
		r.Answer = &message.Message{Headers: scalars(answer, "headers")}
		r.Answer.Properties, _ = properties(answer)
		r.Answer.Body = caseBody(answer, r.Answer.Properties.ContentEncoding)
	}
	if expect.has("reply") {
		r.Reply = new(messageExpectation(expect.section("reply")))
	}
	for _, name := range []string{"parked", "attempts", "dropped", "waits_for"} {
		if expect.has(name) {
			expect.fail(name, `is for a route, and %q is a request: expect to, reply or fails`, c.Route.Rules.Name)
			return r
		}
	}
	switch {
	case t.failed("expect") || !t.has("expect"):
	case !expect.has("to") && !expect.has("fails") && !expect.has("reply"):
		expect.fail("", "expects nothing: add to, reply or fails")
	case len(c.To) > 1:
		expect.fail("to", "names several outputs, but a request goes to exactly one: keep one")
	case expect.has("reply") && !expect.has("fails") && !t.has("answer"):
		expect.fail("reply", `needs what the server answers: add answer = { body = "…" } to the case, or fails = "timeout" here`)
	case expect.has("reply") && expect.has("fails") && !c.Route.Request.RepliesOnError:
		expect.fail("reply", `a failed request gets a reply only with on_error = "reply": set that, or remove reply`)
	case c.Detail != "" && !expect.has("fails"):
		expect.fail("detail", `goes with fails: add fails = "failed", or remove detail`)
	case !expect.has("to"):
		checkNeedsTo(expect)
	}
	return r
}

// checkNoRequestKeys is for the case of a route.
func checkNoRequestKeys(t *table, route *Route) {
	for _, at := range []struct {
		table *table
		key   string
	}{{t, "answer"}, {t.section("expect"), "reply"}, {t.section("expect"), "fails"}} {
		if at.table.has(at.key) {
			at.table.fail(at.key, "is for a request, and %q is a route: remove it", route.Rules.Name)
		}
	}
}
