package recipes

import (
	"maps"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const nativeRoute = `
brokers.nats.url = "nats://"
brokers.rabbit = { url = "amqp://", management_url = "http://" }

[routes.orders]
from = { broker = "rabbit", queue = "orders", native_dead_letter = true }
to.billing = { broker = "rabbit", exchange = "amq.direct" }
`

// TestNativeDeadLetters runs each row of the table in docs/reference/configuration.md, which has no routes file.
// Nothing is parked, so the operator's redrive is to publish the dead letter again, headers and all.
func TestNativeDeadLetters(t *testing.T) {
	t.Parallel()
	const retries = `retry = { attempts = 3, delays = ["50ms"] }`
	for name, row := range map[string]struct {
		arguments amqp.Table
		route     string
		bindings  []string
	}{
		"fixed key":   {amqp.Table{"x-dead-letter-routing-key": "failed"}, retries, []string{"failed"}},
		"one attempt": {nil, "retry.attempts = 1", []string{"orders.new"}},
		"ordered":     {nil, retries + "\nordered = true", []string{"orders.new"}},
		"retries":     {nil, retries, []string{"orders.new", "orders"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRecipe(t, nativeRoute+row.route)
			rig.Must(t, r.Channel().ExchangeDeclare("dlx", amqp.ExchangeDirect, true, false, false, false, nil))
			arguments := amqp.Table{
				"x-queue-type": "quorum", "x-dead-letter-exchange": "dlx", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
			}
			maps.Copy(arguments, row.arguments)
			r.DeclareQueue("orders", arguments)
			r.Bind("orders", "amq.topic", "orders.#")
			r.DeclareQueue("dead", quorumQueue)
			for _, key := range row.bindings {
				r.Bind("dead", "dlx", key)
			}
			r.DeclareQueue("billing", quorumQueue)
			r.Bind("billing", "amq.direct", "orders.paid")
			router := r.Start("orders")
			paid := messages("paid", 10, "{}")
			r.PublishExchange("amq.topic", "orders.paid", paid)
			expectQueue(t, r.Rig, "billing", paid)

			unbound := messages("unbound", 1, "{}")
			r.PublishExchange("amq.topic", "orders.new", unbound)
			publishAgain := func(d amqp.Delivery) {
				r.PublishAMQP("amq.topic", "orders.new", amqp.Publishing{MessageId: d.MessageId, Headers: d.Headers, Body: d.Body})
			}
			publishAgain(r.take("dead"))
			again := r.take("dead")
			r.Bind("billing", "amq.direct", "orders.new")
			publishAgain(again)
			expectQueue(t, r.Rig, "billing", unbound)
			router.Stop()
			expectQueue(t, r.Rig, "orders")
			expectQueue(t, r.Rig, "dead")
			r.awaitParked(rig.Reasons{})
		})
	}
}
