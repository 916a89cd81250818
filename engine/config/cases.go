package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// maxBodyFile is the most that either broker can be set to take.
const maxBodyFile = 512 << 20

var testFileKeys = []key{{name: "cases", typ: named, required: true, keys: []key{
	{name: "route", typ: text, required: true},
	{name: "subject", typ: text},
	{name: "exchange", typ: text},
	{name: "id", typ: text},
	{name: "headers", typ: freeform},
	{name: "properties", typ: freeform},
	{name: "body", typ: anyText},
	{name: "body_file", typ: filePath},
	{name: "unroutable", typ: texts},
	{name: "redrive", typ: flag},
	{name: "answer", typ: section, keys: answerKeys},
	{name: "expect", typ: section, required: true, keys: append([]key{
		{name: "to", typ: texts, example: `["OUTPUT"]`},
		{name: "addresses", typ: freeform},
		{name: "at", typ: named, keys: outputExpectationKeys},
		{name: "parked", typ: text, oneOf: message.ReasonNames()},
		{name: "detail", typ: text},
		{name: "attempts", typ: count, max: 1_000_000},
		{name: "dropped", typ: flag},
		{name: "waits_for", typ: texts, example: `["OUTPUT"]`},
		{name: "reply", typ: section, keys: pickKeys(slices.Clone(messageExpectationKeys), "headers", "properties", "absent", "body", "body_file"), example: `{ body = "…" }`},
		{name: "fails", typ: text, oneOf: requestFailures},
	}, outputExpectationKeys...)},
}}}

// Case is one test of a route: a message in, and what should become of it.
type Case struct {
	Name    string
	Line    int
	Route   *Route
	Message message.Message
	// Unroutable names the outputs that return the message.
	Unroutable []string
	// Redrive means that the message is a parked dead letter that an operator sends again.
	Redrive bool

	// To names every output that should get the message.
	To []string
	// Addresses, by output, are checked only as far as they are given.
	Addresses message.Headers
	// Everywhere applies to every output in To, and At to the output that it names.
	Everywhere OutputExpectation
	At         map[string]OutputExpectation
	// Parked is the reason, and Detail a part of the detail.
	Parked   message.Reason
	Detail   string
	Attempts int
	Dropped  bool
	// WaitsFor names the outputs at which the message should wait, because its address is on hold.
	WaitsFor []string
	// Request is set if the route carries requests.
	Request *RequestCase
}

// LoadCases reads the tests of a plan. An error is of type FileErrors.
func LoadCases(path string, plan *Plan) ([]Case, error) {
	doc, raw, err := readDocument(path, testFileKeys)
	if err != nil {
		return nil, err
	}
	l := &loader{root: doc.table(nil, testFileKeys, raw)}
	for _, route := range plan.All() {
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
		Name: t.name(), Line: t.doc.line(t.path), Route: route, Unroutable: t.texts("unroutable"), Redrive: t.flag("redrive"),
		Message: message.Message{
			ID: cmp.Or(t.text("id"), t.name()), Subject: cmp.Or(t.text("subject"), route.From.Queue),
			Origin: cmp.Or(route.From.Stream, route.From.Queue), Exchange: t.text("exchange"), Headers: scalars(t, "headers"),
		},
		To: expect.texts("to"), Addresses: scalars(expect, "addresses"),
		Everywhere: outputExpectation(expect), At: map[string]OutputExpectation{},
		Parked: message.Reason(expect.text("parked")), Detail: expect.text("detail"),
		Attempts: get[int](expect, "attempts"), Dropped: expect.flag("dropped"), WaitsFor: expect.texts("waits_for"),
	}
	c.Message.Properties, _ = properties(t)
	c.Message.Body = caseBody(t, c.Message.Properties.ContentEncoding)
	if route.From.Broker.Kind == NATS {
		checkNATSCase(t, &c)
	}
	if c.Redrive && !route.From.DeadLetters && route.From.DeadLettersOf == "" {
		t.fail("redrive", "is for a route that reads dead letters, which parks them at first: remove it")
	}
	checkOutputs(t, "unroutable", c.Unroutable, route)
	checkOutputs(expect, "to", c.To, route)
	checkOutputs(expect, "waits_for", c.WaitsFor, route)
	for _, output := range c.WaitsFor {
		switch i := route.Rules.OutputIndex(output); {
		case i < 0, route.Request != nil:
		case route.Rules.Outputs[i].Hold != HoldAddress:
			expect.fail("waits_for", `output %q has no hold for each address, so what it returns is parked: expect parked = "unroutable"`, output)
		case !slices.Contains(c.Unroutable, output):
			expect.fail("waits_for", "%q is not in `unroutable`: add it there", output)
		}
	}
	for _, address := range c.Addresses {
		if !slices.Contains(c.To, address.Name) {
			expect.fail("addresses", "%.80q is not in `to`: add it there", address.Name)
		}
	}
	for _, at := range expect.entries("at") {
		c.At[at.name()] = outputExpectation(at)
		if !slices.Contains(c.To, at.name()) {
			at.fail("", "%.80q is not in `to`: add it there", at.name())
		}
	}
	if route.Request != nil {
		c.Request = requestCase(t, &c)
		return c
	}
	checkNoRequestKeys(t, route)
	checkOutcome(t, &c)
	return c
}

// checkOutcome refuses a case that expects no outcome, or whose keys contradict the outcome.
func checkOutcome(t *table, c *Case) {
	switch expect := t.section("expect"); {
	case t.failed("expect") || !t.has("expect"):
	case !expect.has("to") && !expect.has("parked") && !expect.has("waits_for") && !c.Dropped:
		expect.fail("", "expects nothing: add to, parked, waits_for or dropped = true")
	case len(c.WaitsFor) > 0 && (c.Dropped || c.Parked != ""):
		expect.fail("waits_for", "a message that waits is neither parked nor dropped: keep one")
	case c.Dropped && c.Parked != "":
		expect.fail("dropped", "a message is not both dropped and parked: keep one")
	case c.Detail != "" && !expect.has("parked"):
		expect.fail("detail", `goes with parked: add parked = "REASON", or remove detail`)
	case !expect.has("to"):
		checkNeedsTo(expect)
	}
}

// checkNeedsTo is for a case that expects no output.
func checkNeedsTo(expect *table) {
	for _, k := range outputExpectationKeys {
		if expect.has(k.name) {
			expect.fail(k.name, `goes with to: add to = ["OUTPUT"], or remove %s`, k.name)
		}
	}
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
	if t.has("exchange") {
		t.fail("exchange", "the route reads from NATS, which has no exchanges: remove it")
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

// caseBody compresses a body that the file spells out, since TOML cannot hold compressed bytes. A body_file is taken as it is.
func caseBody(t *table, contentEncoding string) []byte {
	if t.has("body_file") {
		return bodyFile(t)
	}
	body, err := expr.Compress(contentEncoding, []byte(t.text("body")))
	if err != nil {
		t.fail("body", "%v", err)
	}
	return body
}

func bodyFile(t *table) []byte {
	if t.failed("body_file") {
		return nil
	}
	body, err := readAtMost(t.text("body_file"), maxBodyFile+1)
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

// properties reads the table of that name. It also returns which properties the table gives.
func properties(t *table) (all message.Properties, given []message.Property) {
	for _, field := range scalars(t, "properties") {
		property, err := message.ParseProperty(field.Name)
		if err == nil {
			err = all.Set(property, field.Value.String())
		}
		if err != nil {
			t.fail("properties", "%v", err)
			continue
		}
		given = append(given, property)
	}
	return all, given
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
