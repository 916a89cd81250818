package engine

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
)

// script drives a machine with one output, step by step.
type script struct {
	*machine
	t    *testing.T
	now  time.Time
	tags uint64
}

func newScript(t *testing.T) *script {
	rules := &Rules{
		Name: "r", Outputs: []OutputRule{{Name: "out"}}, Attempts: 3, Delays: []time.Duration{time.Second, time.Minute},
		InFlight: 100, DrainTimeout: 25 * time.Second,
	}
	s := &script{machine: newMachine(rules, false), t: t, now: time.Unix(0, 0)}
	s.opened()
	return s
}

func (s *script) deliver(d Delivery) {
	s.tags++
	d.Tag, d.Message = s.tags, &Envelope{}
	s.arrived(&flight{Delivery: &d, decision: Decision{Targets: []Target{{}}}})
}

// sent returns the legs that the machine sends now, and checks how many they are.
func (s *script) sent(want int) []*leg {
	s.t.Helper()
	s.advance(s.now)
	legs := slices.Clone(s.sends)
	s.sends = nil
	if len(legs) != want {
		s.t.Fatalf("%d legs were sent, want %d", len(legs), want)
	}
	return legs
}

func (s *script) answer(legs []*leg, e Evidence) {
	for _, g := range legs {
		s.answered(g, e, s.now)
	}
}

func (s *script) wantLimit(want int) {
	s.t.Helper()
	if got := s.limit(); got != want {
		s.t.Fatalf("the limit is %d, want %d", got, want)
	}
}

var (
	confirm = Evidence{Outcome: Confirmed, Sent: WasSent}
	nack    = Declined(Nacked, "full")
)

func TestSessionGetsOneDeliveryUntilOneIsSettled(t *testing.T) {
	s := newScript(t)
	s.wantLimit(1)
	s.deliver(Delivery{})
	s.answer(s.sent(1), confirm)
	s.wantLimit(100)
	s.lost(errors.New("cut"), s.now)
	s.opened()
	s.wantLimit(1)
}

func TestHoldProbesSinglyThenWidens(t *testing.T) {
	s := newScript(t)
	for range 7 {
		s.deliver(Delivery{})
	}
	s.answer(s.sent(7), nack)
	for _, millis := range []int{50, 100, 200, 400, 800, 1600, 2000} {
		s.wantLimit(0)
		s.now = s.now.Add(time.Duration(millis)*time.Millisecond - 1)
		s.sent(0)
		s.now = s.now.Add(1)
		s.answer(s.sent(1), nack)
	}
	s.now = s.now.Add(lastBackoff)
	for _, width := range []int{1, 1, 2, 3} {
		s.wantLimit(0)
		s.answer(s.sent(width), confirm)
	}
	s.sent(0)
	s.wantLimit(100)
	if s.tally.Settled[Delivered] != 7 || s.tally.Holds != 1 {
		t.Errorf("tally is %+v", s.tally)
	}
}

func TestHeldMessageIsParkedOnTheDeliveryBeforeTheLast(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{Limited: true, Redelivered: true, Left: 2})
	s.deliver(Delivery{Limited: true, Redelivered: true, Left: 1})
	s.answer(s.sent(2), nack)
	g := s.sent(1)[0]
	if g.lane != s.store || g.flight.Left != 1 || g.flight.failure.Reason != DeliveryLimit || g.flight.attempts != 0 {
		t.Fatalf("lane %q got %+v", g.lane.name, g.flight)
	}
}

func TestDeliveryPastTheLimitIsCountedAndStillDelivered(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{Limited: true, Redelivered: true, Left: -1})
	s.answer(s.sent(1), confirm)
	if s.tally.PastLimit != 1 || s.tally.Settled[Delivered] != 1 {
		t.Errorf("tally is %+v", s.tally)
	}
}

