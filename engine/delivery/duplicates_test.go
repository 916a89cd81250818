package delivery

import (
	"errors"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// stream stores each duplicate key once.
type stream map[string]bool

func (stored stream) publish(s *send) broker.Evidence {
	e := confirm
	e.Duplicate, stored[s.job.Key()] = stored[s.job.Key()], true
	return e
}

// finishWith answers every publish until there is none.
func (s *script) finishWith(stored stream) {
	for s.step(); s.source.unsettled > 0; s.now = s.now.Add(time.Minute) {
		for _, one := range s.take() {
			s.answer([]*send{one}, stored.publish(one))
		}
	}
}

func (s *script) deliverIdentical(n int, redelivered bool) {
	for range n {
		s.deliver(broker.Delivery{Identity: message.Identity{1}, IdentityIsContent: true, Redelivered: redelivered}, 1)
	}
}

func TestIdenticalMessagesAndResends(t *testing.T) {
	loseAcks := func(s *script, stored stream, n, arrived int) {
		s.deliverIdentical(n, false)
		sends := s.sent(n)
		for _, one := range sends[:arrived] {
			stored.publish(one)
		}
		s.answer(sends, broker.Unknown(broker.Unreachable, "cut"))
	}
	// restartAfter has an earlier process store n messages.
	restartAfter := func(s *script, stored stream, n int) {
		earlier := newScript(s.t, Options{Random: [8]byte{1}})
		earlier.deliverIdentical(n, false)
		earlier.finishWith(stored)
	}
	for name, c := range map[string]struct {
		history func(*script, stream)
		want    int
	}{
		"five first deliveries":      {func(s *script, _ stream) { s.deliverIdentical(5, false) }, 5},
		"one whose ack was lost":     {func(s *script, d stream) { loseAcks(s, d, 1, 1) }, 1},
		"five whose acks were lost":  {func(s *script, d stream) { loseAcks(s, d, 5, 5) }, 6},
		"five that never got there":  {func(s *script, d stream) { loseAcks(s, d, 5, 0) }, 5},
		"five unsent before a crash": {func(s *script, _ stream) { s.deliverIdentical(5, true) }, 5},
		"one stored before a crash": {func(s *script, d stream) {
			restartAfter(s, d, 1)
			s.deliverIdentical(1, true)
		}, 1},
		"three acked before a crash, and two unsent": {func(s *script, d stream) {
			restartAfter(s, d, 3)
			s.deliverIdentical(2, true)
		}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			s, stored := newScript(t, Options{}), stream{}
			c.history(s, stored)
			s.finishWith(stored)
			if len(stored) != c.want {
				t.Errorf("the stream stored %d copies, want %d", len(stored), c.want)
			}
		})
	}
}

// In each history the stream has a copy when a first delivery is published. It is another replica's, or an identical message.
func TestDuplicateAckOfAFirstDelivery(t *testing.T) {
	lost := SessionEnded{Err: errors.New("the connection was lost")}
	for name, c := range map[string]struct {
		frozen bool
		then   func(*script)
		want   int
	}{
		"after a freeze, another replica has finished it": {true, func(s *script) { s.tell(lost) }, 1},
		"after a freeze that the session has outlasted":   {true, func(*script) {}, 2},
		"after a freeze, it comes here again": {true, func(s *script) {
			s.tell(lost, SessionOpened{})
			s.deliverIdentical(1, true)
		}, 2},
		"with no freeze, just before the connection is lost": {false, func(s *script) { s.tell(lost) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s, stored := newScript(t, Options{}), stream{}
			s.deliverIdentical(1, false)
			sends := s.sent(1)
			stored.publish(sends[0])
			if c.frozen {
				s.tell(ProcessWoke{At: s.now})
			}
			s.answer(sends, stored.publish(sends[0]))
			c.then(s)
			for range 4 {
				for _, one := range s.take() {
					s.answer([]*send{one}, stored.publish(one))
				}
				s.now = s.now.Add(sessionEndWait / 2)
			}
			if len(stored) != c.want || len(s.inFlight) > 0 {
				t.Errorf("the stream stored %d copies, want %d; %d sends are left", len(stored), c.want, len(s.inFlight))
			}
		})
	}
}

