package recipes

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func testShovel(r *recipe) {
	there := r.rabbits["there"]
	r.DeclareQueue("orders", quorumQueue)
	there.DeclareQueue("orders", nil)

	// The old shovel has used up most deliveries of one message, and the remote queue is full when the router starts.
	there.SetPolicy("full", "^orders$", `{"max-length": 0, "overflow": "reject-publish"}`)
	redelivered := messages("redelivered", 1, "{}")
	r.PublishQueue("orders", redelivered)
	for range 19 {
		r.WaitForQueue("orders", 1)
		ch := r.Channel()
		_, _, err := ch.Get("orders", false)
		rig.Must(r.t, err)
		rig.Must(r.t, ch.Close())
	}
	r.WaitForQueue("orders", 1)
	backlog := messages("backlog", 50, "{}")
	r.PublishQueue("orders", backlog)
	router := r.Start()
	router.WaitForLog("route holding")
	there.SetPolicy("full", "^orders$", `{"max-length": 1000, "overflow": "reject-publish"}`)
	expectQueue(r.t, there, "orders", redelivered, backlog)

	// These headers fit in a frame, but leave no room for what the next broker may add.
	r.PublishAMQP("", "orders", amqp.Publishing{MessageId: "large", Headers: amqp.Table{"trace": strings.Repeat("x", 130_000)}})
	r.awaitParked(rig.Reasons{"large": "too_large"})
	r.redriveFails(rig.Reasons{"large": "too_large"})
	r.Output("parked", "purge", "--reason", "too_large", "--yes")

	// The recipe itself parks nothing that could be sent later, so its user adds a condition, and gets it wrong.
	r.edit("routes.orders.to.remote.when", "body.amount > 0")
	router.Reload()
	router.WaitForLog("route stopped")
	free := messages("free", 1, `{"amount": 0}`)
	r.PublishQueue("orders", free)
	r.awaitParked(rig.Reasons{"free-0": "unmatched"})
	r.redriveFails(rig.Reasons{"free-0": "unmatched"})
	r.edit("routes.orders.to.remote.when", "body.amount >= 0")
	r.redriveWorks()
	router.Stop()
	expectQueue(r.t, r.Rig, "orders")
	expectQueue(r.t, there, "orders", free)
}
