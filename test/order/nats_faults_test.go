package order

import (
	"syscall"
	"testing"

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
	natsEachPairing(t, func(_ *testing.T, f *natsFixture) {
		link := f.LinkNATS("NATS_URL")
		router := f.Start("main")
		f.startFlow()
		link.BlackHole(links.FromBroker)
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