// receiveCopies passes on messages as a queue delivers them for the first time. Each has one id and one body.
func (s *script) receiveCopies(resent ...bool) {
	for _, isResent := range resent {
		m := &message.Message{}
		if isResent {
			m = m.MarkedResent()
		}
		s.tags++
		d := &broker.Delivery{Tag: s.tags, Message: m, Identity: message.ContentIdentity("in", m), IdentityIsContent: true}
		result, err := pipeline.New(s.rules, pipeline.Guests{}).Process(s.t.Context(), d)
		if err != nil {
			s.t.Fatal(err)
		}
		s.tell(Received{Results: []*pipeline.Result{result}})
	}
}

// Identical messages that were each redelivered and then retried all come back marked as resent.
func TestMarkOfAResendHidesNoIdenticalMessage(t *testing.T) {
	for _, resent := range [][]bool{{true, true, true}, {true, false}, {false, true, true}} {
		s, stored := newScript(t, Options{}), stream{}
		s.receiveCopies(resent...)
		s.finishWith(stored)
		if len(stored) != len(resent) {
			t.Errorf("of copies that were resent %v, the stream stored %d", resent, len(stored))
		}
	}
}

func TestResentCopyIsParkedAfterTheFirstAndOnce(t *testing.T) {
	s, stored := newScript(t, Options{}), stream{}
	s.receiveCopies(false, true)
	s.answer(s.sent(2), tooLarge)
	for range 2 {
		parked := s.sent(1)
		s.answer(parked, stored.publish(parked[0]))
	}
	s.wantSettled(broker.Parked, 2)
	if len(stored) != 1 {
		t.Errorf("the store has %d records", len(stored))
	}
}

func TestDuplicateKeysDifferByEveryPartOfTheirScope(t *testing.T) {
	keys := map[string]bool{}
	for _, rules := range []config.Rules{{Deployment: "a", Name: "b"}, {Deployment: "ab"}, {Deployment: "c", Name: "b"}} {
		for _, scope := range []string{rules.Scope("to", "x"), rules.Scope("to", "y"), rules.Scope("park", "")} {
			keys[broker.DuplicateKey(scope, message.Identity{1})], keys[broker.DuplicateKey(scope, message.Identity{2})] = true, true
		}
	}
	if len(keys) != 18 {
		t.Errorf("18 combinations have %d keys", len(keys))
	}
}

func TestIdenticalBatchesAreAllStored(t *testing.T) {
	s, stored := newScript(t, Options{}), stream{}
	s.deliver(broker.Delivery{Identity: message.Identity{1}, IdentityIsContent: true}, 3)
	s.deliver(broker.Delivery{Identity: message.Identity{1}, IdentityIsContent: true}, 3)
	s.finishWith(stored)
	// The first comes again after a crash, and each of its parts is then a resend.
	restarted := newScript(t, Options{Random: [8]byte{1}})
	restarted.deliver(broker.Delivery{Identity: message.Identity{1}, IdentityIsContent: true, Redelivered: true}, 3)
	restarted.finishWith(stored)
	if len(stored) != 6 {
		t.Errorf("the stream stored %d parts, want 6", len(stored))
	}
}

func TestDedupeByIsNotUndone(t *testing.T) {
	s, stored := newScript(t, Options{}), stream{}
	for range 3 {
		s.deliverIdentical(1, false)
		s.events[len(s.events)-1].(Received).Results[0].Outputs[0].Messages[0].MergesRepeats = true
	}
	s.finishWith(stored)
	if len(stored) != 1 || s.stats.Deduplicated != 2 {
		t.Errorf("the stream stored %d copies and %d were counted as merged, want 1 and 2", len(stored), s.stats.Deduplicated)
	}
}
