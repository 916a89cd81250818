package headers_test

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/message"
	"wasmrouter/test/brokers"
)

func TestMain(m *testing.M) { os.Exit(brokers.Run(m)) }

// TestRabbitTakesMessagesAtEveryLimit sends each through a retry queue, whose
// long names make the broker's own headers as large as they get.
func TestRabbitTakesMessagesAtEveryLimit(t *testing.T) {
	conn, err := amqp.Dial(brokers.SharedRabbit(t).NewVhost(t).URL())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(t, err)
	work, delay := strings.Repeat("w", 200), strings.Repeat("d", 200)
	_, err = ch.QueueDeclare(work, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	must(t, err)
	_, err = ch.QueueDeclare(delay, true, false, false, false, amqp.Table{
		"x-queue-type": "quorum", "x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": work,
	})
	must(t, err)
	arrivals, err := ch.Consume(work, "", true, false, false, false, nil)
	must(t, err)
	cross := func(to string, p amqp.Publishing) *message.Message {
		must(t, ch.Publish("", to, false, false, p))
		select {
		case d, open := <-arrivals:
			equal(t, open, true)
			m := fromAMQP(t, d)
			m.Origin, m.Body = "", nil
			return m
		case <-time.After(patience):
			t.Fatal("nothing arrived")
			return nil
		}
	}

	for _, m := range messagesAtLimits(conn.Config.FrameSize) {
		m.Subject = work
		p, failure := amqpwire.Encode(m, "1", conn.Config.FrameSize)
		equal(t, failure, nil)
		same(t, cross(work, p), m)
		p, failure = amqpwire.EncodeRetry(m, amqpwire.Retry{Attempts: 1}, owner, "1", conn.Config.FrameSize)
		equal(t, failure, nil)
		same(t, cross(delay, p), m)
	}
}

func messagesAtLimits(frameMax int) []*message.Message {
	with := func(name string, v message.Value) *message.Message {
		return &message.Message{Headers: message.Headers{{Name: name, Value: v}}}
	}
	deep := message.Null()
	for range 32 {
		deep = message.Array(deep)
	}
	// The largest message that a retry takes, with a subject as long as the test's.
	var largest *message.Message
	for size := frameMax; ; size-- {
		largest = with("big", message.Text(strings.Repeat("x", size)))
		largest.Subject = strings.Repeat("s", 200)
		if _, failure := amqpwire.EncodeRetry(largest, amqpwire.Retry{}, owner, "1", frameMax); failure == nil {
			break
		}
	}
	return []*message.Message{
		largest, with("deep", deep), with("deeper", message.Array(deep)), with("", message.Array()), with("\xff", message.Text("\xff")),
		with("wide", message.Array(make([]message.Value, 8192)...)), with("wider", message.Array(make([]message.Value, 8193)...)),
		with("scalars", message.Array(
			message.Integer(int8(-1)), message.Integer(uint8(255)), message.Integer(uint16(65535)), message.Integer(uint32(math.MaxUint32)),
			message.Decimal(-5, 255), message.Timestamp(-1), message.Float32(0.1), message.Float64(math.Copysign(0, -1)), message.Bytes(nil),
		)),
		with("encoded", message.Encoded([]byte("A\x00\x00\x00\x01?"))), with("nan", message.Float64(math.NaN())),
		{ID: "\xff", Properties: message.Properties{
			Expiration: "315360000000", Priority: 255, CorrelationID: "\xff", Timestamp: time.Unix(-1, 0).UTC(),
		}},
		{ID: strings.Repeat("i", 256), Route: "in", Hops: 2},
	}
}
