package headers_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/message"
)

func TestRabbitToNATSToRabbitRestoresTheMessage(t *testing.T) {
	l := connect(t)
	rapid.Check(t, func(t *rapid.T) {
		want := deliveries(applicationNames, ordinaryFields).Draw(t, "delivery")
		got := toAMQP(t, l.cross(t, fromAMQP(t, want)))
		delete(got.Headers, amqpwire.PublishID)
		want.Timestamp = want.Timestamp.UTC()
		equal(t, got, want)
	})
}

func TestNATSToRabbitToNATSRestoresTheMessage(t *testing.T) {
	l := connect(t)
	rapid.Check(t, func(t *rapid.T) {
		want := applicationHeaders.Draw(t, "headers")
		id := rapid.SampledFrom([]string{"a1", strings.Repeat("i", 300)}).Draw(t, "id")
		sent := maps.Clone(want)
		sent.Set("Nats-Msg-Id", id)
		got := l.send(t, fromAMQP(t, toAMQP(t, natswire.Decode("orders.new", sent, nil))))
		want.Set("Nats-Msg-Id", key)
		want.Set("Router-Message-Id", id)
		equal(t, got, want)
	})
}

// decodedMessages are what either decoder can make of any input.
var decodedMessages = rapid.Custom(func(t *rapid.T) *message.Message {
	if rapid.Bool().Draw(t, "from RabbitMQ") {
		return fromAMQP(t, anyDeliveries.Draw(t, "delivery"))
	}
	m := natswire.Decode("orders.new", anyHeaders.Draw(t, "headers"), bodies.Draw(t, "body"))
	m.ID, m.Origin = m.ID+"n", queue
	return m
})

func TestFurtherHopsChangeNothing(t *testing.T) {
	l := connect(t)
	rapid.Check(t, func(t *rapid.T) {
		m := decodedMessages.Draw(t, "message")
		m.Body = []byte("with a body, Status keeps its name")
		same(t, l.cross(t, m), m)
		same(t, fromAMQP(t, toAMQP(t, m)), m)
	})
}

func TestNothingSentInstructsABroker(t *testing.T) {
	l := connect(t)
	rapid.Check(t, func(t *rapid.T) {
		m := decodedMessages.Draw(t, "message")
		for name, values := range l.send(t, m) {
			line := name + ": " + strings.Join(values, " ")
			if name != "Nats-Msg-Id" && (strings.HasPrefix(name, "Nats-") || strings.Contains(line, "Nats-Msg-Id")) ||
				name == "Status" && len(m.Body) == 0 {
				t.Fatalf("sent %q", line)
			}
		}
		d := toAMQP(t, m)
		for _, name := range []string{"CC", "x-death", "x-delivery-count", "Router-Retry-Attempts"} {
			if _, ok := d.Headers[name]; ok {
				t.Fatalf("sent %s", name)
			}
		}
		if d.UserId != "" || strings.HasPrefix(d.ReplyTo, "amq.rabbitmq.reply-to") {
			t.Fatalf("sent user_id %q and reply_to %q", d.UserId, d.ReplyTo)
		}
	})
}

func TestRetriesRestoreTheMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := decodedMessages.Draw(t, "message")
		m := want
		for round := range 3 {
			retry := amqpwire.Retry{Attempts: round + 1, Confirmed: []string{"audit", "注文"}[:1+round%2]}
			p, failure := amqpwire.EncodeRetry(m, retry, owner, "1", 0)
			equal(t, p.Expiration, "")
			d := deliver(t, p, failure, queue)
			maps.Copy(d.Headers, amqp.Table{
				"x-death":             []any{amqp.Table{"queue": "delay", "count": int64(1), "time": time.Unix(int64(round), 0)}},
				"x-first-death-queue": "delay", "x-last-death-reason": "expired",
				"x-delivery-count": int64(round), "x-acquired-count": int64(round),
			})
			var got amqpwire.Retry
			m, got, failure = amqpwire.Decode(&d, queue, owner)
			equal(t, failure, nil)
			equal(t, got, retry)
			same(t, m, want)
		}
	})
}

func TestJSONRestoresTheMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := decodedMessages.Draw(t, "message")
		want.Subject, want.Origin = texts.Draw(t, "subject"), texts.Draw(t, "origin")
		data, err := json.Marshal(want)
		must(t, err)
		got := &message.Message{Body: want.Body}
		must(t, json.Unmarshal(data, got))
		same(t, got, want)
	})
}

func TestIdentitySurvivesRedelivery(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := anyDeliveries.Draw(t, "delivery")
		if rapid.Bool().Draw(t, "counted on an earlier hop") {
			d.Headers["Router-Original-x-delivery-count"] = int64(7)
		}
		first := message.ContentIdentity(queue, fromAMQP(t, d))
		d.Headers["x-delivery-count"], d.Headers["x-acquired-count"] = int64(1), int64(2)
		equal(t, message.ContentIdentity(queue, fromAMQP(t, d)), first)
	})
}

func TestOneChangedHeaderChangesTheIdentity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := deliveries(applicationNames, anyFields).Draw(t, "delivery")
		name := applicationNames.Draw(t, "name")
		if rapid.Bool().Draw(t, "present") {
			d.Headers[name] = anyFields.Draw(t, "before")
		}
		a := fromAMQP(t, d)
		d.Headers[name] = anyFields.Draw(t, "after")
		b := fromAMQP(t, d)
		equal(t, message.ContentIdentity(queue, a) == message.ContentIdentity(queue, b), reflect.DeepEqual(a, b))
	})
}

func TestBrokerHeadersAreCarriedAndApplicationTypesSurvive(t *testing.T) {
	l := connect(t)
	death := []any{amqp.Table{"queue": "work", "count": int64(2), "time": time.Unix(1700000000, 0), "routing-keys": []any{"k"}}}
	want := amqp.Table{
		"urgent": true, "raw": []byte{0, 0xff}, "nested": amqp.Table{"n": int16(-3)},
		"rate": amqp.Decimal{Scale: 2, Value: 5}, "a_b": "under", "a-b": "hyphen", "traceparent": "00-ab-cd-01",
	}
	sent := maps.Clone(want)
	sent["x-death"] = death
	m := fromAMQP(t, amqp.Delivery{MessageId: "a1", UserId: "producer", Headers: sent})

	h := l.send(t, m)
	for name, text := range map[string]string{"urgent": "true", "rate": "0.05", "raw": "AP8=", "traceparent": "00-ab-cd-01"} {
		equal(t, h.Get(name), text)
	}
	got := toAMQP(t, natswire.Decode(m.Subject, h, nil))
	maps.Copy(want, amqp.Table{"Router-Original-x-death": death, "Router-Original-user_id": "producer", amqpwire.PublishID: "1"})
	equal(t, got.Headers, want)
	equal(t, got.UserId, "")
}

func TestAMentionOfTheKeyHeaderDoesNotDefeatDeduplication(t *testing.T) {
	js := connect(t).stream(t)
	m := fromAMQP(t, amqp.Delivery{MessageId: "a1", Headers: amqp.Table{"Nats-Msg-Id": "x", "note": "Nats-Msg-IdNats-Msg-Id"}})
	// The client writes headers in a random order.
	for i := range 50 {
		h, _ := natswire.Encode(m, key)
		ack, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "stored", Header: h})
		must(t, err)
		equal(t, ack.Duplicate, i > 0)
	}
}

func TestAStreamTakesTheLargestHeadersThatEncode(t *testing.T) {
	js := connect(t).stream(t)
	for size := 64 << 10; size > 63<<10; size-- {
		m := &message.Message{ID: "a1", Headers: message.Headers{{Name: "big", Value: message.Text(strings.Repeat("x", size))}}}
		h, failure := natswire.Encode(m, key)
		if failure != nil {
			equal(t, failure.Reason, message.TooLarge)
			continue
		}
		h.Set("Nats-Expected-Stream", "STORED")
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "stored", Header: h})
		must(t, err)
		return
	}
	t.Fatal("63 KiB of headers were refused")
}

func TestAnEncodedHeaderCrossesNATS(t *testing.T) {
	m := &message.Message{ID: "a1", Headers: message.Headers{{Name: "h", Value: message.Encoded([]byte("A\x00\x00\x00\x01?"))}}}
	same(t, connect(t).cross(t, m), m)
}
