// Package headers_test checks that messages cross both header mappings unchanged.
package headers_test

import (
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"
)

// texts favours what a mapping could trim, escape or take for its own syntax.
var texts = rapid.Custom(func(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.OneOf(
		rapid.SampledFrom([]string{
			"a", "text/plain", " ", "\t", "\r\n", "\n", "%20", "%", "+", ",", "=", ":", `"`, `\`, "\xff", "\x00", "注文",
			"base64:", "Nats-Msg-Id", `Nats-Msg\u002dId`, "5", "true",
		}),
		rapid.StringN(0, 4, 16),
	), 0, 3).Draw(t, "parts"), "")
})

// specialNames mean something to one mapping or the other.
var specialNames = []string{
	"Content-Type", "content-type", "Status", "traceparent", "CC", "cc", "x-death", "x-delivery-count", "user_id",
	"Nats-Rollup", "Nats-Msg-Id", "Nats-Expected-Stream", "Router-Types", "Router-Overflow", "Router-Hops", "Router-Route",
	"Router-Message-Id", "Router-Content-Type", "Router-Priority", "Router-Timestamp", "Router-Reply-To",
	"Router-Retry-Attempts", "Router-Retry-Subject", "Router-Escaped-a%20b", "a b", "Router-Original-CC",
	"Router-Original-expiration", "Router-Original-user_id", "Router-Original-Status", "Router-Original-x-death",
}

func fields(depth int) *rapid.Generator[any] {
	choices := []*rapid.Generator[any]{
		texts.AsAny(), rapid.Just[any](nil), rapid.Bool().AsAny(),
		rapid.Int8().AsAny(), rapid.Int16().AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(),
		rapid.Uint8().AsAny(), rapid.Uint16().AsAny(), rapid.Uint32().AsAny(),
		rapid.Float32().AsAny(), rapid.Float64().AsAny(),
		rapid.Map(texts, func(s string) any { return []byte(s) }),
		rapid.Map(rapid.Int64(), func(s int64) any { return time.Unix(s, 0) }),
		rapid.Custom(func(t *rapid.T) amqp.Decimal {
			return amqp.Decimal{Scale: rapid.Uint8().Draw(t, "scale"), Value: rapid.Int32().Draw(t, "digits")}
		}).AsAny(),
		rapid.SliceOfN(texts.AsAny(), 0, 3).AsAny(),
	}
	if depth > 0 {
		inner := fields(depth - 1)
		choices = append(choices, rapid.SliceOfN(inner, 0, 3).AsAny(),
			rapid.Map(rapid.MapOfN(texts, inner, 0, 3), func(m map[string]any) any { return amqp.Table(m) }))
	}
	return rapid.OneOf(choices...)
}

var (
	bodies           = rapid.SampledFrom([][]byte{nil, {0xff, 0}, []byte("{}")})
	applicationNames = rapid.OneOf(rapid.Just("Content-Type"), texts.Filter(func(s string) bool { return !strings.HasPrefix(s, "Nats-") }))
	anyNames         = rapid.OneOf(texts, rapid.SampledFrom(specialNames))
	ordinaryFields   = fields(2)
	anyFields        = rapid.OneOf(ordinaryFields, texts.AsAny(), rapid.SampledFrom([]any{
		math.NaN(), math.Inf(-1), math.Float32frombits(0x7f800001), math.Copysign(0, -1),
	}))
)

func deliveries(names *rapid.Generator[string], values *rapid.Generator[any]) *rapid.Generator[amqp.Delivery] {
	return rapid.Custom(func(t *rapid.T) amqp.Delivery {
		d := amqp.Delivery{
			Headers:   rapid.MapOfN(names, values, 0, 6).Draw(t, "headers"),
			MessageId: "m" + texts.Draw(t, "id"), RoutingKey: "orders.new", Body: bodies.Draw(t, "body"),
			Expiration: rapid.SampledFrom([]string{"", "60000"}).Draw(t, "expiration"),
			Priority:   rapid.Uint8().Draw(t, "priority"),
		}
		for _, s := range []*string{&d.ContentType, &d.ContentEncoding, &d.CorrelationId, &d.ReplyTo, &d.Type, &d.AppId} {
			*s = texts.Draw(t, "property")
		}
		if rapid.Bool().Draw(t, "dated") {
			d.Timestamp = time.Unix(rapid.Int64().Draw(t, "timestamp"), 0)
		}
		return d
	})
}

// anyDeliveries include broker instructions, forgeries and floats that AMQP cannot send.
var anyDeliveries = rapid.Custom(func(t *rapid.T) amqp.Delivery {
	d := deliveries(anyNames, anyFields).Draw(t, "delivery")
	d.UserId = texts.Draw(t, "user")
	if rapid.Bool().Draw(t, "direct") {
		d.ReplyTo = "amq.rabbitmq.reply-to.g1h2"
	}
	return d
})

// applicationHeaders are what an application can publish with nats.go.
var applicationHeaders = rapid.Custom(func(t *rapid.T) nats.Header {
	names := rapid.OneOf(rapid.StringMatching(`h[A-Za-z0-9_%.-]{0,6}`), rapid.SampledFrom([]string{"Content-Type", "cc", strings.Repeat("n", 300)}))
	values := rapid.OneOf(rapid.Just(strings.Repeat("v", 300)), texts.Filter(func(s string) bool {
		return strings.TrimSpace(s) == s && !strings.ContainsAny(s, "\r\n") && !strings.Contains(s, "Nats-Msg-Id")
	}))
	return rapid.MapOfN(names, rapid.SliceOfN(values, 1, 3), 0, 6).Draw(t, "headers")
})

// anyHeaders include what only a raw client can send, and forgeries.
var anyHeaders = rapid.Custom(func(t *rapid.T) nats.Header {
	values := rapid.OneOf(texts, rapid.SampledFrom([]string{
		key, "Content-Type=property", "Content-Type=header", "a=int8", "a=escaped,Router-Route=bool", strings.Repeat("v", 300),
	}))
	return rapid.MapOfN(anyNames, rapid.SliceOfN(values, 1, 2), 0, 8).Draw(t, "headers")
})
