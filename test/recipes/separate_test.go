package recipes

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// testSeparateRoutes fills one route's queue, and requires that the other route delivers everything meanwhile.
func testSeparateRoutes(r *recipe) {
	r.DeclareQueue("search", amqp.Table{amqp.QueueMaxLenArg: 1, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish})
	router := r.Start("billing", "search")
	orders := messages("order", 2000, "{}")
	r.PublishNATS("orders.new", orders)
	router.WaitForLog("route holding", "route=search")
	expectQueue(r.t, r.Rig, "billing", orders)

	r.DeleteQueue("search") // with the one message that it took
	rig.Eventually(r.t, func() error {
		_, err := r.Channel().QueueDeclarePassive("search", true, false, false, false, nil)
		return err
	})
	r.WaitForQueue("search", len(orders)-1)
	r.awaitParked(rig.Reasons{})
}
