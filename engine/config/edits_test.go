package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// withEdits returns a file whose one output has these lines, in which "; " ends a line.
func withEdits(lines string) string {
	return withTop(fromQueue + "[routes.a.to.o]; broker = 'n'; " + lines)
}

// edited also checks that the edits leave the original alone.
func edited(t *testing.T, lines string, original message.Message) (message.Message, *message.Failure) {
	t.Helper()
	edits := mustLoad(t, withEdits(lines)).Routes[0].Rules.Outputs[0].Edits
	before, m := original, original
	before.Headers, before.Body = slices.Clone(original.Headers), slices.Clone(original.Body)
	err := edits.Apply(expr.NewInput(&original, nil), &m)
	if !reflect.DeepEqual(before, original) {
		t.Errorf("%s changed the original", lines)
	}
	failure, ok := errors.AsType[*message.Failure](err)
	if err != nil && (!ok || failure.Reason != message.TransformFailed) {
		t.Fatalf("%s: got %v, want transform_failed", lines, err)
	}
	return m, failure
}

func withBody(body string) message.Message { return message.Message{Body: []byte(body)} }

func TestEditsOfTheBody(t *testing.T) {
	for _, c := range []struct{ lines, body, want string }{
		{`set.body.z = 1; set.body.m.y = true; set.body.a = 1.5; set.body.m.b = '"<é>"'`, `{"k": 1.0}`, `{"k": 1.0,"z":1,"m":{"y":true,"b":"<é>"},"a":1.5}`},
		{`set = { body = { z = [], a = {} } }`, `null`, `{"z":[],"a":{}}`},
		{`set.body.n = -9223372036854775807; set.body.f = 1e21`, `{}`, `{"n":-9223372036854775807,"f":1e+21}`},
		{`set.body.a = 'body.b'; set.body.b = 'body.a'; set.body.c = 'body.none'`, `{"a":1,"b":[ 2.50 ]}`, `{"a":[ 2.50 ],"b":1,"c":null}`},
		{`set.body."a.b" = 1; set.body."größe" = 2; set.'body["l[]"]' = 3`, ``, `{"a.b":1,"größe":2,"l[]":3}`},
		{`set."body.l[].u" = 1; remove = ['body.l[].n', 'body.l[1].k']`, `{"l":[{"n":1,"k":2},{"k":2},null]}`, `{"l":[{"k":2,"u":1},{"u":1},{"u":1}]}`},
		{`remove = ['body["a.b"]', "body['x y']", 'body.名前', 'body.first-name']`, `{"a.b":1,"x y":2,"名前":3,"first-name":4,"a":{"b":5}}`, `{"a":{"b":5}}`},
		{`remove = ['body.c']`, "\xef\xbb\xbf {\"c\":1,\"d\":2}\r\n", "\xef\xbb\xbf {\"d\":2}\r\n"},
		{`remove = ['body.c']`, "\xff\xfe{\x00\"\x00c\x00\"\x00:\x001\x00}\x00", "\xff\xfe{\x00}\x00"},
		{`remove = ['body.c']`, ``, ``},
		{`remove = ['headers.c']`, `<xml/>`, `<xml/>`},
		{`set.body = 'body.o'; remove = ['body.c']`, `{"o":{"c":1, "d":2}}`, `{"d":2}`},
		{`set.body.u = 'body.o'; remove = ['body.o', 'body.u.c']`, `{"o":{"c":1,"d":2}}`, `{"u":{"d":2}}`},
		{`set.body = '"plain"'`, "\xff not JSON", `plain`},
	} {
		m, failure := edited(t, c.lines, withBody(c.body))
		if failure != nil || string(m.Body) != c.want {
			t.Errorf("%s: got %q and %v, want %q", c.lines, m.Body, failure, c.want)
		}
	}
}

