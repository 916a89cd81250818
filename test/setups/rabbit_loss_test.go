package setups

import (
	"fmt"
	"testing"

	"wasmrouter/test/rig"
)

func TestTemporaryQueueThatAloneMayTakeAMessageIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", nil)
	r.DeclareQueue("out", nil)
	declareExclusiveQueue(t, r, "watcher")
	outputTo := func(exchange, more string) {
		r.Routes(rig.Brokers + rig.Route("main", fromPlainQueue, fmt.Sprintf(`{ broker = "rabbit", exchange = %q%s }`, exchange, more)))
	}
	const refusal, fact = `only transient queues such as "watcher"`, `transient queue "watcher" is bound too`

	outputTo("amq.topic", "")
	r.Bind("out", "amq.topic", "orders.*")
	r.Bind("watcher", "amq.topic", "orders.*")
	rig.Contains(t, r.Output("check", "--live"), fact)
	r.Bind("watcher", "amq.topic", "refunds.*")
	rig.Contains(t, failingLiveCheck(t, r), refusal)
	r.Bind("out", "amq.topic", "#")
	rig.Contains(t, r.Output("check", "--live"), fact)

	// On a headers exchange the key does not tell which queue takes a message.
	outputTo("amq.headers", `, key = "fixed"`)
	rig.Must(t, r.Channel().QueueBind("out", "fixed", "amq.headers", false, map[string]any{"kind": "order"}))
	r.Bind("watcher", "amq.headers", "fixed")
	rig.Contains(t, failingLiveCheck(t, r), refusal)
}

func TestKeysOfARollbackStayWhileItsReplicaIsDown(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"first"`))
	rolledBack := r.Start("main")
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"second"`))
	witness := r.Start("main")
	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"third"`))
	last := r.Start("main")

	r.Routes(routesWithBindingKeys(rig.Unmanaged, `"first"`))
	again := r.Start("main")
	rolledBack.Stop()
	again.Stop()
	// The removal of "second" shows that the last replica has looked at the keys of the rollback.
	witness.Stop()
	last.WaitForLog("removed", bindingAttribute("second"))
	waitForBoundKeys(t, r, "first", "third")
}

func TestErrorThatABrokerRevealsShowsItsLine(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	declareExclusiveQueue(t, r, "in")
	r.Routes(rig.Unmanaged + rig.Route("main", fromPlainQueue, rig.ToQueue))
	rig.Contains(t, failingLiveCheck(t, r), " | from = "+fromPlainQueue)
}
