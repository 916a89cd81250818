package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"wasmrouter/engine/message"
)

// maxBodyFile is the most that either broker can be set to take.
const maxBodyFile = 512 << 20

var testFileKeys = []key{{name: "cases", typ: named, required: true, keys: []key{
	{name: "route", typ: text, required: true},
	{name: "subject", typ: text},
	{name: "id", typ: text},
	{name: "headers", typ: freeform},
	{name: "body", typ: anyText},
	{name: "body_file", typ: filePath},
	{name: "unroutable", typ: texts},
	{name: "expect", typ: section, required: true, keys: []key{
		{name: "to", typ: texts, example: `["OUTPUT"]`},
		{name: "addresses", typ: freeform},
		{name: "headers", typ: freeform},
		{name: "parked", typ: text, oneOf: message.ReasonNames()},
		{name: "detail", typ: text},
		{name: "attempts", typ: count, max: 1_000_000},
		{name: "dropped", typ: flag},
	}},
}}}

// Case is one test of a route: a message in, and what should become of it.
type Case struct {
	Name    string
	Line    int
	Route   *Route
	Message message.Message
	// Unroutable names the outputs that return the message.
	Unroutable []string

	// To names every output that should get the message.
	To []string
	// Addresses, by output, and Headers are checked only as far as they are given.
	Addresses, Headers message.Headers
	// Parked is the reason, and Detail a part of the detail.
	Parked   message.Reason
	Detail   string
	Attempts int
	Dropped  bool
}

// LoadCases reads the tests of a plan. An error is of type FileErrors.
func LoadCases(path string, plan *Plan) ([]Case, error) {
	doc, raw, err := readDocument(path, testFileKeys)
	if err != nil {
		return nil, err
	}
	l := &loader{root: doc.table(nil, testFileKeys, raw)}
	for _, route := range plan.Routes {
		l.routes.add(route.Rules.Name, route)
	}
	var cases []Case
	for _, t := range l.root.entries("cases") {
		if route := l.routes.find(t, "route", t.text("route"), "route"); route != nil {
			cases = append(cases, testCase(t, route))
		}
	}
	if len(cases) == 0 && len(doc.errors) == 0 {
		l.root.fail("cases", "the file has no case: add [cases.NAME]")
	}
	return cases, doc.err()
}

func testCase(t *table, route *Route) Case {
	expect := t.section("expect")
	c := Case{
		Name: t.name(), Line: t.doc.line(t.path), Route: route, Unroutable: t.texts("unroutable"),
		Message: message.Message{
			ID: cmp.Or(t.text("id"), t.name()), Subject: cmp.Or(t.text("subject"), route.From.Queue),
			Origin: cmp.Or(route.From.Stream, route.From.Queue), Headers: scalars(t, "headers"), Body: caseBody(t),
		},
		To: expect.texts("to"), Addresses: scalars(expect, "addresses"), Headers: scalars(expect, "headers"),
		Parked: message.Reason(expect.text("parked")), Detail: expect.text("detail"),
		Attempts: get[int](expect, "attempts"), Dropped: expect.flag("dropped"),
	}
	if route.From.Broker.Kind == NATS {
		checkNATSCase(t, &c)
	}
	checkOutputs(t, "unroutable", c.Unroutable, route)
	checkOutputs(expect, "to", c.To, route)
	for _, address := range c.Addresses {
		if !slices.Contains(c.To, address.Name) {
			expect.fail("addresses", "%.80q is not in `to`: add it there", address.Name)
		}
	}
	switch {
	case t.failed("expect") || !t.has("expect"):
	case !expect.has("to") && !expect.has("parked") && !c.Dropped:
		expect.fail("", "expects nothing: add to, parked or dropped = true")
	case c.Dropped && c.Parked != "":
		expect.fail("dropped", "a message is not both dropped and parked: keep one")
	case c.Detail != "" && !expect.has("parked"):
		expect.fail("detail", `goes with parked: add parked = "REASON", or remove detail`)
	case len(c.Headers) > 0 && !expect.has("to"):
		expect.fail("headers", `goes with to: add to = ["OUTPUT"], or remove headers`)
	}
	return c
}

// checkNATSCase allows only a message that the route could receive from NATS.
func checkNATSCase(t *table, c *Case) {
	filters := c.Route.From.Subjects
	switch {
	case t.failed("subject"):
	case !t.has("subject"):
		t.fail("", `"subject" is missing: add subject = "…", as the route reads from NATS`)
	case len(filters) > 0 && !slices.ContainsFunc(filters, func(f string) bool { return message.SubjectCovers(f, c.Message.Subject) }):
		t.fail("subject", "the route reads only %q: use a subject that it would get", filters)
	}
	for i, h := range c.Message.Headers {
		c.Message.Headers[i].Value = message.Text(h.Value.String()) // A NATS producer's headers are text.
	}
}

func checkOutputs(t *table, name string, outputs []string, route *Route) {
	var known []string
	for _, out := range route.Rules.Outputs {
		known = append(known, out.Name)
	}
	for _, output := range outputs {
		if !slices.Contains(known, output) {
			t.fail(name, "route %q has no output %.80q%s", route.Rules.Name, output, Suggest(output, known))
		}
	}
}

func caseBody(t *table) []byte {
	path := t.text("body_file")
	if path == "" {
		return []byte(t.text("body"))
	}
	body, err := readAtMost(path, maxBodyFile+1)
	switch {
	case t.has("body"):
		t.fail("body_file", "body is given too: keep one")
	case err != nil:
		t.fail("body_file", "%v: give a path, absolute or relative to this file", err)
	case len(body) > maxBodyFile:
		t.fail("body_file", "is larger than 512 MiB, which no broker takes")
	}
	return body
}

// scalars reads a table of strings, numbers and booleans.
func scalars(t *table, name string) message.Headers {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(get[[]byte](t, name)))
	decoder.UseNumber()
	_ = decoder.Decode(&fields) // toJSON wrote it, so it is valid.
	var headers []message.Header
	for field, raw := range fields {
		var value message.Value
		switch raw := raw.(type) {
		case string:
			value = message.Text(raw)
		case bool:
			value = message.Bool(raw)
		case json.Number:
			if n, err := raw.Int64(); err == nil {
				value = message.Integer(n)
			} else if f, err := raw.Float64(); err == nil {
				value = message.Float64(f)
			}
		default:
			t.fail(name, "%.80q must be a string, a number or a boolean (a name with a dot needs quotes)", field)
		}
		headers = append(headers, message.Header{Name: field, Value: value})
	}
	return message.Sorted(headers)
}
