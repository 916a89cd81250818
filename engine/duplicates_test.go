package engine

import (
	"testing"
	"time"
)

// deduplicating is a stream that stores each duplicate key once.
type deduplicating map[string]bool

func (d deduplicating) publish(g *leg) Evidence {
	e := confirm
	e.Duplicate, d[g.job.Key()] = d[g.job.Key()], true
	return e
}

// finishWith answers every publish until there is none.
func (s *script) finishWith(stream deduplicating) {
	for s.now = s.now.Add(time.Minute); s.live > 0; s.now = s.now.Add(time.Minute) {
		s.advance(s.now)
		legs := s.sends
		s.sends = nil
		for _, g := range legs {
			s.answered(g, stream.publish(g), s.now)
		}
	}
}

func (s *script) deliverIdentical(n int, redelivered bool) {
	for range n {
		s.tags++
		s.arrived(&flight{
			Delivery:  &Delivery{Tag: s.tags, Message: &Envelope{}, Identity: Identity{1}, IdentityIsContent: true, Redelivered: redelivered},
			maybeSent: redelivered, decision: Decision{Targets: []Target{{}}},
		})
	}
}

func TestIdenticalMessagesAndResends(t *testing.T) {
	loseAcks := func(s *script, stream deduplicating, n, stored int) {
		s.deliverIdentical(n, false)
		legs := s.sent(n)
		for _, g := range legs[:stored] {
			stream.publish(g)
		}
		s.answer(legs, Unknown(Unreachable, "cut"))
	}
	// restartAfter has an earlier process store n messages.
	restartAfter := func(s *script, stream deduplicating, n int) {
		earlier := newScript(s.t)
		earlier.keys.random[0] = 1
		earlier.deliverIdentical(n, false)
		earlier.finishWith(stream)
	}
	for name, c := range map[string]struct {
		history func(*script, deduplicating)
		want    int
	}{
		"five first deliveries":      {func(s *script, _ deduplicating) { s.deliverIdentical(5, false) }, 5},
		"one whose ack was lost":     {func(s *script, d deduplicating) { loseAcks(s, d, 1, 1) }, 1},
		"five whose acks were lost":  {func(s *script, d deduplicating) { loseAcks(s, d, 5, 5) }, 6},
		"five that never got there":  {func(s *script, d deduplicating) { loseAcks(s, d, 5, 0) }, 5},
		"five unsent before a crash": {func(s *script, _ deduplicating) { s.deliverIdentical(5, true) }, 5},
		"one stored before a crash": {func(s *script, d deduplicating) {
			restartAfter(s, d, 1)
			s.deliverIdentical(1, true)
		}, 1},
		"three acked before a crash, and two unsent": {func(s *script, d deduplicating) {
			restartAfter(s, d, 3)
			s.deliverIdentical(2, true)
		}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			s, stream := newScript(t), deduplicating{}
			c.history(s, stream)
			s.finishWith(stream)
			if len(stream) != c.want {
				t.Errorf("the stream stored %d copies, want %d", len(stream), c.want)
			}
		})
	}
}
