package delivery

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// scriptWith returns a script whose rules have been changed.
func scriptWith(t *testing.T, options Options, change func(*config.Rules)) *script {
	s := newScript(t, options)
	change(s.rules)
	s.Machine = New(s.rules, options)
	return s
}

// deliverTo passes on a message from JetStream, whose address is also its key on an ordered route.
func (s *script) deliverTo(address int) {
	s.deliver(broker.Delivery{Sequence: s.tags + 1, ProgressKey: message.Identity{1, byte(s.tags)}}, 1)
	result := s.events[len(s.events)-1].(Received).Results[0]
	result.Outputs[0].Messages[0].Job.Address = strconv.Itoa(address)
	if s.rules.Ordered {
		result.OrderKeys = []pipeline.OrderKey{pipeline.OrderKey(address)}
	}
}

func ordered(r *config.Rules) { r.Ordered = true }

func TestStuckKeyHoldsBackOnlyItself(t *testing.T) {
	s := scriptWith(t, Options{}, ordered)
	began := s.now
	for _, key := range []int{1, 1, 2, 1, 2} {
		s.deliverTo(key)
	}
	first := s.sent(2)
	s.answer(first[:1], unroutable)
	s.answer(s.sent(1), confirm) // its attempts are saved
	s.answer(first[1:], confirm)
	s.answer(s.sent(1), confirm)
	s.wantSettled(broker.Delivered, 2)
	if got, want := s.Status().LongestWait, (KeyWait{Sequence: 1, Since: began, Attempts: 1, Behind: 2}); got != want || len(s.order.queues) != 1 {
		t.Errorf("the longest wait is %+v, want %+v; there are %d keys", got, want, len(s.order.queues))
	}

	s.tell(DrainRequested{}, SourceExhausted{})
	if !s.step().Done {
		t.Error("a drain waits for the retry")
	}
}

func TestRetryOutlastsItsSession(t *testing.T) {
	s := scriptWith(t, Options{}, func(r *config.Rules) { r.Ordered, r.InFlight, r.Delays = true, 1, []time.Duration{time.Hour} })
	s.deliverTo(1)
	s.answer(s.sent(1), unroutable)
	s.answer(s.sent(1), confirm)
	if !s.step().Demand.KeepLock {
		t.Error("another replica could take over, and retry at once")
	}
	s.tell(cutLink, SessionOpened{})
	if e := s.step(); e.Demand != (broker.Demand{KeepLock: true, Share: e.Demand.Share}) || e.WakeAt != s.now.Add(time.Hour) {
		t.Errorf("the demand is %+v until %v, which uses up deliveries while nothing can be sent", e.Demand, e.WakeAt)
	}
	s.now = s.now.Add(time.Hour)
	s.wantLimit(1)
}

// runFor keeps the window full, confirms every publish, and counts them.
func (s *script) runFor(d time.Duration) (sent int) {
	for end := s.now.Add(d); s.now.Before(end); {
		e := s.step()
		wakeAt, room := e.WakeAt, e.Demand.Limit-s.source.unsettled
		sends := s.take()
		s.answer(sends, confirm)
		sent += len(sends)
		for range room {
			s.deliverTo(0)
		}
		if len(sends) == 0 && room <= 0 {
			s.now = wakeAt.Add(3 * time.Millisecond) // timers are late
		}
	}
	return sent
}

func TestRateIsKeptAndShared(t *testing.T) {
	for _, onRoute := range []bool{true, false} {
		s := scriptWith(t, Options{}, func(r *config.Rules) {
			r.InFlight = 5000
			if onRoute {
				r.Rate = 1000
			} else {
				r.Outputs[0].Rate = 1000
			}
		})
		alone := s.runFor(10 * time.Second)
		s.tell(ReplicasCounted{Replicas: 4})
		shared := s.runFor(20 * time.Second)
		if alone < 9950 || alone > 10010 || shared < 4950 || shared > 5010 || s.Status().State != Limited {
			t.Errorf("sent %d in 10 s alone and %d in 20 s as one of four, and the state is %s", alone, shared, s.Status().State)
		}
		s.wantLimit(500)
	}
}

func TestSlowRateLeavesMessagesAtTheSource(t *testing.T) {
	s := scriptWith(t, Options{}, func(r *config.Rules) { r.Rate = 1 / 3600.0 })
	s.deliverTo(0)
	sends := s.sent(1)
	s.wantLimit(0) // before the ack, which would bring the next
	s.answer(sends, confirm)
	if s.Status().State != Limited {
		t.Errorf("the state is %s", s.Status().State)
	}
	s.now = s.step().WakeAt
	if left := time.Unix(3600, 0).Sub(s.now).Round(time.Second); left != rateHorizon {
		t.Errorf("it fetches %s before the next message may go", left)
	}
	s.wantLimit(1)
}