func TestNothingIsConsumedUnderADeliveryLimitAfterALostSessionUntilTheStoreIsBack(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{Limited: true, Left: 20})
	s.answer(s.sent(1), Unsent(Oversized, ""))
	s.answer(s.sent(1), Unsent(Unreachable, ""))
	s.wantLimit(100) // healthy messages flow while the store is down
	s.lost(errors.New("held too long"), s.now)
	s.opened()
	s.wantLimit(0)
	s.now = s.now.Add(lastBackoff)
	s.answer(s.sent(1), confirm)
	s.sent(0)
	s.wantLimit(1)
	if len(s.settlements) > 0 {
		t.Errorf("the old session's delivery was settled: %v", s.settlements)
	}
}

func TestStoreThatIsDownStopsNoSessionThatLosesNothingByIt(t *testing.T) {
	for name, d := range map[string]Delivery{"no limit": {}, "can be requeued": {Limited: true, Left: 20}} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.hasDelayer = true
			s.deliver(d)
			s.answer(s.sent(1), Unsent(Oversized, ""))
			s.answer(s.sent(1), Unsent(Unreachable, ""))
			s.lost(errors.New("held too long"), s.now)
			s.opened()
			s.wantLimit(1)
		})
	}
}

func TestRetryThatWouldComeTooLateParks(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{Expires: s.now.Add(time.Minute)})
	s.deliver(Delivery{Expires: s.now.Add(time.Minute), Progress: Progress{Attempts: 1}})
	s.answer(s.sent(2), Declined(NoRoute, ""))
	legs := s.sent(2)
	if legs[0].lane != s.retry || legs[0].flight.Tag != 1 || legs[1].lane != s.store {
		t.Fatalf("lanes %q and %q got the messages", legs[0].lane.name, legs[1].lane.name)
	}
	// The store takes so long over the first one's attempts that it is too late for that one too.
	s.now = s.now.Add(58 * time.Second)
	s.sent(0)
	s.answer(legs[:1], confirm)
	if g := s.sent(1)[0]; g.lane != s.store || g.flight.failure.Reason != Unroutable {
		t.Errorf("lane %q got %+v", g.lane.name, g.flight.failure)
	}
}

func TestFinalDeliveryIsRequeuedOnceDuringADrain(t *testing.T) {
	for name, answer := range map[string]Evidence{"confirmed": confirm, "refused": Unsent(Denied, "")} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.hasDelayer = true
			s.deliver(Delivery{Limited: true, Left: 20})
			s.answer(s.sent(1), Unsent(Oversized, ""))
			s.answer(s.sent(1), nack) // the store is down
			s.deliver(Delivery{Limited: true, Redelivered: true, LimitUnknown: true})
			s.answer(s.sent(1), nack)
			copies := s.sent(1)
			s.drain(s.now)
			s.now = s.now.Add(20 * time.Second)
			s.sent(1) // the store's probe
			s.sent(0)
			s.answer(copies, answer)
			if requeued := s.tally.Settled[Requeued] == 1; requeued != (name == "confirmed") {
				t.Errorf("the tally is %+v", s.tally)
			}
		})
	}
}

func TestHalt(t *testing.T) {
	for name, c := range map[string]struct {
		err      error
		delivery *Delivery
		want     State
	}{
		"idle":        {errors.New("cut"), nil, Flowing},
		"no limit":    {errors.New("cut"), &Delivery{}, Flowing},
		"limit":       {errors.New("cut"), &Delivery{Limited: true, Left: 20}, Halted},
		"cut short":   {&CutShort{Limit: 20, Err: errors.New("cut")}, nil, Halted},
		"undecodable": {fmt.Errorf("%w: frame", ErrUndecodable), nil, Halted},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			for range haltAfter {
				s.wantLimit(1)
				if c.delivery != nil {
					s.deliver(*c.delivery)
				}
				s.lost(c.err, s.now)
				s.opened()
			}
			if got := s.status().State; got != c.want || (s.limit() == 0) != (c.want == Halted) {
				t.Errorf("the route is %s with limit %d, want %s", got, s.limit(), c.want)
			}
		})
	}
}

