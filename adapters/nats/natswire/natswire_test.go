package natswire

import (
	"reflect"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"wasmrouter/engine/message"
)

const testKey = "router-0123456789abcdefghij-_"

func TestDecode(t *testing.T) {
	for name, c := range map[string]struct {
		header nats.Header
		want   string
	}{
		"no headers":      {nil, `{}`},
		"a producer's id": {nats.Header{keyHeader: {"router-1"}}, `{"id":"router-1"}`},
		"a router's key and pin": {
			nats.Header{keyHeader: {testKey}, idHeader: {"a1"}, expectedStreamHeader: {"S"}, "Router-Route": {"in"}, "Router-Hops": {"2"}},
			`{"id":"a1","route":"in","hops":2}`,
		},
		"forwarded under a new id": {
			nats.Header{keyHeader: {"b2"}, idHeader: {"a1"}, expectedStreamHeader: {"S"}},
			`{"id":"b2","headers":{"Router-Original-Nats-Expected-Stream":"S","Router-Original-Router-Message-Id":"a1"}}`,
		},
		"a partly wrong Router-Types": {
			nats.Header{"a": {"1"}, "b": {"x"}, typesHeader: {"a=int8,b=int8"}},
			`{"headers":{"Router-Original-Router-Types":"a=int8,b=int8","a":{"int8":"1"},"b":"x"}}`,
		},
		"damaged counters": {
			nats.Header{"Router-Hops": {"-1"}, priorityHeader: {"256"}},
			`{"headers":{"Router-Original-Router-Hops":"-1","Router-Original-Router-Priority":"256"}}`,
		},
		"an escaped name that is taken": {
			nats.Header{"a b": {"1"}, "Router-Escaped-a%20b": {"2"}},
			`{"headers":{"Router-Original-Router-Escaped-a%20b":"2","a b":"1"}}`,
		},
		"Status with no body": {nats.Header{"Status": {"409"}}, `{"headers":{"Router-Original-Status":"409"}}`},
		"Content-Type": {
			nats.Header{contentType: {"text/plain"}},
			`{"headers":{"Content-Type":"text/plain"},"properties":{"content_type":"text/plain"}}`,
		},
		"content-type": {
			nats.Header{"content-type": {"a/b"}},
			`{"headers":{"content-type":"a/b"},"properties":{"content_type":"a/b"}}`,
		},
		"three spellings of Content-Type": {
			nats.Header{"content-type": {"a"}, contentType: {"b"}, "CONTENT-TYPE": {"c"}},
			`{"headers":{"CONTENT-TYPE":"c","Content-Type":"b","content-type":"a"},"properties":{"content_type":"b"}}`,
		},
	} {
		if got, _ := Decode("", c.header, nil).MarshalJSON(); string(got) != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestEncode(t *testing.T) {
	got, failure := Encode(&message.Message{
		ID: "a1", Route: "in", Hops: 1, Properties: message.Properties{ContentType: "text/plain", CorrelationID: "c"},
		Headers: message.Headers{
			{Name: "n", Value: message.Integer(int32(5))},
			{Name: "tags", Value: message.Array(message.Text("a"), message.Text("b"))},
			{Name: "é", Value: message.Text(" x\n")},
		},
	}, testKey)
	want := nats.Header{
		"Nats-Msg-Id": {testKey}, "Router-Message-Id": {"a1"}, "Router-Route": {"in"}, "Router-Hops": {"1"},
		"Content-Type": {"text/plain"}, "Router-Correlation-Id": {"c"},
		"n": {"5"}, "tags": {"a", "b"}, "Router-Escaped-%C3%A9": {"%20x%0A"},
		"Router-Types": {"Content-Type=property,n=int32,Router-Escaped-%C3%A9=escaped"},
	}
	if failure != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v (%v)", got, failure)
	}
}

func TestEverySpellingOfContentTypeComesBack(t *testing.T) {
	values := []message.Value{message.Text("a"), message.Text("b"), message.Text(""), message.Text(" a"),
		message.Integer(int32(1)), message.Array(message.Text("a"), message.Text("b"))}
	sets := []message.Headers{nil}
	for _, name := range []string{"CONTENT-TYPE", contentType, "content-type"} {
		for _, set := range sets {
			for _, v := range values {
				sets = append(sets, append(slices.Clone(set), message.Header{Name: name, Value: v}))
			}
		}
	}
	for _, headers := range sets {
		for _, property := range []string{"", "a", " a"} {
			m := &message.Message{ID: "a1", Headers: headers, Properties: message.Properties{ContentType: property}}
			sent, _ := Encode(m, testKey)
			want, _ := m.MarshalJSON()
			if got, _ := Decode("", sent, nil).MarshalJSON(); string(got) != string(want) {
				t.Fatalf("through %v: got %s, want %s", sent, got, want)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("a: 5\r\nRouter-Types: a=int8,b=bool")
	f.Add("a: {\"b\":[{\"time\":\"1970-01-01T00:00:00Z\"}]}\r\nRouter-Types: a=table")
	f.Add("Content-Type: x\r\nRouter-Content-Type: y\r\nRouter-Types: Content-Type=property")
	f.Add("Router-Escaped-a%20b: %0A\r\nRouter-Types: Router-Escaped-a%20b=escaped\r\nNats-Msg-Id: 1\r\nNats-Msg-Id: 2")
	f.Fuzz(func(t *testing.T, block string) {
		h, err := nats.DecodeHeadersMsg([]byte("NATS/1.0\r\n" + block + "\r\n\r\n"))
		if err != nil {
			return
		}
		want := Decode("s", h, nil)
		want.ID += "x"
		sent, failure := Encode(want, testKey)
		if failure != nil {
			return
		}
		for name := range sent {
			if name != keyHeader && !plainName(name) {
				t.Fatalf("sent the name %q", name)
			}
		}
		if got := Decode("s", sent, nil); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	h := nats.Header{keyHeader: {"a1"}, "tenant": {"acme"}, "region": {"eu"}}
	b.ReportAllocs()
	for b.Loop() {
		Decode("orders.new", h, nil)
	}
}

func BenchmarkEncode(b *testing.B) {
	m := Decode("orders.new", nats.Header{keyHeader: {"a1"}, "tenant": {"acme"}, "region": {"eu"}}, nil)
	m.Route, m.Hops = "orders", 1
	b.ReportAllocs()
	for b.Loop() {
		if _, failure := Encode(m, testKey); failure != nil {
			b.Fatal(failure)
		}
	}
}
