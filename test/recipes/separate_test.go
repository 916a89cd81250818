package recipes

import "wasmrouter/test/rig"

// testSeparateRoutes fills one route's queue, and requires that the other route delivers everything meanwhile.
func testSeparateRoutes(r *recipe) {
	r.SetPolicy("limit", "^search$", `{"max-length": 1, "overflow": "reject-publish"}`)
	r.DeclareQueue("search", nil)
	router := r.Start("billing", "search")
	orders := messages("order", 2000, "{}")
	r.PublishNATS("orders.new", orders)
	router.WaitForLog("route holding", "route=search")
	expectQueue(r.t, r.Rig, "billing", orders)

	// Deleting the queue would not do: RabbitMQ confirms a publish that meets a queue during its deletion, even a full one.
	r.SetPolicy("limit", "^search$", `{"max-length": 2000, "overflow": "reject-publish"}`)
	expectQueue(r.t, r.Rig, "search", orders)
	r.awaitParked(rig.Reasons{})
}
