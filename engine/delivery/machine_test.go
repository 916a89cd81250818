package delivery

import (
	"errors"
	"slices"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

var (
	cutLink    = SessionEnded{Err: errors.New("cut")}
	tooLarge   = broker.Unsent(broker.Oversized, "")
	unroutable = broker.Declined(broker.NoRoute, "")
	down       = broker.Unsent(broker.Unreachable, "")
)

func TestSessionGetsOneDeliveryUntilOneIsSettled(t *testing.T) {
	s := newScript(t, Options{})
	s.wantLimit(1)
	s.deliver(broker.Delivery{}, 1)
	s.answer(s.sent(1), confirm)
	s.wantLimit(100)
	s.tell(cutLink, SessionOpened{})
	s.wantLimit(1)
}

func TestSourceIsAckedOnceEveryMessageOfAnOutputIsConfirmed(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{}, 3)
	sends := s.sent(3)
	s.answer(sends[:2], confirm)
	s.wantSettled(broker.Delivered, 0)
	s.answer(sends[2:], confirm)
	s.wantSettled(broker.Delivered, 1)

	s.deliver(broker.Delivery{}, 2)
	sends = s.sent(2)
	s.answer(sends[:1], confirm)
	s.answer(sends[1:], unroutable)
	if p := s.sent(1)[0].delivery.progress(); len(p.Confirmed) > 0 {
		t.Errorf("the retry would leave out %q, which has only one of its two messages", p.Confirmed)
	}
}

func TestHoldProbesSinglyThenWidens(t *testing.T) {
	s := newScript(t, Options{})
	for range 7 {
		s.deliver(broker.Delivery{}, 1)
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
	for _, window := range []int{1, 1, 2, 3} {
		s.wantLimit(0)
		s.answer(s.sent(window), confirm)
	}
	s.sent(0)
	s.wantLimit(100)
	s.wantSettled(broker.Delivered, 7)
	if s.stats.Holds != 1 {
		t.Errorf("the stats count %d holds", s.stats.Holds)
	}
}

func TestHeldMessageIsParkedOnTheDeliveryBeforeTheLast(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{Limited: true, Redelivered: true, DeliveriesLeft: 2}, 1)
	s.deliver(broker.Delivery{Limited: true, Redelivered: true, DeliveriesLeft: 1}, 1)
	s.answer(s.sent(2), nack)
	parked := s.sent(1)[0]
	if v := parked.delivery; parked.destination != s.store || v.DeliveriesLeft != 1 || v.failure.Reason != message.DeliveryLimit || v.attempts != 0 {
		t.Fatalf("%q got %+v", parked.destination.name, v)
	}
}

func TestDeliveryPastTheLimitIsCountedAndStillDelivered(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{Limited: true, Redelivered: true, DeliveriesLeft: -1}, 1)
	s.answer(s.sent(1), confirm)
	s.wantSettled(broker.Delivered, 1)
	if s.stats.PastLimit != 1 {
		t.Errorf("the stats are %+v", s.stats)
	}
}

func TestNothingIsConsumedUnderADeliveryLimitAfterALostSessionUntilTheStoreIsBack(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{Limited: true, DeliveriesLeft: 20}, 1)
	s.answer(s.sent(1), tooLarge)
	s.answer(s.sent(1), down)
	s.wantLimit(100) // healthy messages flow while the store is down
	s.tell(cutLink, SessionOpened{})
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
	for name, d := range map[string]broker.Delivery{"no limit": {}, "can be requeued": {Limited: true, DeliveriesLeft: 20}} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, Options{HasRetryQueues: true})
			s.deliver(d, 1)
			s.answer(s.sent(1), tooLarge)
			s.answer(s.sent(1), down)
			s.tell(cutLink, SessionOpened{})
			s.wantLimit(1)
		})
	}
}

func TestRetryThatWouldComeTooLateParks(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{Expires: s.now.Add(time.Minute)}, 1)
	s.deliver(broker.Delivery{Expires: s.now.Add(time.Minute), Progress: broker.Progress{Attempts: 1}}, 1)
	s.answer(s.sent(2), unroutable)
	sends := s.sent(2)
	if sends[0].destination != s.retry || sends[0].delivery.Tag != 1 || sends[1].destination != s.store {
		t.Fatalf("%q and %q got the messages", sends[0].destination.name, sends[1].destination.name)
	}
	// The store takes so long over the first one's attempts that it is too late for that one too.
	s.now = s.now.Add(58 * time.Second)
	s.answer(sends[:1], confirm)
	if late := s.sent(1)[0]; late.destination != s.store || late.delivery.failure.Reason != message.Unroutable {
		t.Errorf("%q got %+v", late.destination.name, late.delivery.failure)
	}
}

func TestFinalDeliveryIsRequeuedOnceDuringADrain(t *testing.T) {
	for answer, requeued := range map[broker.Evidence]uint64{confirm: 1, broker.Unsent(broker.Denied, ""): 0} {
		s := newScript(t, Options{HasRetryQueues: true})
		s.deliver(broker.Delivery{Limited: true, DeliveriesLeft: 20}, 1)
		s.answer(s.sent(1), tooLarge)
		s.answer(s.sent(1), nack) // the store is full
		s.deliver(broker.Delivery{Limited: true, Redelivered: true, LimitUnknown: true}, 1)
		s.answer(s.sent(1), nack)
		s.tell(DrainRequested{})
		copies := s.sent(1)
		s.now = s.now.Add(20 * time.Second)
		s.sent(1) // the store's probe
		s.sent(0)
		s.answer(copies, answer)
		s.wantSettled(broker.Requeued, requeued)
	}
}