func TestEditsThatFail(t *testing.T) {
	large := `{"s":"` + strings.Repeat("x", 1<<20) + `","l":[` + strings.Repeat("0,", 100) + `0]}`
	for _, c := range []struct{ lines, body, want string }{
		{`remove = ['body.card.number']`, `{"card":"4111"}`, "remove body.card.number: body.card is a text, not an object"},
		{`remove = ['body.l.note']`, `{"l":[{"note":4111}]}`, "body.l is a list, not an object"},
		{`remove = ['body.l[].note']`, `{"l":[{},4111]}`, "body.l[1] is a number, not an object"},
		{`set."body.l[].a" = 1`, `{"l":{}}`, "set body.l[].a: body.l is an object, not a list"},
		{`set."body.l[2]" = 1`, `{"l":[4111]}`, "body.l has no element 2"},
		{`remove = ['body.card']`, `card=4111`, "not JSON"},
		{`set.body = 'body.s'; remove = ['body.card']`, `{"s":"4111 1111"}`, "not JSON"},
		{`set.body = 'body.none'`, `{}`, "missing or null"},
		{`set.body.a = 'int(body.s)'`, `{"s":"x4111"}`, "set body.a failed"},
		{`set.headers.A = 'body.l'`, `{"l":[4111]}`, "list"},
		{`headers.A = '{body.none}'`, `{}`, "{body.none}"},
		{`set.properties.priority = 'body.p'`, `{"p":4111}`, "from 0 to 255"},
		{`set.properties.content_encoding = 'body.e'`, `{"e":"4111"}`, "can change only between"},
		{`set."body.l[]" = 'body.s'`, large, "more than 64 MiB"},
	} {
		_, failure := edited(t, c.lines, withBody(c.body))
		if failure == nil || !strings.Contains(failure.Detail, c.want) || failure.Summary == "" || strings.Contains(failure.Summary, "4111") {
			t.Errorf("%s: got %#v, want %q", c.lines, failure, c.want)
		}
	}
}

func textHeaders(pairs ...string) (headers message.Headers) {
	for pair := range slices.Chunk(pairs, 2) {
		headers = headers.With(message.Header{Name: pair[0], Value: message.Text(pair[1])})
	}
	return headers
}

func TestEditsOfHeadersAndProperties(t *testing.T) {
	original := message.Message{
		Body:       []byte(`{"t":"a.b c\r\nd","n":3}`),
		Properties: message.Properties{ContentType: "text/csv", ReplyTo: "r"},
		Headers: textHeaders("X-Stacktrace", "1", "x-stacktrace", "2", "content-type", "text/csv", "auth", "old", "x-debug-a", "3",
			"Router-Original-CC", "4", "Router-Original-Router-Original-CC", "5", "gone", "6"),
	}
	m, failure := edited(t, `headers = { Auth = 'new', a.b = '{body.t}', N = 5 }; set.headers.x-debug-n = 'body.n > 2'; set.headers.gone = 'body.none'; `+
		`set.properties.content_type = '"application/json"'; set.properties.priority = 'body.n'; set.properties.type = 'headers.auth'; `+
		`remove = ['headers.x-STACKtrace', 'headers.X-Debug-*', 'headers.Router-Original-CC', 'properties.reply_to']`, original)
	equal(t, "failure", failure, nil)
	equal(t, "properties", m.Properties, message.Properties{ContentType: "application/json", Priority: 3, Type: "old"})
	equal(t, "headers", m.Headers, textHeaders("Auth", "new", "a.b", "a.b c\r\nd", "content-type", "application/json").With(
		message.Header{Name: "N", Value: message.Integer(int64(5))}, message.Header{Name: "x-debug-n", Value: message.Bool(true)}))
}

func TestEditsKeepTheEncodingTrue(t *testing.T) {
	const plain = `{"a":1,"b":2}`
	zipped, err := expr.Compress("gzip", []byte(plain))
	equal(t, "error", err, nil)
	zipped[4] = 7 // The time in gzip's header, which compressing again would lose.
	byProperty := message.Message{Body: zipped, Properties: message.Properties{ContentEncoding: "gzip"}}
	byHeader := message.Message{Body: zipped, Headers: textHeaders("content-encoding", "gzip")}
	unknown := message.Message{Body: []byte("?"), Properties: message.Properties{ContentEncoding: "br"}}
	for _, c := range []struct {
		lines          string
		original       message.Message
		encoding, want string
	}{
		{`remove = ['body.a']`, byProperty, "gzip", `{"b":2}`},
		{`remove = ['body.a']`, byHeader, "gzip", `{"b":2}`},
		{`set.body = 'body.b'`, byProperty, "gzip", `2`},
		{`remove = ['properties.content_encoding']`, byProperty, "", plain},
		{`remove = ['properties.content_encoding']`, byHeader, "", plain},
		{`remove = ['headers.*', 'body.a']`, byHeader, "", `{"b":2}`},
		{`headers.Content-Encoding = 'deflate'`, byProperty, "deflate", plain},
		{`set.properties.content_encoding = '"zstd"'; set.body.a = 3`, byHeader, "zstd", `{"a":3,"b":2}`},
		{`set.properties.content_encoding = '"gzip"'`, withBody(plain), "gzip", plain},
		{`set.body = '"new"'`, unknown, "", "new"},
		{`headers.A = 'a'`, unknown, "br", "?"},
	} {
		m, failure := edited(t, c.lines, c.original)
		body, err := expr.Decompress(c.encoding, m.Body)
		if failure != nil || err != nil || string(body) != c.want || expr.ContentEncoding(&m) != c.encoding {
			t.Errorf("%s: got %q as %q, %v and %v", c.lines, body, expr.ContentEncoding(&m), failure, err)
		}
		if header, has := m.Headers.Get("content-encoding"); has && header.String() != c.encoding {
			t.Errorf("%s: the header says %s", c.lines, header)
		}
	}
	m, _ := edited(t, `remove = ['body.c']; set.body.a = 1`, byProperty)
	equal(t, "a body that no edit changes", m.Body, zipped)
	if _, failure := edited(t, `remove = ['properties.content_encoding']`, unknown); failure == nil {
		t.Error("a body in an unknown encoding lost its label")
	}
}

