package e2e

import (
	"slices"
	"testing"

	"wasmrouter/test/rig"
)

func TestLoopIsParkedAtSixteenHops(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		home := map[string]string{"nats": `{ broker = "nats", stream = "IN" }`, "rabbit": `{ broker = "rabbit", exchange = "amq.topic" }`}
		// The condition hides the cycle from the check at start.
		r, router := start(t, route(from.from, rig.With(home[from.name], `when = "body.id != nil"`), toCopy))
		from.publish(r, rig.Messages("m", 1, 64))
		router.WaitForLog("message parked")
		router.Stop()
		parked := r.Parked()
		rig.Equal(t, "parked", rig.ReasonsOf(t, parked), map[string]string{"m-0": "loop"})
		rig.Contains(t, r.Show(parked[0]), "16, last by route main")
		rig.Equal(t, "rounds", len(r.DrainQueue("copy")), 16)
		requireEmptySource(t, r, from)
	})
}

func TestTwoWayMirror(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("out")
	r.Bind("out", "amq.topic", "in.#")
	r.Routes(rig.Brokers + route(onNATS.from, `{ broker = "rabbit", exchange = "amq.topic" }`, `ignore_from = ["back"]`,
		"[routes.back]", "from = "+onRabbit.from, `to.stream = { broker = "nats", stream = "IN" }`, `ignore_from = ["main"]`))
	router := r.Start("main", "back")
	var sent []rig.Message
	// The second round queues behind the echoes of the first, so those have been handled by its end.
	for _, round := range []string{"first-", "second-"} {
		for _, from := range sides {
			batch := rig.Messages(round+from.name, 50, 64)
			from.publish(r, batch)
			sent = slices.Concat(sent, batch)
		}
		r.WaitForStream("IN", len(sent))
		r.WaitForQueue("out", len(sent))
	}
	router.Stop()
	rig.ExactlyOnce(t, sent, r.ReadStream("IN"))
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
	for _, name := range []string{"main", "back"} {
		if got := statsOf(t, router, name); got.Delivered != 100 || got.Ignored < 50 || got.Parked > 0 {
			t.Errorf("route %s: %+v", name, got)
		}
	}
}
