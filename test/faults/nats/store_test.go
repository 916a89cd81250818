package nats

import (
	"testing"

	"wasmrouter/test/rig"
)

// whileTheStoreFails requires that a bad message is held, that others pass it, and that it is parked once after restore.
func whileTheStoreFails(f *fixture, fail, restore func()) {
	f.T.Helper()
	f.store = "far"
	router := f.run(fromIN, `{ broker = "rabbit", queue = "out", create = true, when = 'subject != "in.bad"' }`)
	f.sendBad("early", "in.bad", 64)
	f.waitForUnacked(0)
	fail()
	f.sendBad("bad", "in.bad", 64)
	router.WaitForLog("route holding", "on=store")
	f.send(backlog)
	f.WaitForQueue("out", len(f.Sent))
	f.waitForUnacked(1)
	restore()
	f.finishInQueue(0, rig.Reasons{"early": "unmatched", "bad": "unmatched"}, router)
	if n := rig.CountLog(router.Log(), "message parked"); n != 2 {
		f.T.Errorf("the log tells of %d parkings, want 2", n)
	}
}

func TestStoreDown(t *testing.T) {
	f := newFixture(t)
	whileTheStoreFails(f, func() { rig.Must(t, f.far.NATS.Kill()) }, func() { rig.Must(t, f.far.NATS.Start()) })
}

func TestStoreFull(t *testing.T) {
	f := newFixture(t)
	limit := func(messages int64) {
		conf := f.far.Stream("router_parked").CachedInfo().Config
		conf.MaxMsgs = messages
		f.far.PutStream(conf)
	}
	whileTheStoreFails(f, func() { limit(1) }, func() { limit(-1) })
}
