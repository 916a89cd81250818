package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"

	"wasmrouter/engine/message"
)

// maxBodyFile is the most that either broker can be set to take.
const maxBodyFile = 512 << 20

var testFileKeys = []key{{name: "cases", holds: named, required: true, keys: []key{
	{name: "route", holds: text, required: true},
	{name: "subject", holds: text},
	{name: "id", holds: text},
	{name: "headers", holds: freeform},
	{name: "body", holds: anyText},
	{name: "body_file", holds: text},
	{name: "unroutable", holds: texts},
	{name: "expect", holds: section, required: true, keys: []key{
		{name: "to", holds: texts},
		{name: "addresses", holds: freeform},
		{name: "headers", holds: freeform},
		{name: "parked", holds: text, oneOf: message.ReasonNames()},
		{name: "detail", holds: text},
		{name: "attempts", holds: count, most: 1_000_000},
		{name: "dropped", holds: flag},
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

// LoadCases reads the tests of a plan. An error is of type Mistakes.
func LoadCases(path string, plan *Plan) ([]Case, error) {
	doc, raw, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	l := &loader{dir: filepath.Dir(path), root: doc.table(nil, testFileKeys, raw)}
	for _, route := range plan.Routes {
		l.routes.add(route.Rules.Name, route)
	}
	var cases []Case
	for _, t := range l.root.entries("cases") {
		if route := l.routes.find(t, "route", t.text("route"), "route"); route != nil {
			cases = append(cases, l.testCase(t, route))
		}
	}
	if len(cases) == 0 && len(doc.mistakes) == 0 {
		l.root.refuse("cases", "the file has no case: add [cases.NAME]")
	}
	return cases, doc.err()
}

func (l *loader) testCase(t *table, route *Route) Case {
	expect := t.section("expect")
	c := Case{
		Name: t.name(), Line: t.doc.line(t.path), Route: route, Unroutable: t.texts("unroutable"),
		Message: message.Message{
			ID: cmp.Or(t.text("id"), t.name()), Subject: cmp.Or(t.text("subject"), route.From.Queue),
			Origin: cmp.Or(route.From.Stream, route.From.Queue), Headers: scalars(t, "headers"), Body: l.body(t),
		},
		To: expect.texts("to"), Addresses: scalars(expect, "addresses"), Headers: scalars(expect, "headers"),
		Parked: message.Reason(expect.text("parked")), Detail: expect.text("detail"),
		Attempts: get(expect, "attempts", 0), Dropped: expect.flag("dropped"),
	}
	if route.From.Broker.Kind == NATS {
		checkNATSCase(t, &c)
	}
	checkOutputs(t, "unroutable", c.Unroutable, route)
	checkOutputs(expect, "to", c.To, route)
	for _, address := range c.Addresses {
		if !slices.Contains(c.To, address.Name) {
			expect.refuse("addresses", "%.80q is not in `to`: add it there", address.Name)
		}
	}
	switch {
	case t.refused("expect") || !t.has("expect"):
	case !expect.has("to") && !expect.has("parked") && !c.Dropped:
		expect.refuse("", "expects nothing: add to, parked or dropped = true")
	case c.Dropped && c.Parked != "":
		expect.refuse("dropped", "a message is not both dropped and parked: keep one")
	case c.Detail != "" && !expect.has("parked"):
		expect.refuse("detail", "goes with parked")
	case len(c.Headers) > 0 && !expect.has("to"):
		expect.refuse("headers", "goes with to")
	}
	return c
}

// checkNATSCase keeps a case to what the route could really be sent.
func checkNATSCase(t *table, c *Case) {
	filters := c.Route.From.Subjects
	switch {
	case !t.has("subject"):
		t.refuse("", `"subject" is missing: add it, as the route reads from NATS`)
	case len(filters) > 0 && !slices.ContainsFunc(filters, func(f string) bool { return message.SubjectCovers(f, c.Message.Subject) }):
		t.refuse("subject", "the route reads only %q: use a subject that it would get", filters)
	}
	for i, h := range c.Message.Headers {
		c.Message.Headers[i].Value = message.Text(h.Value.String()) // a NATS producer's headers are text
	}
}

func checkOutputs(t *table, name string, outputs []string, route *Route) {
	var known []string
	for _, out := range route.Rules.Outputs {
		known = append(known, out.Name)
	}
	for _, output := range outputs {
		if !slices.Contains(known, output) {
			t.refuse(name, "route %q has no output %.80q%s", route.Rules.Name, output, Suggest(output, known))
		}
	}
}

func (l *loader) body(t *table) []byte {
	path := l.path(t, "body_file")
	if path == "" {
		return []byte(t.text("body"))
	}
	body, err := readAtMost(path, maxBodyFile+1)
	switch {
	case t.has("body"):
		t.refuse("body_file", "body is given too: keep one")
	case err != nil:
		t.refuse("body_file", "%v", err)
	case len(body) > maxBodyFile:
		t.refuse("body_file", "is larger than 512 MiB, which no broker takes")
	}
	return body
}

// scalars reads a table of strings, numbers and booleans.
func scalars(t *table, name string) message.Headers {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(get(t, name, []byte("{}"))))
	decoder.UseNumber()
	_ = decoder.Decode(&fields) // it was just written from a table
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
			t.refuse(name, "%.80q must be a string, a number or a boolean (a name with a dot needs quotes)", field)
		}
		headers = append(headers, message.Header{Name: field, Value: value})
	}
	return message.Sorted(headers)
}
