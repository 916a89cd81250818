package order

import (
	"fmt"
	"syscall"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestNATSOrderOutlastsAKill(t *testing.T) {
	natsEachPairing(t, func(_ *testing.T, f *natsFixture) {
		first := f.Start("main")
		f.startFlow()
		first.Kill()
		f.finish(f.Start("main"))
	})
}

func TestNATSStandbyTakesOverFromAKilledOwner(t *testing.T) {
	natsEachPairing(t, func(_ *testing.T, f *natsFixture) {
		owner := f.Start("main")
		standby := f.startStandby()
		f.startFlow()
		owner.Kill()
		f.finish(standby)
	})
}

func TestNATSOwnerThatWasFrozenStandsBy(t *testing.T) {
	natsEachPairing(t, func(t *testing.T, f *natsFixture) {
		frozen := f.Start("main")
		standby := f.startStandby()
		f.startFlow()
		frozen.Signal(syscall.SIGSTOP)
		standby.WaitForLog("route flowing") // the owner may have sent the thousand before it was frozen
		f.waitForOutput(1000)
		frozen.Signal(syscall.SIGCONT)
		frozen.WaitForLog("route holding", "cause=standby")
		if duplicates := f.finish(frozen, standby); duplicates > 400 {
			t.Errorf("%d duplicates are more than two windows", duplicates)
		}
	})
}

func TestNATSOrderOutlastsACutLink(t *testing.T) {
	natsEachPairing(t, func(_ *testing.T, f *natsFixture) {
		link := f.LinkNATS("NATS_URL")
		router := f.Start("main")
		f.startFlow()
		link.Cut()
		router.WaitForLog("route holding")
		link.Restore()
		f.finish(router)
	})
}

func TestNATSOrderOutlastsLostDeliveries(t *testing.T) {
	natsTestBlackHole(t, links.FromBroker)
}

// natsTestBlackHole drops the traffic in one direction of the link to NATS until the route holds.
func natsTestBlackHole(t *testing.T, direction links.Direction) {
	natsEachPairing(t, func(_ *testing.T, f *natsFixture) {
		link := f.LinkNATS("NATS_URL")
		router := f.Start("main")
		f.startFlow()
		link.BlackHole(direction)
		router.WaitForLog("route holding")
		link.Restore()
		f.finish(router)
	})
}

func TestNATSOrderOutlastsACrashOfTheServer(t *testing.T) {
	natsEachPairing(t, func(t *testing.T, f *natsFixture) {
		router := f.Start("main")
		f.startFlow()
		rig.Must(t, f.NATS.Kill())
		rig.Must(t, f.NATS.Start())
		f.finish(router)
	})
}

func TestNATSOwnerRunsOnWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.New(t))
	f.toQueue = true
	store := brokers.PrivateNATS(t, "")
	f.Routes(rig.Brokers + fmt.Sprintf("[brokers.state]\nurl = %q\n[store]\nbroker = 'state'\n", store.URL()) +
		rig.Route("main", f.source(), rig.ToQueue, natsOrderBy, `rate = "100/s"`))
	owner := f.Start("main")
	standby := f.startStandby()
	rig.Must(t, store.Stop())
	// At the route's rate these outlast the lease.
	f.publish("in.new", "k", 500, 25)
	f.waitUntilAcked()
	rig.Must(t, store.Start())
	rig.Equal(t, "times that the standby ran the route", rig.CountLog(standby.Log(), "route flowing"), 0)
	rig.Equal(t, "duplicates", f.finish(standby, owner), 0)
}
