package recipes

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func testEditsReference(r *recipe) {
	in := shownMessage{
		subject: "orders.new", headers: map[string]string{"x-stacktrace": "at a.B"},
		body: `{"tenant":"acme","net":10,"tax":2,"card":"4111","lines":[{"note":"x","qty":1}]}`,
	}
	out := shownMessage{
		subject: "analytics.orders", headers: map[string]string{"Source": "legacy", "Tenant": "acme"},
		body: `{"tenant":"acme","net":10,"tax":2,"lines":[{"qty":1}],"status":"paid","total":12}`, // newRecipe sorts the keys of set.
	}
	testChange(r, []*shownMessage{&in}, []*shownMessage{&out})
}

// bindToNewExchange makes a queue that takes all that is published to a new exchange.
func (r *recipe) bindToNewExchange(queue, exchange string) {
	rig.Must(r.t, r.Channel().ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, nil))
	r.CreateQueue(queue)
	r.Bind(queue, exchange, "")
}

func testTemplatesReference(r *recipe) {
	r.CreateQueue("orders")
	r.Bind("orders", "amq.topic", "#")
	r.CreateStream("ARCHIVE", "orders.>")
	r.bindToNewExchange("acme", "tenant.acme")
	router := r.Start("orders")
	r.PublishAMQP("amq.topic", "new order", amqp.Publishing{Type: "Placed", Body: []byte(`{"tenant":"acme","customer":{"region":"eu"}}`)})
	rig.Equal(r.t, "the routing key", r.take("acme").RoutingKey, "Placed")
	r.WaitForStream("ARCHIVE", 1)
	router.Stop()
	rig.Equal(r.t, "the subject", r.ReadStream("ARCHIVE")[0].Subject, "orders.eu.new%20order")
}

func testEscapeReference(r *recipe) {
	r.bindToNewExchange("devices", "mqtt")
	r.bindToNewExchange("mirrored", "mirror")
	router := r.Start("there", "back")
	for _, key := range []string{"home.Living Room.temp", ".home.temp", "$aws.x", ""} {
		r.PublishAMQP("mqtt", key, amqp.Publishing{})
		rig.Equal(r.t, "the routing key", r.take("mirrored").RoutingKey, key)
	}
	router.Stop()
}
