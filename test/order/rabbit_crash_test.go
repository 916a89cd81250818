package order

import (
	"testing"

	"wasmrouter/test/rig"
)

// Each crash but the first leaves some of the returned messages in the queue, which a quorum queue then delivers first.
func TestRabbitOrderIsRestoredAfterCrashesInARow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setup    rabbitSetup
		messages int
		inFlight string
	}{
		"new messages follow":   {rabbitQuorumToQueue, 300, "in_flight = 200"},
		"all were returned":     {rabbitQuorumToStream, 100, "in_flight = 200"},
		"in_flight was lowered": {rabbitQuorumToStream, 300, "in_flight = 8"},
		"classic":               {rabbitClassicToQueue, 300, "in_flight = 200"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rabbitNewRig(t, rig.New(t), c.setup)
			r.send(c.messages, 3)
			for _, taken := range []int{60, 1, 7, 100, 30} {
				r.takeAndCrash(taken)
			}
			r.route(c.inFlight)
			r.watch()
			r.Start()
			r.requireOrder()
		})
	}
}

func TestRabbitOrderOutlastsKills(t *testing.T) {
	rabbitEachSetup(t, func(_ *testing.T, r *rabbitRig) {
		r.route()
		r.watch()
		for range rabbitRounds {
			var router *rig.Router
			r.sendMidway(func() { router = r.Start() })
			router.Kill()
			r.awaitConsumers(0)
			// This one dies as it takes its first messages.
			router = r.Start("main")
			router.Kill()
		}
		r.Start()
		r.requireOrder()
	})
}

func TestRabbitStandbyTakesOverInOrder(t *testing.T) {
	rabbitEachSetup(t, func(_ *testing.T, r *rabbitRig) {
		r.route()
		r.watch()
		owner := r.Start("main")
		for range rabbitRounds {
			next := r.Start()
			next.WaitForLog("route holding", "cause=standby")
			r.sendMidway(func() {})
			owner.Kill()
			next.WaitForLog("route flowing")
			owner = next
		}
		r.requireOrder()
	})
}

func TestRabbitOrderOutlastsBrokenLinks(t *testing.T) {
	rabbitEachSetup(t, func(_ *testing.T, r *rabbitRig) {
		r.route()
		r.watch()
		link := r.LinkRabbit("AMQP_URL")
		r.Start("main")
		for range rabbitRounds {
			r.sendMidway(func() {})
			link.Cut()
			r.send(300, 40)
			r.awaitConsumers(0)
			// The next session ends as it takes its first messages.
			link.Restore()
			r.awaitConsumers(1)
			link.Cut()
			link.Restore()
		}
		r.requireOrder()
	})
}

func TestRabbitPauseAndReloadKeepOrderAndRepeatNothing(t *testing.T) {
	rabbitEachSetup(t, func(t *testing.T, r *rabbitRig) {
		r.route()
		r.watch()
		router := r.Start("main")
		r.sendMidway(func() {})
		r.Output("pause", "main")
		r.send(100, 40)
		r.sendMidway(func() { r.Output("resume", "main") })
		r.route("in_flight = 100")
		router.Reload()
		r.sendMidway(func() {})
		router.Stop()
		// A stop with a backlog uses up no delivery.
		ch := r.Channel()
		if d, ok, err := ch.Get("in", false); err != nil || ok && d.Redelivered {
			t.Errorf("the head of the queue is %q, redelivered: %t, error: %v", d.MessageId, d.Redelivered, err)
		}
		rig.Must(t, ch.Close())
		r.Start()
		r.requireOrder()
		_, copies := r.firstCopies()
		rig.Equal(t, "copies", copies, len(r.sent))
	})
}
