package recipes

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func testByRegion(r *recipe) {
	rig.Must(r.t, r.Channel().ExchangeDeclare("regions", amqp.ExchangeTopic, true, false, false, false, nil))
	for _, queue := range []string{"inbox", "eu", "us", "unknown"} {
		r.DeclareQueue(queue, quorumQueue)
	}
	r.Bind("inbox", "amq.topic", "orders.#")
	r.Bind("eu", "regions", "eu.#")
	publish := func(id string, headers amqp.Table) {
		r.PublishAMQP("amq.topic", "orders.new", amqp.Publishing{MessageId: id, Headers: headers})
	}
	arrives := func(queue, id, key string) {
		r.t.Helper()
		d := r.take(queue)
		rig.Equal(r.t, "id and key in "+queue, []string{d.MessageId, d.RoutingKey}, []string{id, key})
	}
	router := r.Start("by-region")
	publish("bound", amqp.Table{"region": "eu"})
	arrives("eu", "bound", "eu.orders.new")

	// A message that comes back from a retry queue still has its own key.
	publish("unbound", amqp.Table{"region": "us"})
	router.WaitForLog("addresses holding", "on=region", "cause=unroutable")
	r.Bind("us", "regions", "us.#")
	arrives("us", "unbound", "us.orders.new")

	publish("no-region", nil)
	r.awaitParked(rig.Reasons{"no-region": "bad_address"})
	router.Stop()
	router = r.Start("by-region") // the embedded store keeps the record
	r.redriveFails(rig.Reasons{"no-region": "bad_address"})

	r.edit("routes.by-region.to.region.key", "unknown.{subject}")
	r.redriveFails(rig.Reasons{"no-region": "unroutable"})
	r.Bind("unknown", "regions", "unknown.#")
	r.redriveWorks()
	arrives("unknown", "no-region", "unknown.orders.new")
	router.Stop()
	for _, queue := range []string{"inbox", "eu", "us", "unknown"} {
		expectQueue(r.t, r.Rig, queue)
	}
}
