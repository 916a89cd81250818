package nats

import (
	"testing"

	"wasmrouter/test/rig"
)

// whileTheStoreFails requires that a bad message is held, that others pass it, and that it is parked once after heal.
func whileTheStoreFails(s *scene, fail, heal func()) {
	s.t.Helper()
	s.store = "far"
	router := s.run(fromIN, `{ broker = "rabbit", queue = "out", create = true, when = 'subject != "in.bad"' }`)
	s.sendBad("early", "in.bad", 64)
	s.unsettled(0)
	fail()
	s.sendBad("bad", "in.bad", 64)
	router.WaitForLog("route holding", "on=store")
	s.send(backlog)
	s.WaitForQueue("out", len(s.sent))
	s.unsettled(1)
	heal()
	s.endInQueue(0, reasons{"early": "unmatched", "bad": "unmatched"}, router)
	if n := rig.CountLog(router.Log(), "message parked"); n != 2 {
		s.t.Errorf("the log tells of %d parkings, want 2", n)
	}
}

func TestStoreDown(t *testing.T) {
	s := newScene(t)
	whileTheStoreFails(s, func() { rig.Must(t, s.far.NATS.Kill()) }, func() { rig.Must(t, s.far.NATS.Start()) })
}

func TestStoreFull(t *testing.T) {
	s := newScene(t)
	limit := func(messages int64) {
		conf := stream(t, s.far, "router_parked").CachedInfo().Config
		conf.MaxMsgs = messages
		putStream(t, s.far, conf)
	}
	whileTheStoreFails(s, func() { limit(1) }, func() { limit(-1) })
}
