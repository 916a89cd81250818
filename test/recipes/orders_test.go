package recipes

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func testOrders(r *recipe) {
	rig.Contains(r.t, r.Output("check", "--live"), "is valid")
	router := r.Start("orders")
	large, small := messages("large", 10, `{"amount": 2500}`), messages("small", 10, `{"amount": 5}`)
	r.PublishNATS("orders.new", large)
	r.PublishNATS("orders.new", small)
	expectQueue(r.t, r.Rig, "orders.large", large)
	expectQueue(r.t, r.Rig, "orders.rest", small)
	rig.Contains(r.t, r.Output("status"), "orders")
	recoverTextAmount(r, router)
}

// recoverTextAmount follows an order whose amount is text, which the condition cannot compare until it is corrected.
func recoverTextAmount(r *recipe, router *rig.Router) {
	text := messages("text", 1, `{"amount": "2500"}`)
	r.PublishNATS("orders.new", text)
	failed := rig.Reasons{"text-0": "condition_failed"}
	r.awaitParked(failed)
	rig.Contains(r.t, r.Output("parked"), "orders", "condition_failed")
	r.redriveFails(failed)

	r.edit("routes.orders.to.large.when", "float(body.amount) > 1000")
	r.redriveWorks()
	router.Stop()
	expectQueue(r.t, r.Rig, "orders.large", text)
	expectQueue(r.t, r.Rig, "orders.rest")
}

// TestSwitchingOver follows docs/migrating.md: the README's route takes over the durable consumer of another mover.
func TestSwitchingOver(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, blockText(t, "README.md orders"))
	stream := r.PutStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	old, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{
		Durable: "old-mover", FilterSubject: "orders.>", AckPolicy: jetstream.AckExplicitPolicy, AckWait: 3 * time.Second, MaxAckPending: 1024,
	})
	rig.Must(t, err)
	sent := messages("order", 30, `{"amount": 5}`)
	r.PublishNATS("orders.new", sent)

	// The old mover stops with ten messages moved, and five more taken but not acked.
	const moved = 10
	batch, err := old.Fetch(moved + 5)
	rig.Must(t, err)
	taken := 0
	for m := range batch.Messages() {
		taken++
		if taken <= moved {
			rig.Must(t, m.DoubleAck(t.Context()))
		}
	}

	r.edit("routes.orders.from.consumer", "old-mover")
	rig.Contains(t, r.Output("check", "--live"), "is valid")
	router := r.Start("orders")
	expectQueue(t, r.Rig, "orders.rest", sent[moved:])
	recoverTextAmount(r, router)
}
