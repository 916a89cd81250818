package amqpwire

import (
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

func decodePublishing(p amqp.Publishing) *message.Message {
	m, _, _ := Decode(&amqp.Delivery{Headers: p.Headers, MessageId: p.MessageId, ContentType: p.ContentType, Type: p.Type}, "", "me")
	return m
}

func withHeader(name string, v message.Value) *message.Message {
	return &message.Message{Headers: message.Headers{{Name: name, Value: v}}}
}

func nested(depth int) message.Value {
	v := message.Null()
	for range depth {
		v = message.Array(v)
	}
	return v
}

func TestOnlyWhatAMQPCannotHoldOverflows(t *testing.T) {
	full, long := strings.Repeat("x", 255), strings.Repeat("x", 256)
	var manyHeaders []message.Header
	for i := range 9000 {
		manyHeaders = append(manyHeaders, message.Header{Name: strconv.Itoa(i)})
	}
	for name, c := range map[string]struct{ fitting, overflowing *message.Message }{
		"id":       {&message.Message{ID: full}, &message.Message{ID: long}},
		"property": {&message.Message{Properties: message.Properties{Type: full}}, &message.Message{Properties: message.Properties{Type: long}}},
		"name":     {withHeader(full, message.Null()), withHeader(long, message.Null())},
		"inner name": {
			withHeader("h", message.Table(message.Header{Name: full})), withHeader("h", message.Table(message.Header{Name: long})),
		},
		"depth": {withHeader("h", nested(32)), withHeader("h", nested(33))},
		"items": {withHeader("h", message.Array(make([]message.Value, 8192)...)), withHeader("h", message.Array(make([]message.Value, 8193)...))},
		"float": {withHeader("h", message.Float64(math.MaxFloat64)), withHeader("h", message.Float64(math.Inf(1)))},
		"count": {&message.Message{Headers: message.Sorted(manyHeaders)[:8000]}, &message.Message{Headers: message.Sorted(manyHeaders)}},
	} {
		for m, want := range map[*message.Message]bool{c.fitting: false, c.overflowing: true} {
			p, failure := Encode(m, "1", 0)
			_, overflowed := p.Headers[overflowHeader]
			if failure != nil || overflowed != want || len(p.MessageId) > 255 || len(p.Type) > 255 || len(p.Headers) > 8192 {
				t.Errorf("%s: overflowed %v, want %v (%v)", name, overflowed, want, failure)
			}
			if !reflect.DeepEqual(decodePublishing(p), m) || p.DeliveryMode != amqp.Persistent {
				t.Errorf("%s: the message changed, or is not persistent", name)
			}
		}
	}
}

func TestHeadersPastTheFrameAreRefusedByName(t *testing.T) {
	// The smaller one fits now, but would not once the broker has added x-death.
	for _, size := range []int{32 << 10, 15 << 10} {
		_, failure := Encode(withHeader("big", message.Text(strings.Repeat("x", size))), "1", 16<<10)
		if failure == nil || failure.Reason != message.TooLarge ||
			!strings.Contains(failure.Detail, `"big"`) || !strings.Contains(failure.Detail, "frame_max 16384") {
			t.Errorf("%d bytes: got %v", size, failure)
		}
	}
}

func TestOnlyAnExpirationThatTheBrokerTakesIsLive(t *testing.T) {
	for text, live := range map[string]bool{
		"1": true, "315360000000": true, "315360000001": false, "0": false, "-1": false, "soon": false, "1.5": false, "1s": false,
	} {
		p, _ := Encode(&message.Message{Properties: message.Properties{Expiration: text}}, "1", 0)
		if (p.Expiration == text) != live || (p.Headers[savedExpiration] == text) == live {
			t.Errorf("%q: sent expiration %q and headers %v", text, p.Expiration, p.Headers)
		}
	}
}

func TestAnotherRoutesRetryIsCarried(t *testing.T) {
	p, _ := EncodeRetry(&message.Message{Subject: "old"}, Retry{Attempts: 4, Confirmed: []string{"a"}}, "other", "1", 0)
	m, retry, failure := Decode(&amqp.Delivery{Headers: p.Headers}, "queue", "me")
	attempts, _ := m.Headers.Get("Router-Original-Router-Retry-Attempts")
	if failure != nil || retry.Attempts != 0 || retry.Confirmed != nil || m.Subject != "queue" || attempts.String() != "4" {
		t.Errorf("got %+v, %+v, %v", m, retry, failure)
	}
}

func TestABadCounterIsMalformed(t *testing.T) {
	for _, counter := range []any{"many", "-1", int32(-1), int64(math.MaxInt64), 1.5, nil} {
		m, _, failure := Decode(&amqp.Delivery{Headers: amqp.Table{ownerHeader: "me", attemptsHeader: counter}}, "queue", "me")
		if _, kept := m.Headers.Get("Router-Original-Router-Retry-Attempts"); !kept || failure == nil || failure.Reason != message.Malformed {
			t.Errorf("%#v: kept %v, failure %v", counter, kept, failure)
		}
	}
}

func TestAForgedOverflowReplacesNothing(t *testing.T) {
	for _, text := range []string{
		`{`, `{}`, `{"id":"other"}`, `{"hops":1}`, `{"headers":{"a":"2"}}`, `{"headers":{"CC":"q"}}`, `{"properties":{"type":"other"}}`,
	} {
		got := decodePublishing(amqp.Publishing{MessageId: "a1", Type: "t", Headers: amqp.Table{"a": "1", overflowHeader: text}})
		want := &message.Message{ID: "a1", Properties: message.Properties{Type: "t"}, Headers: message.Headers{
			{Name: "Router-Original-Router-Overflow", Value: message.Text(text)}, {Name: "a", Value: message.Text("1")},
		}}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(overflowHeader, `{"headers":{"a":{"float64":"+Inf"}},"properties":{"expiration":"0"}}`, "CC", "q")
	f.Add(ownerHeader, "me", attemptsHeader, "3")
	f.Add(message.HopsHeader, "2", savedExpiration, "5")
	f.Fuzz(func(t *testing.T, name1, text1, name2, text2 string) {
		want := decodePublishing(amqp.Publishing{Headers: amqp.Table{name1: text1, name2: text2}})
		want.Subject = "s"
		p, failure := EncodeRetry(want, Retry{Attempts: 1}, "me", "1", math.MaxInt32)
		got, _, _ := Decode(&amqp.Delivery{
			Headers: p.Headers, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
			CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo, Type: p.Type, AppId: p.AppId,
		}, "", "me")
		if failure != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v (%v), want %+v", got, failure, want)
		}
	})
}

func BenchmarkDecodeAndIdentify(b *testing.B) {
	d := amqp.Delivery{MessageId: "a1", Headers: amqp.Table{"tenant": "acme", "region": "eu"}, Body: make([]byte, 1024)}
	b.ReportAllocs()
	for b.Loop() {
		m, _, _ := Decode(&d, "orders", "me")
		message.ContentIdentity("orders", m)
	}
}

func BenchmarkEncode(b *testing.B) {
	m := decodePublishing(amqp.Publishing{MessageId: "a1", Headers: amqp.Table{"tenant": "acme", "region": "eu"}})
	m.Route, m.Hops = "orders", 1
	b.ReportAllocs()
	for b.Loop() {
		if _, failure := Encode(m, "1", 0); failure != nil {
			b.Fatal(failure)
		}
	}
}