func TestHalt(t *testing.T) {
	for name, c := range map[string]struct {
		err      error
		delivery *broker.Delivery
		want     State
	}{
		"idle":          {cutLink.Err, nil, Flowing},
		"no limit":      {cutLink.Err, &broker.Delivery{}, Flowing},
		"limit":         {cutLink.Err, &broker.Delivery{Limited: true, DeliveriesLeft: 20}, Halted},
		"lost delivery": {&broker.LostDeliveryError{Limit: 20, Err: cutLink.Err}, nil, Halted},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, Options{})
			for range maxFailedSessions {
				s.wantLimit(1)
				if c.delivery != nil {
					s.deliver(*c.delivery, 1)
				}
				s.tell(SessionEnded{Err: c.err}, SessionOpened{})
			}
			if limit, got := s.step().Demand.Limit, s.Status().State; got != c.want || (limit == 0) != (c.want == Halted) {
				t.Errorf("the route is %s with limit %d, want %s", got, limit, c.want)
			}
		})
	}
}

func TestBadAddressesDoNotHoldUpOthers(t *testing.T) {
	s := newScript(t, Options{})
	denied := broker.Evidence{Outcome: broker.Rejected, Sent: broker.WasSent, Cause: broker.Denied, MaybeMessageFault: message.Unroutable}
	for range 40 {
		s.deliver(broker.Delivery{}, 1)
	}
	s.answer(s.sent(40), denied)
	for range 10 { // an outage, for all that is known: one probe at a time, and no attempt used
		s.now = s.now.Add(quarantineWait)
		s.answer(s.sent(1), denied)
		s.sent(0)
	}
	s.deliver(broker.Delivery{}, 1)
	s.answer(s.sent(1), confirm)
	for range 3 {
		s.now = s.now.Add(quarantineWait)
		for sends := s.take(); len(sends) > 0; sends = s.take() {
			s.answer(slices.DeleteFunc(slices.Clone(sends), func(one *send) bool { return one.destination != s.retry }), confirm)
			s.answer(slices.DeleteFunc(sends, func(one *send) bool { return one.destination == s.retry }), denied)
		}
	}
	s.wantSettled(broker.Retried, 40)
	s.wantSettled(broker.Delivered, 1)
}

func TestRetryThatIsNotAllowedParks(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{}, 1)
	s.answer(s.sent(1), unroutable)
	s.answer(s.sent(1), broker.Unsent(broker.Denied, ""))
	if parked := s.sent(1)[0]; parked.destination != s.store || parked.delivery.failure.Reason != message.Unroutable {
		t.Errorf("%q got %+v", parked.destination.name, parked.delivery.failure)
	}
}

func TestDrainParksWhatCannotGoBack(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{Limited: true, Redelivered: true}, 1)
	s.sent(1) // and no answer comes, as under an alarm
	s.tell(DrainRequested{})
	s.now = s.step().WakeAt
	s.answer(s.sent(1), confirm)
	s.wantSettled(broker.Parked, 1)
	if !s.now.Before(s.source.drainDeadline) {
		t.Errorf("it was parked only at %v", s.now)
	}
}

func TestRedeliveryOfAHeldMessageCountsTowardsItsLimit(t *testing.T) {
	s := newScript(t, Options{})
	s.deliver(broker.Delivery{Limited: true, DeliveriesLeft: 2}, 1)
	s.sent(1)
	s.tell(DeliveredAgain{Tag: 1}, cutLink)
	s.answer(s.sent(1), confirm)
	s.wantSettled(broker.Parked, 1)
	if len(s.settlements) > 0 {
		t.Errorf("the old session's delivery was settled: %v", s.settlements)
	}
}

func TestDrainEndsWhenAllIsSettledOrAtItsDeadline(t *testing.T) {
	draining := func() (*script, []*send) {
		s := newScript(t, Options{})
		s.deliver(broker.Delivery{}, 1)
		s.tell(DrainRequested{}, SourceExhausted{})
		return s, s.sent(1)
	}
	s, _ := draining()
	s.now = s.now.Add(25*time.Second - 1)
	if effects := s.step(); effects.Done || !effects.Demand.Stop {
		t.Errorf("before the deadline the effects are %+v", effects)
	}
	s.now = s.now.Add(1)
	if !s.step().Done {
		t.Error("the drain does not end at its deadline")
	}

	s, sends := draining()
	s.answer(sends, confirm)
	if !s.step().Done {
		t.Error("the drain goes on with nothing held")
	}
}

func TestRetryDelay(t *testing.T) {
	rules := &config.Rules{Delays: []time.Duration{1, 60, 10}}
	for _, c := range []struct {
		attempts     int
		wanted, want time.Duration
	}{{1, 0, 1}, {2, 0, 60}, {9, 0, 10}, {1, 2, 10}, {1, 10, 10}, {3, 11, 60}, {1, 999, 60}} {
		if got := retryDelay(rules, c.attempts, c.wanted); got != c.want {
			t.Errorf("retryDelay(%d, %d) = %d, want %d", c.attempts, c.wanted, got, c.want)
		}
	}
}
