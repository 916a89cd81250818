package policies

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// republish gives a delivery to a queue, as an application that reads a stream would.
func republish(t *testing.T, ch *amqp.Channel, d amqp.Delivery, queue string) {
	delete(d.Headers, "x-stream-offset")
	rig.Must(t, ch.Publish("", queue, true, false, amqp.Publishing{
		Headers: d.Headers, MessageId: d.MessageId, CorrelationId: d.CorrelationId, Body: d.Body,
	}))
}

func TestHeadersSurviveARabbitStream(t *testing.T) {
	t.Parallel()
	large := make([]any, 1000)
	for i := range large {
		large[i] = strings.Repeat("x", 100)
	}
	sent := []amqp.Publishing{
		{MessageId: "containers", Headers: amqp.Table{
			"tags": []any{"a", int32(1)}, "origin": amqp.Table{"ok": true}, "raw": []byte{0, 1}, "x-list": []any{[]byte{2}}, "plain": "text",
		}},
		{MessageId: "large", Headers: amqp.Table{"lines": large}},
		{MessageId: "urn:uuid:550E8400-E29B-41D4-A716-446655440000", Headers: amqp.Table{}},
		// RabbitMQ closes the connection that gives these to a stream.
		{MessageId: "decimal", Headers: amqp.Table{"rate": amqp.Decimal{Scale: 2, Value: 5}}},
		{MessageId: "urn:uuid:this-is-as-long-as-a-uuid-but-is-not", CorrelationId: "\xfe", Headers: amqp.Table{}},
	}
	for name, c := range map[string]struct{ brokers, output string }{
		"queue":            {rig.Unmanaged, `queue = "log"`},
		"templated queue":  {rig.Brokers, `queue = "{subject}"`},
		"exchange":         {rig.Unmanaged, `exchange = "amq.fanout"`},
		"queue, inspected": {rig.Brokers, `queue = "log"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.DeclareQueue("log", amqp.Table{"x-queue-type": "stream"})
			for _, queue := range []string{"in", "read", "restored", "ordinary"} {
				r.DeclareQueue(queue, nil)
			}
			r.Bind("in", "amq.direct", "log")
			r.Bind("log", "amq.fanout", "")
			r.Routes(c.brokers + `
				[routes.write]
				from = { broker = "rabbit", queue = "in" }
				to.log = { broker = "rabbit", ` + c.output + ` }
				to.ordinary = { broker = "rabbit", queue = "ordinary" }
				[routes.read]
				from = { broker = "rabbit", queue = "read" }
				to.restored = { broker = "rabbit", queue = "restored" }`)
			r.Start("write", "read")
			ch := r.Channel()
			rig.Must(t, ch.Qos(100, 0, false))
			log, err := ch.Consume("log", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
			rig.Must(t, err)
			for _, want := range sent {
				want.Body = []byte(want.MessageId)
				rig.Must(t, ch.Publish("amq.direct", "log", true, false, want))
				// A lost connection can repeat an earlier message.
				next := func(take func() amqp.Delivery) amqp.Delivery {
					for {
						if d := take(); string(d.Body) == want.MessageId {
							return d
						}
					}
				}
				republish(t, ch, next(func() amqp.Delivery { return nextDelivery(t, log) }), "read")
				for _, queue := range []string{"ordinary", "restored"} {
					got := next(func() amqp.Delivery { return takeDelivery(t, ch, queue) })
					rig.Equal(t, "the ids in "+queue, []string{got.MessageId, got.CorrelationId}, []string{want.MessageId, want.CorrelationId})
					for name, value := range want.Headers {
						rig.Equal(t, name+" in "+queue, got.Headers[name], value)
					}
					if _, kept := got.Headers["Router-Original-Router-Overflow"]; kept {
						t.Errorf("%q in %s still has the overflow of an earlier route", want.MessageId, queue)
					}
				}
				if t.Failed() {
					return
				}
			}
		})
	}
}

// nextDelivery waits for a consumer's next message.
func nextDelivery(t *testing.T, deliveries <-chan amqp.Delivery) amqp.Delivery {
	t.Helper()
	select {
	case d, open := <-deliveries:
		if !open {
			t.Fatal("the consumer has ended")
		}
		return d
	case <-time.After(rig.Patience):
		t.Fatal("no message arrived")
		return amqp.Delivery{}
	}
}