func byAddress(r *config.Rules) {
	r.Outputs[0].Hold, r.Outputs[0].WaitsForMissing = config.HoldAddress, true
}

func TestHeldAddressLeavesTheWindow(t *testing.T) {
	for _, fault := range []broker.Evidence{nack, unroutable} {
		s := scriptWith(t, Options{}, byAddress)
		s.deliverTo(1)
		s.answer(s.sent(1), fault)
		for range 5000 {
			s.deliverTo(1)
		}
		s.deliverTo(2)
		s.answer(s.sent(1), confirm)
		s.wantLimit(100)
		status, last := s.Status(), s.settlements[5000]
		if status.State != Flowing || status.InFlight != 0 || status.Addresses.Messages != 5001 || status.Addresses.Address != "1" {
			t.Errorf("the status is %+v", status)
		}
		if last.Action != broker.NakWithDelay || last.Delay < 30*time.Second {
			t.Errorf("with thousands waiting, the last was settled as %+v", last)
		}

		// They come back together, and wait for the answer to the first.
		s.now = s.now.Add(time.Minute)
		s.deliverTo(1)
		s.deliverTo(1)
		s.answer(s.sent(1), confirm)
		s.answer(s.sent(1), confirm)
		if got := s.Status().Addresses; got != (AddressWait{}) {
			t.Errorf("the address works again, and the status has %+v", got)
		}
	}
}

func TestTableOfAddressesIsBounded(t *testing.T) {
	s := scriptWith(t, Options{}, byAddress)
	for address := range 2 * maxAddressHolds {
		s.deliverTo(address)
		s.answer(s.sent(1), unroutable)
	}
	s.wantSettled(broker.Deferred, 2*maxAddressHolds)
	if got := s.Status().Addresses.Addresses; got != maxAddressHolds {
		t.Errorf("the table has %d addresses", got)
	}
	s.deliverTo(-1)
	s.answer(s.sent(1), nack)
	s.wantLimit(0) // no address works, so it is the output that is full
	s.now = s.now.Add(2 * forgetAddressAfter)
	if s.step(); s.Status().Addresses.Addresses != 0 {
		t.Error("addresses that no message came for are still on hold")
	}
}

func TestHeldAddressDoesNotUseUpTheRoutesRate(t *testing.T) {
	s := scriptWith(t, Options{}, func(r *config.Rules) {
		byAddress(r)
		r.Rate = 1
	})
	s.deliverTo(1)
	s.answer(s.sent(1), nack)
	for range 10 {
		s.deliverTo(1)
	}
	s.deliverTo(2)
	s.step()
	s.now = s.now.Add(time.Second)
	s.answer(s.sent(1), confirm)
	s.wantSettled(broker.Deferred, 11)
	s.wantSettled(broker.Delivered, 1)
}

func TestLostConnectionDoesNotSpreadOneWaitToTheRoute(t *testing.T) {
	waits := map[string]func(*script){
		"for an address": func(s *script) { s.answer(s.sent(1), nack) },
		"for a retry": func(s *script) {
			s.answer(s.sent(1), unroutable)
			s.answer(s.sent(1), confirm) // its attempts are saved
		},
	}
	for name, wait := range waits {
		// The window is full either of healthy messages, or of those behind the one that waits.
		for key, wantLimit := range map[int]int{2: 1, 1: 0} {
			t.Run(name+", then key "+strconv.Itoa(key), func(t *testing.T) {
				s := scriptWith(t, Options{}, func(r *config.Rules) { r.Ordered, r.InFlight, r.Outputs[0].Hold = true, 4, config.HoldAddress })
				s.deliverTo(1)
				wait(s)
				for range 3 {
					s.deliverTo(key)
				}
				s.step()
				s.tell(cutLink, SessionOpened{})
				if got := s.step().Demand.Limit; got != wantLimit {
					t.Errorf("the next session has a limit of %d, want %d", got, wantLimit)
				}
			})
		}
	}
}

