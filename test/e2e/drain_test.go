package e2e

import (
	"testing"
	"time"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestStoppingUnderLoadRepeatsNothing(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, link := linked(t, route(from.ackWait("1h"), rig.ToFarQueue, "in_flight = 32"))
		r.Start("main").Stop()
		sent := rig.Messages("m", 3000, 64)
		from.publish(r, sent)
		// Slow confirms keep the window full, and make the backlog outlast the stops.
		link.Delay(links.FromBroker, 50*time.Millisecond)
		delivered := 0
		for range 2 {
			router := r.Start("main")
			onRabbit.wait(r, delivered+100)
			router.Stop()
			delivered += statsOf(t, router, "main").Delivered
		}
		rig.Equal(t, "the stops came before the backlog's end", delivered < len(sent), true)
		link.Restore()
		router := r.Start("main")
		onRabbit.wait(r, len(sent))
		router.Stop()
		rig.ExactlyOnce(t, sent, onRabbit.read(r))
		requireEmptySource(t, r, from)
	})
}

func TestDrainTimeoutGivesMessagesBack(t *testing.T) {
	eachSource(t, func(t *testing.T, from side) {
		r, link := linked(t, route(from.ackWait("1h"), rig.ToFarQueue, "to.seen = "+onNATS.to, "drain_timeout = '${DRAIN:-300ms}'"))
		router := r.Start("main")
		sent := rig.Messages("m", 21, 64)
		from.publish(r, sent[:1])
		onRabbit.wait(r, 1)
		link.BlackHole(links.ToBroker)
		from.publish(r, sent[1:])
		onNATS.wait(r, len(sent)) // so the router has them all in hand
		router.Stop()
		rig.Equal(t, "stats", statsOf(t, router, "main"), stats{Delivered: 1, Returned: 20})

		link.Restore()
		r.Env = append(r.Env, "DRAIN=25s")
		router = r.Start("main")
		onRabbit.wait(r, len(sent))
		router.Stop()
		rig.ExactlyOnce(t, sent, onRabbit.read(r))
		rig.ExactlyOnce(t, sent, onNATS.read(r))
		rig.Equal(t, "parked", len(r.Parked()), 0)
		requireEmptySource(t, r, from)
	})
}
