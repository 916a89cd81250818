package broker

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

const testGrace = time.Minute

// gateFixture is a gate with a window of 10 over a session that has delivered tags 1 to 3.
type gateFixture struct {
	*GatedSession
	t     *testing.T
	inner *SessionQueue
}

func inGate(t *testing.T, test func(f gateFixture)) {
	synctest.Test(t, func(t *testing.T) {
		inner := NewSessionQueue()
		inner.Deliver(&Delivery{Tag: 1}, &Delivery{Tag: 2}, &Delivery{Tag: 3})
		gate := NewGatedSession(inner, testGrace)
		gate.SetDemand(Demand{Limit: 10, Share: Window{Messages: 10, Bytes: WindowBytes}})
		test(gateFixture{gate, t, inner})
	})
}

// want passes what the gate admits within a second, each with that growth, and checks their tags or the event that came instead.
func (f gateFixture) want(growth Growth, want string) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
	defer cancel()
	event, _ := f.Receive(ctx)
	got := fmt.Sprintf("%T", event)
	if received, ok := event.(Received); ok {
		var tags []uint64
		for i := 0; i < len(received.Deliveries) && f.Admits(i); i++ {
			f.Passed(received.Deliveries[i].Tag, growth)
			tags = append(tags, received.Deliveries[i].Tag)
		}
		f.Remove(len(tags))
		got = fmt.Sprint(tags)
	}
	if got != want {
		f.t.Fatalf("got %s, want %s", got, want)
	}
}

func TestGateCountsGrowth(t *testing.T) {
	for _, growth := range []Growth{{Messages: 4}, {Bytes: WindowBytes / 2}} {
		inGate(t, func(f gateFixture) {
			f.inner.Report(Exhausted{})
			f.want(growth, "[1 2]")
			f.want(growth, "<nil>")
			time.AfterFunc(time.Millisecond, func() { f.Settle([]Settlement{{Tag: 1}}) })
			f.want(growth, "[3]")
			f.want(growth, "broker.Exhausted")
		})
	}
}

func TestFullGateShowsTheSessionsEnd(t *testing.T) {
	inGate(t, func(f gateFixture) {
		f.want(Growth{Messages: 100}, "[1]")
		f.inner.Serve(func() error { return errors.New("cut") })
		f.want(Growth{}, "broker.Ended")
	})
}

func TestFullGatePassesADeliveryNearItsLimit(t *testing.T) {
	inGate(t, func(f gateFixture) {
		f.want(Growth{Messages: 100}, "[1]")
		f.inner.Deliver(&Delivery{Tag: 4, Limited: true, Redelivered: true, DeliveriesLeft: 1}, &Delivery{Tag: 5})
		f.want(Growth{}, "[2 3 4]")
	})
}

func TestGateEndsALongDrain(t *testing.T) {
	inGate(t, func(f gateFixture) {
		f.want(Growth{Messages: 100}, "[1]")
		f.SetDemand(Demand{Stop: true})
		f.inner.Report(Exhausted{})
		f.Settle([]Settlement{{Tag: 1}})
		f.want(Growth{Messages: 100}, "[2]")
		time.Sleep(testGrace + time.Second) // on the bubble's clock
		f.Settle([]Settlement{{Tag: 2}})
		f.want(Growth{}, "broker.Exhausted")
	})
}