func TestBadAddressesDoNotHoldUpOthers(t *testing.T) {
	s := newScript(t)
	denied := Evidence{Outcome: Rejected, Sent: WasSent, Cause: Denied, Narrow: Unroutable}
	for range 40 {
		s.deliver(Delivery{})
	}
	s.answer(s.sent(40), denied)
	for range 10 { // an outage, for all that is known: one probe at a time, and no charge
		s.now = s.now.Add(asideWait)
		s.answer(s.sent(1), denied)
		s.sent(0)
	}
	s.deliver(Delivery{})
	s.answer(s.sent(1), confirm)
	for range 3 {
		s.now = s.now.Add(asideWait)
		for s.advance(s.now); len(s.sends) > 0; s.advance(s.now) {
			g := s.sends[0]
			s.sends = s.sends[1:]
			if g.lane == s.retry {
				s.answered(g, confirm, s.now)
			} else {
				s.answered(g, denied, s.now)
			}
		}
	}
	if s.tally.Settled[Retried] != 40 || s.tally.Settled[Delivered] != 1 {
		t.Errorf("tally is %+v", s.tally)
	}
}

func TestRetryThatIsNotAllowedParks(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{})
	s.answer(s.sent(1), Declined(NoRoute, ""))
	s.answer(s.sent(1), Unsent(Denied, ""))
	if g := s.sent(1)[0]; g.lane != s.store || g.flight.failure.Reason != Unroutable {
		t.Errorf("lane %q got %+v", g.lane.name, g.flight.failure)
	}
}

func TestDrainParksWhatCannotGoBack(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{Limited: true, Redelivered: true})
	s.sent(1) // and no answer comes, as under an alarm
	s.drain(s.now)
	s.now = s.advance(s.now)
	s.answer(s.sent(1), confirm)
	if s.tally.Settled[Parked] != 1 || !s.now.Before(s.deadline) {
		t.Errorf("at %v the tally is %+v", s.now, s.tally)
	}
}

func TestRedeliveryOfAHeldMessageCountsTowardsItsLimit(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{Limited: true, Left: 2})
	s.sent(1)
	s.arrived(&flight{Delivery: &Delivery{Tag: 1, Limited: true, Repeat: true}})
	s.lost(errors.New("gone"), s.now)
	s.answer(s.sent(1), confirm)
	if s.tally.Settled[Parked] != 1 || len(s.settlements) > 0 {
		t.Errorf("the tally is %+v, with settlements %v", s.tally, s.settlements)
	}
}

func TestDrainEndsWhenAllIsSettledOrAtItsDeadline(t *testing.T) {
	s := newScript(t)
	s.deliver(Delivery{})
	legs := s.sent(1)
	s.drain(s.now)
	s.wantLimit(Stop)
	s.exhausted = true
	if s.done(s.now.Add(25*time.Second-1)) || !s.done(s.now.Add(25*time.Second)) {
		t.Error("the drain does not end at its deadline")
	}
	s.answer(legs, confirm)
	if !s.done(s.now) {
		t.Error("the drain goes on with nothing held")
	}
}

func TestDelay(t *testing.T) {
	rules := Rules{Delays: []time.Duration{1, 60, 10}}
	for _, c := range []struct {
		attempts     int
		wanted, want time.Duration
	}{{1, 0, 1}, {2, 0, 60}, {9, 0, 10}, {1, 2, 10}, {1, 10, 10}, {3, 11, 60}, {1, 999, 60}} {
		if got := rules.delay(c.attempts, c.wanted); got != c.want {
			t.Errorf("delay(%d, %d) = %d, want %d", c.attempts, c.wanted, got, c.want)
		}
	}
}

func TestDuplicateKeysDifferByEveryPartOfTheirScope(t *testing.T) {
	keys := map[string]bool{}
	for _, rules := range []Rules{{Deployment: "a", Name: "b"}, {Deployment: "ab"}, {Deployment: "c", Name: "b"}} {
		for _, scope := range []string{rules.scope("to", "x"), rules.scope("to", "y"), rules.scope("park", "")} {
			keys[DuplicateKey(scope, Identity{1})], keys[DuplicateKey(scope, Identity{2})] = true, true
		}
	}
	if len(keys) != 18 {
		t.Errorf("18 combinations have %d keys", len(keys))
	}
}
