package amqpwire

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

func TestExchangeIsTheOneThatTheProducerUsed(t *testing.T) {
	const carriedDeaths, carriedRetryExchange = message.OriginalPrefix + "x-death", message.OriginalPrefix + exchangeHeader
	home := ReturnExchange("d", "q")
	diedFrom := func(exchange string) []any { return []any{amqp.Table{"queue": "q", "exchange": exchange}} }
	for name, c := range map[string]struct {
		deliveredBy string
		headers     amqp.Table
		want        string
	}{
		"as published":                    {"orders", nil, "orders"},
		"a producer cannot name another":  {"", amqp.Table{exchangeHeader: "forged"}, ""},
		"after a retry":                   {home, amqp.Table{ownerHeader: "d/q", exchangeHeader: "orders"}, "orders"},
		"after an older version's retry":  {home, amqp.Table{ownerHeader: "d/q"}, ""},
		"a returned dead letter":          {home, amqp.Table{message.RouteHeader: "r", carriedDeaths: diedFrom("orders")}, "orders"},
		"one that had died after a retry": {home, amqp.Table{message.RouteHeader: "r", carriedDeaths: diedFrom(home), carriedRetryExchange: "orders"}, "orders"},
	} {
		if m, _, _ := Decode(&amqp.Delivery{Exchange: c.deliveredBy, RoutingKey: "k", Headers: c.headers}, "q", "d/q"); m.Exchange != c.want {
			t.Errorf("%s: the exchange is %q, want %q", name, m.Exchange, c.want)
		}
	}
}

func TestExchangeIsNoPartOfTheIdentity(t *testing.T) {
	identity := func(exchange string) message.Identity {
		m, _, _ := Decode(&amqp.Delivery{Exchange: exchange, RoutingKey: "k", MessageId: "1"}, "q", "d/q")
		return message.ContentIdentity("q", m)
	}
	if identity("orders") != identity("") {
		t.Error("the exchange changes the identity, and so the duplicate keys")
	}
}