func TestMistakesInEdits(t *testing.T) {
	for _, c := range []struct{ lines, key, text string }{
		{`set.body.status = "paid"`, "set.body.status", `write '"paid"', or "body.paid" for a field`},
		{`set.body.status = "in progress"`, "set.body.status", `write '"in progress"'`},
		{`set.body.day = "2024-11-12"`, "set.body.day", `write '"2024-11-12"'`},
		{`set.body.day = 2024-01-01`, "set.body.day", `is a date`},
		{`set.body.s = ""`, "set.body.s", `write '""'`},
		{`set.properties.content_type = "text/plain"`, "set.properties.content_type", `write '"text/plain"'`},
		{`set.body.tags = ["a"]`, "set.body.tags", `'["a", "b"]'`},
		{`set.body.n = nan`, "set.body.n", "finite"},
		{`set.body.n = "body.a +"`, "set.body.n", "nothing follows"},
		{`set.total = 1`, "set.total", "begins with body"},
		{`set = "body.a"`, "set", "must be a table"},
		{`set.body."l[]".a = 1`, `set.body."l[]".a`, `write set."body.l[].a"`},
		{`set.headers.nats-msg-id = 1`, "set.headers.nats-msg-id", "reserved"},
		{`set."headers.a*" = 1`, `set."headers.a*"`, "only remove"},
		{`set.properties.user_id = 1`, "set.properties.user_id", "not a property"},
		{`set.properties.priority = 300`, "set.properties.priority", "from 0 to 255"},
		{`set.properties.content_encoding = '"br"'`, "set.properties.content_encoding", "cannot write"},
		{`headers.CC = "q"`, "headers.CC", "reserved"},
		{`headers.A = "{nothing}"`, "headers.A", "{nothing}"},
		{`headers.A = ["a"]`, "headers.A", "but is a list"},
		{`headers.A = "a"; set.headers.a = 1`, "set.headers.a", "conflicts with `set headers.A`"},
		{`headers.Content-Encoding = "gzip"; set.properties.content_encoding = '"zstd"'`, "set.properties.content_encoding", "conflicts"},
		{`set.body.a = 1; set."body.a.b" = 1`, `set."body.a.b"`, "conflicts"},
		{`set.body.a.b = 1; remove = ["body.a"]`, "remove", "conflicts with `set body.a.b`"},
		{`set.properties.type = 1; remove = ["properties.type"]`, "remove", "conflicts"},
		{`remove = ["body.l[].a", "body.l.a"]`, "remove", "conflicts"},
		{`remove = ["card"]`, "remove", "begins with body"},
		{`remove = ["body"]`, "remove", "name a field"},
		{`remove = ["headers"]`, "remove", "headers.NAME"},
		{`remove = ["body.l[*].a"]`, "remove", "[] for every element"},
		{`remove = ["body.a, body.b"]`, "remove", "not understood"},
		{`remove = ["headers.a, headers.b"]`, "remove", "not understood"},
		{`remove = ["headers.x-death"]`, "remove", "write headers.Router-Original-x-death"},
		{`remove = ["headers.Router-Hops"]`, "remove", "cannot be removed"},
		{`remove = ["body` + strings.Repeat(".a", 33) + `"]`, "remove", "at most 32 steps"},
	} {
		file := withEdits(c.lines)
		errs := loadErrors(t, file)
		if e := errs[0]; len(errs) != 1 || e.Key != "routes.a.to.o."+c.key || !strings.Contains(e.Text, c.text) || e.Line != strings.Count(file, "\n") {
			t.Errorf("%s: got %v, want %q", c.lines, errs, c.text)
		}
	}
}

func TestEditsShowNoSecret(t *testing.T) {
	t.Setenv("API_TOKEN", "hunter2")
	for _, shown := range []any{
		loadErrors(t, withEdits(`set.headers.X = "${API_TOKEN}"`)),
		loadErrors(t, withEdits(`headers.Authorization = "{hunter2}"`)),
		mustLoad(t, withEdits(`headers.X = "${API_TOKEN}"`)).Routes[0].Rules.Outputs[0].Edits,
	} {
		if text := fmt.Sprint(shown); strings.Contains(text, "hunter2") || !strings.Contains(text, "headers.") {
			t.Errorf("got %s", text)
		}
	}
}
