package rabbit

import (
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

// underWay starts on a backlog, and returns in the middle of it. The link is
// slowed so that the backlog outlasts the test's next step.
func (s *stage) underWay() {
	s.t.Helper()
	s.send(backlog)
	s.link.Delay(links.FromBroker, 100*time.Millisecond)
	s.start()
	s.awaitCount(inFlight)
}

// replace starts the next router, which goes round the link.
func (s *stage) replace() {
	s.t.Helper()
	s.link.Cut()
	s.dialAs(brokers.Admin, s.node.Addr())
	s.start()
}

func TestKilledRouterLosesNothing(t *testing.T) {
	each(t, func(t *testing.T, to end) {
		s := newStage(t, setup{from: fromQueue.linked(), to: to})
		s.underWay()
		s.router.Kill()
		s.replace()
		s.finish(inFlight)
	}, toStream, toQueue)
}

// This is the worst moment for a crash: the output has what the source has not let go of.
func TestKilledRouterRepeatsAtMostItsWindow(t *testing.T) {
	each(t, func(t *testing.T, to end) {
		s := newStage(t, setup{from: fromQueue.linked(), to: to})
		s.warm()
		before := s.count()
		s.link.BlackHole(links.ToBroker)
		s.send(backlog)
		s.awaitCount(before + inFlight/2)
		s.router.Kill()
		s.replace()
		s.finish(inFlight)
		if to == toStream && !strings.Contains(s.router.Log(), `"deduplicated"`) {
			t.Error("the stream saw no resend")
		}
	}, toStream, toQueue)
}

func TestKilledRouterGivesBackWhatWasNotConfirmed(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue, to: toQueue.linked().with(`timeout = "2s"`)})
	s.warm()
	s.link.BlackHole(links.ToBroker)
	s.send(backlog)
	s.holding("on=out")
	s.router.Kill()
	s.replace()
	s.finish(inFlight)
}

func TestGracefulStopRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue.linked(), to: toQueue})
	s.underWay()
	s.router.Stop()
	s.replace()
	s.finish(0)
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
				s := newStage(t, with)
				s.underWay()
				fault(s.link)
				s.send(10)
				s.holding("on=" + on)
				before := s.endure()
				s.link.Restore()
				s.resumes(before)
				s.finish(inFlight)
				s.quiet()
			})
		}
	}
}

func TestLostConfirmsSettleNothing(t *testing.T) {
	each(t, func(t *testing.T, from end) {
		s := newStage(t, setup{from: from, to: toQueue.linked().with(`timeout = "3s"`)})
		s.warm()
		s.link.BlackHole(links.FromBroker)
		s.send(backlog)
		s.holding("on=out", "cause=timeout")
		// The copies that were never confirmed vanish, so only a resend can bring them.
		_, err := s.Channel().QueuePurge("out", false)
		rig.Must(t, err)
		before := s.endure()
		s.link.Restore()
		s.resumes(before)
		s.finish(inFlight)
		s.quiet()
	}, fromStream, fromQueue)
}
