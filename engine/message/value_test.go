package message

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestValueForms(t *testing.T) {
	for _, c := range []struct {
		value      Value
		text, json string
		native     any
	}{
		{Text("注文"), "注文", `"注文"`, "注文"},
		{Text("\xff"), "\xff", `"base64:/w=="`, "\xff"},
		{Bytes([]byte("hi")), "hi", `{"bytes":"aGk="}`, "hi"},
		{Encoded([]byte("V")), "Vg==", `{"amqp":"Vg=="}`, "Vg=="},
		{Null(), "", `null`, nil},
		{Bool(true), "true", `true`, true},
		{Integer(uint8(200)), "200", `{"uint8":"200"}`, int64(200)},
		{Integer(int64(math.MaxInt64)), "9223372036854775807", `{"int64":"9223372036854775807"}`, int64(math.MaxInt64)},
		{Float32(0.1), "0.1", `{"float32":"0.1"}`, 0.1},
		{Float64(25e6), "25000000", `{"float64":"25000000"}`, 25e6},
		{Decimal(5, 2), "0.05", `{"decimal":"0.05"}`, 0.05},
		{Decimal(-1500, 3), "-1.500", `{"decimal":"-1.500"}`, -1.5},
		{Timestamp(86400), "1970-01-02T00:00:00Z", `{"time":"1970-01-02T00:00:00Z"}`, "1970-01-02T00:00:00Z"},
		{Array(Text("a"), Bool(false)), `["a",false]`, `["a",false]`, []any{"a", false}},
		{Table(Header{"a", Text("b")}), `{"a":"b"}`, `{"table":{"a":"b"}}`, map[string]any{"a": "b"}},
	} {
		data, err := json.Marshal(c.value)
		if err != nil || string(data) != c.json || c.value.String() != c.text || !reflect.DeepEqual(c.value.Native(), c.native) {
			t.Errorf("%s: got JSON %s (%v), text %q, native %#v", c.json, data, err, c.value, c.value.Native())
		}
	}
}

func TestParseValueTakesOnlyItsOwnSpelling(t *testing.T) {
	for _, c := range [][2]string{
		{"int8", "128"}, {"uint8", "-1"}, {"int32", "05"}, {"bool", "yes"}, {"null", "x"}, {"bytes", "!"}, {"float64", "NaN:1"},
		{"decimal", "1."}, {"time", "5"}, {"array", `"a"`}, {"array", `[1]`}, {"table", `{"a":"1","a":"2"}`}, {"colour", "red"},
	} {
		if v, ok := ParseValue(c[0], c[1]); ok {
			t.Errorf("%s %q was read as %v", c[0], c[1], v)
		}
	}
}

func TestEveryNestingThatParsesCanBeParked(t *testing.T) {
	v := Text("core")
	for depth := 1; depth < 2*MaxNesting; depth++ {
		v = Table(Header{"a", v})
		_, parsed := ParseValue("table", v.Literal())
		var back Headers
		err := back.UnmarshalJSON(Headers{{"deep", v}}.appendJSON(nil))
		if parsed != (depth <= MaxNesting) || parsed != (err == nil) {
			t.Fatalf("depth %d: parsed %v, read back with error %v", depth, parsed, err)
		}
	}
}

func TestStoredFormOfAMessage(t *testing.T) {
	got, err := json.Marshal(&Message{
		ID: "a1", Subject: "orders.new", Origin: "ORDERS", Route: "in", Hops: 1, Body: []byte("apart"),
		Headers:    Headers{{"n", Integer(int32(5))}, {"\xff", Float64(math.NaN())}},
		Properties: Properties{ContentType: "text/plain", Priority: 3, Timestamp: time.Unix(0, 0)},
	})
	want := `{"id":"a1","subject":"orders.new","origin":"ORDERS","route":"in","hops":1,` +
		`"headers":{"n":{"int32":"5"},"base64:/w==":{"float64":"NaN:7ff8000000000001"}},` +
		`"properties":{"content_type":"text/plain","priority":3,"timestamp":"1970-01-01T00:00:00Z"}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s (%v)", got, err)
	}
}

func TestReservedAndActiveNames(t *testing.T) {
	for name, want := range map[string][2]bool{
		"Nats-Rollup": {true, true}, "nats-rollup": {true, false}, "CC": {true, true}, "cc": {true, false},
		"x-last-death-queue": {true, true}, "Router-Hops": {true, true}, "Router-Original-CC": {true, false},
		"Status": {}, "traceparent": {}, "Routers": {}, "x-deaths": {}, "": {},
	} {
		if got := [2]bool{IsReserved(name), IsActive(name)}; got != want {
			t.Errorf("%q: reserved and active are %v, want %v", name, got, want)
		}
	}
}

func TestRenamingGivesAnOlderValueOneMorePrefix(t *testing.T) {
	got := Headers{{"CC", Text("new")}, {"Router-Original-CC", Text("old")}}.WithActiveRenamed()
	want := Headers{{"Router-Original-CC", Text("new")}, {"Router-Original-Router-Original-CC", Text("old")}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestEveryFieldIsPartOfTheContentIdentity(t *testing.T) {
	messages := []Message{
		{}, {ID: "ab"}, {ID: "a", Subject: "b"}, {Subject: "ab"}, {Route: "ab"}, {Hops: 1}, {Body: []byte("ab")},
		{Properties: Properties{Priority: 1}}, {Properties: Properties{Timestamp: time.Unix(0, 0)}},
	}
	for i := range new(Properties).Texts() {
		var m Message
		*m.Properties.Texts()[i] = "ab"
		messages = append(messages, m)
	}
	for _, v := range []Value{
		Text(""), Null(), Array(), Table(), Decimal(5, 1), Decimal(5, 2), Integer(int8(5)), Integer(int16(5)),
		Array(Array(), Null()), Array(Array(Null())),
	} {
		messages = append(messages, Message{Headers: Headers{{"h", v}}})
	}
	seen := map[Identity]bool{ContentIdentity("other", &Message{}): true}
	for i := range messages {
		id := ContentIdentity("queue", &messages[i])
		if seen[id] {
			t.Errorf("%+v has another message's identity", messages[i])
		}
		seen[id] = true
	}
}

func TestSizeCountsNestedHeadersAndProperties(t *testing.T) {
	big := strings.Repeat("x", 10_000)
	m := Message{Body: []byte(big), Headers: Headers{{"h", Array(Text(big))}}, Properties: Properties{Type: big}}
	if size := m.Size(); size < 30_000 || size > 31_000 {
		t.Errorf("the size is %d, want a little over 30,000", size)
	}
}
