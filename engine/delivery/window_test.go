package delivery

import (
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// link is a source and an output that take so long to answer, and together carry at most so many messages a second.
type link struct {
	source, output time.Duration
	rate           int
}

// carry keeps the window full for a while, and returns the largest that the route asks for.
func (l link) carry(s *script) (largest int) {
	for range 200 {
		limit := s.step().Demand.Limit
		largest = max(largest, limit)
		for range limit {
			s.deliver(broker.Delivery{RoundTrip: l.source}, 1)
		}
		took := max(l.output, time.Duration(limit)*time.Second/time.Duration(l.rate)-l.source)
		s.now = s.now.Add(l.source + took)
		for sends := s.take(); len(sends) > 0; sends = s.take() {
			s.answer(sends, broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Took: took})
		}
	}
	return largest
}

func TestWindowGrowsOnlyAsFarAsTheRoundTripNeeds(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		link
		maxInFlight, want int
	}{
		"near and fast":       {link{ms / 10, ms, 5000}, 800, 100},
		"near and overloaded": {link{ms / 10, ms, 1000}, 800, 100},
		"far and fast":        {link{40 * ms, 40 * ms, 100_000}, 800, 800},
		"only the source far": {link{80 * ms, ms, 100_000}, 800, 800},
		"only the output far": {link{0, 80 * ms, 100_000}, 800, 800},
		"far and middling":    {link{40 * ms, 40 * ms, 1500}, 800, 400},
		"far and narrow":      {link{40 * ms, 40 * ms, 200}, 800, 100},
		"in_flight is set":    {link{40 * ms, 40 * ms, 100_000}, 0, 100},
	} {
		t.Run(name, func(t *testing.T) {
			s := scriptWith(t, Options{}, func(r *config.Rules) { r.MaxInFlight = c.maxInFlight })
			if got := c.carry(s); got != c.want {
				t.Errorf("the window grew to %d, want %d", got, c.want)
			}
		})
	}
}

func TestByteWindowGrowsOnlyForAFarLink(t *testing.T) {
	body := make([]byte, 1<<20)
	for roundTrip, want := range map[time.Duration]int{time.Millisecond: broker.WindowBytes, 80 * time.Millisecond: broker.LargestWindow.Bytes} {
		s := scriptWith(t, Options{}, func(r *config.Rules) { r.MaxInFlight = 800 })
		for range 20 {
			for range 16 {
				s.deliver(broker.Delivery{Message: &message.Message{Body: body}}, 1)
			}
			s.now = s.now.Add(80 * time.Millisecond)
			for sends := s.take(); len(sends) > 0; sends = s.take() {
				s.answer(sends, broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Took: roundTrip})
			}
		}
		if got := s.step().Demand.Share.Bytes; got != want {
			t.Errorf("with a round trip of %s the window has %d bytes, want %d", roundTrip, got, want)
		}
	}
}

func TestShareBoundsOnlyARouteWithoutOrder(t *testing.T) {
	share := broker.Window{Messages: 20, Bytes: 1000}
	for ordered, want := range map[bool]broker.Window{false: share, true: {Messages: 100, Bytes: broker.WindowBytes}} {
		s := scriptWith(t, Options{}, func(r *config.Rules) { r.Ordered = ordered })
		s.tell(ShareChanged{Share: share})
		if got := s.step().Demand.Share; got != want {
			t.Errorf("with order %t the share is %+v, want %+v", ordered, got, want)
		}
	}
}

func TestQuarantinedMessageCannotFillASmallShare(t *testing.T) {
	s := newScript(t, Options{})
	s.tell(ShareChanged{Share: broker.Window{Messages: 20, Bytes: 1}})
	s.deliver(broker.Delivery{}, 1)
	denied := broker.Declined(broker.Denied, "denied")
	denied.MaybeMessageFault = message.Unroutable
	s.answer(s.sent(1), denied)
	if got, want := s.step().Demand.Share, (broker.Window{Messages: 100, Bytes: broker.WindowBytes}); got != want {
		t.Errorf("the share is %+v, want %+v", got, want)
	}
}

func TestWindowStartsAgainAfterAHold(t *testing.T) {
	s := scriptWith(t, Options{}, func(r *config.Rules) { r.MaxInFlight = 800 })
	link{0, 80 * time.Millisecond, 100_000}.carry(s)
	s.wantLimit(800)
	s.deliver(broker.Delivery{}, 1)
	s.answer(s.sent(1), nack)
	s.now = s.now.Add(time.Second)
	s.answer(s.sent(1), confirm)
	s.wantLimit(100)
}

// grown returns a script whose window has grown to 800, and is full of sends that wait for their answers.
func grown(t *testing.T) (*script, []*send) {
	s := scriptWith(t, Options{}, func(r *config.Rules) { r.MaxInFlight = 800 })
	link{0, 80 * time.Millisecond, 100_000}.carry(s)
	for range 800 {
		s.deliver(broker.Delivery{}, 1)
	}
	return s, s.sent(800)
}

func TestWindowShrinksWhenItsOutputSlowsDown(t *testing.T) {
	s, sends := grown(t)
	for i := range 5 {
		s.now = s.now.Add(time.Second)
		s.answer(sends[i:i+1], confirm)
	}
	s.wantLimit(100)
}

func TestGrownWindowIsNotSentOneAtATimeAfterAnOversizedMessage(t *testing.T) {
	s, sends := grown(t)
	s.answer(sends, broker.Unknown(broker.ChannelClosed, "closed"))
	s.now = s.now.Add(time.Minute)
	s.answer(s.sent(1), broker.Declined(broker.Oversized, "too large"))
	roundTrips := 0
	for sends := s.take(); len(sends) > 0; sends = s.take() {
		s.answer(sends, confirm)
		roundTrips++
	}
	if s.source.unsettled > 0 || roundTrips > 20 {
		t.Errorf("%d are unsettled after %d round trips", s.source.unsettled, roundTrips)
	}
}