func TestMissingAddressDoesNotTakeEveryTurnOfASlowRate(t *testing.T) {
	s := scriptWith(t, Options{}, func(r *config.Rules) {
		byAddress(r)
		r.Rate = 1 / 3600.0 // its hold is forgotten between two turns, and JetStream delivers it first
	})
	s.deliverTo(1)
	s.answer(s.sent(1), unroutable)
	s.wantSettled(broker.Deferred, 1)
	s.wantLimit(1)
	s.deliverTo(2)
	s.answer(s.sent(1), confirm)
	s.wantLimit(0)
}

func TestOutputsShareTheRoutesRateAfterAHold(t *testing.T) {
	s := scriptWith(t, Options{}, func(r *config.Rules) { r.Rate, r.Outputs = 10, append(r.Outputs, config.OutputRule{Name: "other"}) })
	for i := range 20 {
		s.deliverTo(0)
		s.events[len(s.events)-1].(Received).Results[0].Outputs[0].Index = i % 2
	}
	answerFor := func(d time.Duration, e broker.Evidence) (sent int) {
		for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(time.Millisecond) {
			sends := s.take()
			s.answer(sends, e)
			sent += len(sends)
		}
		return sent
	}
	answerFor(10*time.Second, nack)
	for range 10 {
		if sent := answerFor(500*time.Millisecond, confirm); sent > 7 {
			t.Errorf("at 10/s, it sent %d in half a second", sent)
		}
	}
	s.wantSettled(broker.Delivered, 20)
}

func TestDeferredMessagesAreCountedUntilTheyAreDue(t *testing.T) {
	s := scriptWith(t, Options{}, byAddress)
	s.now = s.now.Add(900 * time.Millisecond)
	s.deliverTo(1)
	s.answer(s.sent(1), unroutable)
	dueAt := s.now.Add(s.settlements[0].Delay)
	for _, at := range []struct {
		beforeDue time.Duration
		want      int
	}{{100 * time.Millisecond, 1}, {0, 0}} {
		s.now = dueAt.Add(-at.beforeDue)
		s.step()
		if got := s.Status().Addresses.Messages; got != at.want {
			t.Errorf("%s before it is due, the count is %d", at.beforeDue, got)
		}
	}
}

func TestLongWaitDoesNotUseUpALimitThatCannotBeSeen(t *testing.T) {
	givenBack := SessionEnded{Err: &broker.OutageError{Cause: broker.TimedOut, Err: errors.New("held for too long")}}
	for _, hold := range []config.HoldScope{config.HoldAddress, config.HoldOutput} {
		for limitUnknown, wantLimit := range map[bool]int{true: 0, false: 1} {
			s := scriptWith(t, Options{HasRetryQueues: true}, func(r *config.Rules) {
				byAddress(r)
				r.Ordered, r.Delays, r.Outputs[0].Hold = true, []time.Duration{time.Hour}, hold
			})
			for key := range 2 {
				s.deliverTo(key)
				d := s.events[len(s.events)-1].(Received).Results[0].Delivery
				d.Limited, d.DeliveriesLeft, d.Redelivered, d.LimitUnknown = true, 19, true, limitUnknown
			}
			s.answer(s.sent(2), unroutable)
			s.answer(s.take(), confirm) // for a retry, their attempts are saved
			s.tell(givenBack, SessionOpened{})
			got := s.step().Demand.Limit
			if isHolding := s.Status().State == Holding; got != wantLimit || isHolding != limitUnknown {
				t.Errorf("with hold = %q and an unknown limit %t, the route is %s with a limit of %d", hold, limitUnknown, s.Status().State, got)
			}
		}
	}
}

func TestKeyThatKeepsFailingDoesNotUseUpALimitThatCannotBeSeen(t *testing.T) {
	s := scriptWith(t, Options{HasRetryQueues: true}, ordered)
	fail := func() *send {
		for range 2 {
			s.deliverTo(1)
			d := s.events[len(s.events)-1].(Received).Results[0].Delivery
			d.Limited, d.DeliveriesLeft, d.Redelivered, d.LimitUnknown = true, 19, true, true
		}
		s.answer(s.sent(1), unroutable)
		return s.sent(1)[0]
	}
	first := fail()
	s.answer([]*send{first}, confirm)
	s.tell(SessionEnded{Err: &broker.OutageError{Cause: broker.TimedOut, Err: errors.New("held for too long")}}, SessionOpened{})
	s.step()
	s.now = s.now.Add(time.Minute)
	if second := fail(); first.destination.kind != toRetry || second.destination.kind != toStore {
		t.Errorf("it went to %s after a crash and to %s after a long wait, want retry and store", first.destination.name, second.destination.name)
	}
}
