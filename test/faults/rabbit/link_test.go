package rabbit

import (
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// startOnBacklog starts on a backlog, and returns in the middle of it. The link is
// slowed so that the backlog outlasts the test's next step.
func (f *fixture) startOnBacklog() {
	f.T.Helper()
	f.send(backlog)
	f.link.Delay(links.FromBroker, 100*time.Millisecond)
	f.start()
	f.awaitCount(inFlight)
}

// startWithoutLink starts the next router, which goes round the link.
func (f *fixture) startWithoutLink() {
	f.T.Helper()
	f.link.Cut()
	f.dialAs(brokers.Admin, f.node.Addr())
	f.start()
}

func TestKilledRouterLosesNothing(t *testing.T) {
	each(t, func(t *testing.T, to end) {
		f := newFixture(t, setup{from: fromQueue.linked(), to: to})
		f.startOnBacklog()
		f.Router.Kill()
		f.startWithoutLink()
		f.finish(inFlight)
	}, toStream, toQueue)
}

// This is the worst moment for a crash: the output has what the source has not let go of.
func TestKilledRouterRepeatsAtMostItsWindow(t *testing.T) {
	each(t, func(t *testing.T, to end) {
		f := newFixture(t, setup{from: fromQueue.linked(), to: to})
		f.warmUp()
		before := f.count()
		f.link.BlackHole(links.ToBroker)
		f.send(backlog)
		f.awaitCount(before + inFlight/2)
		f.Router.Kill()
		f.startWithoutLink()
		f.finish(inFlight)
		if to == toStream && !strings.Contains(f.Router.Log(), `"deduplicated"`) {
			t.Error("the stream saw no resend")
		}
	}, toStream, toQueue)
}

func TestKilledRouterGivesBackWhatWasNotConfirmed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue, to: toQueue.linked().with(`timeout = "2s"`)})
	f.warmUp()
	f.link.BlackHole(links.ToBroker)
	f.send(backlog)
	f.waitForHold("on=out")
	f.Router.Kill()
	f.startWithoutLink()
	f.finish(inFlight)
}

func TestGracefulStopRepeatsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue.linked(), to: toQueue})
	f.startOnBacklog()
	f.Router.Stop()
	f.startWithoutLink()
	f.finish(0)
}

func blackHole(l *links.Link) {
	l.BlackHole(links.ToBroker)
	l.BlackHole(links.FromBroker)
}

func TestBrokenLinkIsOutlasted(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*links.Link){"cut": (*links.Link).Cut, "black hole": blackHole} {
		for on, with := range map[string]setup{
			"source": {from: fromQueue.linked(), to: toStream},
			"out":    {from: fromStream.with(`ack_wait = "5s"`), to: toQueue.linked()},
		} {
			t.Run(name+" "+on, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, with)
				f.startOnBacklog()
				fault(f.link)
				f.send(10)
				f.waitForHold("on=" + on)
				before := f.letFaultLast()
				f.link.Restore()
				f.waitForFlow(before)
				f.finish(inFlight)
				f.Router.CheckLogLength(maxLogLines)
			})
		}
	}
}

func TestLostConfirmsSettleNothing(t *testing.T) {
	each(t, func(t *testing.T, from end) {
		f := newFixture(t, setup{from: from, to: toQueue.linked().with(`timeout = "3s"`)})
		f.warmUp()
		f.link.BlackHole(links.FromBroker)
		f.send(backlog)
		f.waitForHold("on=out", "cause=timeout")
		// The copies that were never confirmed vanish, so only a resend can bring them.
		_, err := f.Channel().QueuePurge("out", false)
		rig.Must(t, err)
		before := f.letFaultLast()
		f.link.Restore()
		f.waitForFlow(before)
		f.finish(inFlight)
		f.Router.CheckLogLength(maxLogLines)
	}, fromStream, fromQueue)
}
