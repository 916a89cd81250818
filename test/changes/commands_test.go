package changes

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const editingRoutes = rig.Brokers + `
[routes.main]
from = { broker = "rabbit", queue = "in", create = true }
split = "body.events"
to.raw = { broker = "nats", subject = "raw.{body.n}", dedupe_by = "body.n" }

[routes.main.to.edited]
broker = "rabbit"
exchange = "tenant-{header.Tenant}"
key = "k"
headers = { Source = "legacy" }
set.properties.type = "'Event'"
remove = ["body.card", "headers.Trace"]
`

// testCase is a case whose message has two parts. expect has lines without the prefix "expect.".
func testCase(name, expect string) string {
	text := "[cases." + name + `]
route = "main"
id = "m"
headers = { Tenant = "a", Trace = "t" }
properties = { content_encoding = "gzip", priority = 3 }
body = '{"events": [{"n": 18446744073709551615, "card": null}, {"n": 2, "tags": [1.0, "x"]}]}'
expect.to = ["raw", "edited"]
`
	for line := range strings.Lines(strings.TrimSpace(expect)) {
		text += "expect." + strings.TrimSpace(line) + "\n"
	}
	return text
}

func runCases(t *testing.T, cases string) rig.Result {
	t.Helper()
	r := rig.New(t)
	r.Routes(editingRoutes)
	r.Write("routes.test.toml", []byte(cases))
	return r.Command("test")
}

func TestCasesCheckWhatEachOutputGets(t *testing.T) {
	t.Parallel()
	cases := testCase("right", `
		count = 2
		properties = { priority = 3 }
		part.2 = { id = "m#2", body = '{"tags": [1, "\u0078"], "n": 2e0}' }
		at.raw.part.2.address = "raw.2"
		at.raw.absent = ["headers.Source", "properties.type"]
		at.edited.parts = ['{"n": 18446744073709551615}', '{"n": 2, "tags": [1, "x"]}']
		at.edited.exchange = "tenant-a"
		at.edited.headers = { Source = "legacy" }
		at.edited.properties = { type = "Event" }
		at.edited.absent = ["body.card", "headers.Trace"]`)
	wrong := []struct{ name, expect, shown string }{
		{"number", `at.edited.part.1.body = '{"n": 18446744073709551614}'`,
			"body of part 1 at edited: body.n differs\n        want  {\"n\":18446744073709551614}\n        got   {\"n\":18446744073709551615}\n"},
		{"extra", `at.raw.part.1.body = '{"n": 18446744073709551615}'`, "body of part 1 at raw: body.card is not expected\n"},
		{"missing", `at.raw.part.2.body = '{"m": 1}'`, "body of part 2 at raw: body.m is missing\n"},
		{"element", `at.raw.part.2.body = '{"n": 2, "tags": ["1.0", "x"]}'`, "body of part 2 at raw: body.tags[0] differs\n"},
		{"length", `at.raw.part.2.body = '{"n": 2, "tags": [1]}'`, "body of part 2 at raw: body.tags has length 2, not 1\n"},
		{"text", `at.raw.part.2.body = "n=2"`, "body of part 2 at raw\n        want  \"n=2\"\n"},
		{"one-body", `at.raw.body = "{}"`, "messages at raw\n        want  1\n        got   2: {\"n\":18446744073709551615,\"card\":null}, {"},
		{"third-part", `at.raw.part.3.id = "m#3"`, "messages at raw\n        want  at least 3\n"},
		{"null-field", `absent = ["body.card"]`, "body.card of part 1 at raw\n        want  absent\n        got   present, in {"},
		{"header", `absent = ["headers.Trace"]`, "headers.Trace of part 1 at raw\n        want  absent\n        got   present\n"},
		{"set-property", `absent = ["properties.type"]`, "properties.type of part 1 at edited\n"},
		{"property", `properties.type = "Event"`, "property type of part 1 at raw\n        want  \"Event\"\n        got   \"\"\n"},
		{"exchange", `at.edited.exchange = "tenant-b"`, "exchange of part 1 at edited\n        want  \"tenant-b\"\n        got   \"tenant-a\"\n"},
		{"id", `at.raw.id = "m#1"`, "id of part 2 at raw\n"},
	}
	for _, c := range wrong {
		cases += testCase(c.name, c.expect)
	}
	result := runCases(t, cases)
	rig.Equal(t, "status", result.Status, 1)
	rig.Contains(t, result.String(), "ok    right\n", "\n1 passed, ")
	for _, c := range wrong {
		_, after, _ := strings.Cut(result.Stdout, "FAIL  "+c.name+" (")
		own, _, _ := strings.Cut(after, "FAIL")
		rig.Contains(t, own, c.shown)
	}
}

func TestMistakesInExpectationsAreAllReported(t *testing.T) {
	t.Parallel()
	result := runCases(t, testCase("a", `at.edtied.count = 1`)+testCase("b", `part.first.id = "m"`)+testCase("c", `absent = ["card"]`)+
		testCase("d", `properties.typ = "x"`)+testCase("e", "body = '1'\nparts = ['1']")+
		"[cases.f]\nroute = 'main'\nexpect = { dropped = true, body = '1' }")
	rig.Equal(t, "status", result.Status, 2)
	rig.Contains(t, result.Stderr, "\"edtied\" is not in `to`", "part.first: is not the number of a part", "cases.c.expect.absent: ",
		`"typ" is not a property`, "parts: body is given too", "cases.f.expect.body: goes with to")
}

func TestDryRunShowsPartsAndChanges(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromQueue, rig.With(rig.ToQueue, `when = "subject == 'none'"`)))
	router := r.Start("main")
	r.PublishAMQP("amq.topic", "in.new", amqp.Publishing{
		MessageId: "m", Headers: amqp.Table{"Tenant": "a", "Trace": "t"}, ContentEncoding: "gzip",
		Body: compress(t, []byte("{\"events\":[{\"n\":1,\"card\":\"4111\"},{\"n\":2,\"s\":\"\u009b\"}]}")),
	})
	r.WaitForParked(1)
	router.Stop()

	r.Routes(editingRoutes)
	rig.Contains(t, r.Output("redrive", "--all", "--dry-run"),
		"main, to edited, raw: 1 of 1 would be changed, and the outputs would get 4 messages. Here is message 1:\n",
		"  m#2 to raw as raw.2\n"+`    body: {"n":2,"s":"\u009b"}`+"\n", `
  m#1 to edited as k on exchange tenant-a
    header Source: legacy
    header Trace is removed
    property type: Event
    body: {"n":1}
`)
	rig.Contains(t, r.Output("redrive", "--all", "--dry-run", "--json"),
		`{"id":1,"route":"main","fate":"delivered","to":{"edited":"k","raw":"raw.1"},"messages":[`,
		`{"output":"edited","address":"k","exchange":"tenant-a","message_id":"m#1","changed":true,"body":"{\"n\":1}",`+
			`"headers":{"Source":"legacy"},"removed_headers":["Trace"],"properties":{"type":"Event"}}`)
	rig.Equal(t, "parked messages", len(r.Parked()), 1)
}

func TestGraphShowsChanges(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	routes := strings.Replace(editingRoutes, "\nsplit =", "\ntransform = 'decode'\nsplit =", 1)
	r.Routes(routes + "transform = 'mask'\n[guests]\ndecode.file = 'd.wasm'\nmask.file = 'm.wasm'\n")
	rig.Contains(t, r.Output("graph"), `"main, split by body.events, transformed by decode"`, `"raw, deduplicated by body.n"`,
		"rabbit: exchange tenant-{header.Tenant}", "Source", "body.card", ", transformed by mask")
}
