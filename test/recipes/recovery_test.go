package recipes

import (
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

// recoveryRoute is the route that the page describes. Its output audit confirms the messages that billing cannot route.
const recoveryRoute = `
[routes.orders]
from = { broker = "nats", stream = "ORDERS", subjects = ["orders.>"], create = true }
to.billing = { broker = "rabbit", exchange = "amq.direct" }
to.audit = { broker = "rabbit", queue = "audit", create = true }
retry = { attempts = 2, delays = ["50ms"] }`

// TestRecoveringParkedMessages follows the example in docs/operations.md, with the page's own commands.
func TestRecoveringParkedMessages(t *testing.T) {
	t.Parallel()
	const page = "docs/operations.md"
	r := newRecipe(t, recoveryRoute)
	r.DeclareQueue("billing", quorumQueue)
	r.Bind("billing", "amq.direct", "orders.new")
	router := r.Start("orders")
	before := messages("before", 5, "{}")
	r.PublishNATS("orders.new", before)
	expectQueue(t, r.Rig, "billing", before)

	rig.Must(t, r.Channel().QueueUnbind("billing", "orders.new", "amq.direct", nil))
	orders, tests := messages("order", 30, "{}"), messages("test", 3, `{"test": true}`)
	r.PublishNATS("orders.new", orders)
	r.WaitForParked(len(orders))
	r.PublishNATS("orders.test", tests)
	r.WaitForParked(len(orders) + len(tests))
	router.WaitForLog("message parked", "route=orders", "reason=unroutable")

	rig.Contains(t, r.Output(pageCommand(t, page, "parked")...), "orders", "unroutable", "33")
	rig.Contains(t, r.Output(pageCommand(t, page, "parked", "list")...), "unroutable")
	rig.Contains(t, r.Output(pageCommand(t, page, "parked", "show")...), "billing", "audit")
	rig.Equal(t, "exported records", strings.Count(r.Output(pageCommand(t, page, "parked", "export")...), "\n"), 33)

	r.Bind("billing", "amq.direct", "orders.new")
	rig.Contains(t, r.Output(pageCommand(t, page, "redrive", "--dry-run")...), "billing")
	expectQueue(t, r.Rig, "billing")
	r.Output(pageCommand(t, page, "redrive", "--limit")...)
	rig.Equal(t, "status of the redrive that three messages fail", r.Command(pageCommand(t, page, "redrive", "--op")...).Status, 1)
	failed := rig.Reasons{"test-0": "unroutable", "test-1": "unroutable", "test-2": "unroutable"}
	r.awaitParked(failed)

	rig.Contains(t, r.OnTerminal("y\n", pageCommand(t, page, "parked", "purge")...).Stdout, "Delete 3 parked messages for good?")
	rig.Contains(t, r.Output("parked"), "No parked messages.")
	rig.Contains(t, r.Output("ops"), "lost-binding", "purge")
	router.Stop()
	expectQueue(t, r.Rig, "billing", orders)
	expectQueue(t, r.Rig, "audit", before, orders, tests)
}
