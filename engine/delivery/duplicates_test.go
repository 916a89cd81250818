package delivery

import (
	"cmp"
	"slices"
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

// A message that fails is copied to a retry queue once for each lost confirm and each redelivery.
func TestRetryCopiesOfOneMessageAreStoredOnceAndOfIdenticalOnesEach(t *testing.T) {
	// retry has n identical deliveries fail, and returns the copies in the retry queue.
	retry := func(t *testing.T, n int, redelivered bool) (copies []*message.Message) {
		s := newScript(t, Options{HasRetryQueues: true, Random: [8]byte{1}})
		s.deliverIdentical(n, redelivered)
		s.answer(s.sent(n), unroutable)
		for sends := s.take(); len(sends) > 0; sends = s.take() {
			for _, one := range sends {
				copies = append(copies, one.copyToRetry().Message)
				s.answer([]*send{one}, confirm)
			}
		}
		return copies
	}
	for name, c := range map[string]struct {
		copies  func(*testing.T) []*message.Message
		earlier int
		want    int
	}{
		"one, redelivered twice": {func(t *testing.T) []*message.Message {
			return slices.Concat(retry(t, 1, false), retry(t, 1, true), retry(t, 1, true))
		}, 0, 1},
		"one, whose second copy overtakes the first": {func(t *testing.T) []*message.Message {
			return slices.Concat(retry(t, 1, true), retry(t, 1, false))
		}, 0, 1},
		"five first deliveries":                 {func(t *testing.T) []*message.Message { return retry(t, 5, false) }, 0, 5},
		"five redelivered, after one that left": {func(t *testing.T) []*message.Message { return retry(t, 5, true) }, 1, 6},
	} {
		t.Run(name, func(t *testing.T) {
			s, stored := newScript(t, Options{}), stream{}
			p := pipeline.New(s.rules, nil, nil)
			for tag, m := range append(make([]*message.Message, c.earlier), c.copies(t)...) {
				m = cmp.Or(m, &message.Message{})
				d := &broker.Delivery{Tag: uint64(tag), Message: m, Identity: message.ContentIdentity("in", m), IdentityIsContent: true}
				result, err := p.Process(t.Context(), d)
				if err != nil {
					t.Fatal(err)
				}
				s.tell(Received{Results: []*pipeline.Result{result}})
				s.finishWith(stored)
			}
			if len(stored) != c.want {
				t.Errorf("the stream stored %d copies, want %d", len(stored), c.want)
			}
		})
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
