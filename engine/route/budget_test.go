package route

import (
	"testing"
	"time"

	"wasmrouter/engine/broker"
)

// appetite says how much of its share a route uses.
type appetite func(share broker.Window) broker.Window

func idle(broker.Window) broker.Window { return broker.Window{} }

func smallMessages(share broker.Window) broker.Window {
	return broker.Window{Messages: share.Messages, Bytes: share.Messages}
}

func largeMessages(share broker.Window) broker.Window {
	return broker.Window{Messages: 1, Bytes: share.Bytes}
}

// holding is a route that has so many messages, whatever its share.
func holding(messages int) appetite {
	return func(broker.Window) broker.Window { return broker.Window{Messages: messages} }
}

type budgetFixture struct {
	entries []*BudgetEntry
	shares  []broker.Window
	now     time.Time
}

func newBudgetFixture(memoryLimit int64, routes, inFlight int) *budgetFixture {
	f, budget := &budgetFixture{shares: make([]broker.Window, routes), now: time.Now()}, NewBudget(memoryLimit)
	for range routes {
		entry := budget.NewEntry(inFlight)
		entry.Join(f.now)
		f.entries = append(f.entries, entry)
	}
	return f
}

// run lets the first routes have those appetites for a while, and the others be idle. It returns the most that they used together.
func (f *budgetFixture) run(appetites ...appetite) (most float64) {
	for range 200 {
		f.now = f.now.Add(sharePeriod / 2)
		sum := 0.0
		for i, entry := range f.entries {
			used := idle(f.shares[i])
			if i < len(appetites) {
				used = appetites[i](f.shares[i])
			}
			f.shares[i] = entry.Share(used, f.now)
			sum += used.FractionOf(entry.total)
		}
		most = max(most, sum)
	}
	return most
}

func (f *budgetFixture) want(t *testing.T, route, messages int) {
	t.Helper()
	if got := f.shares[route].Messages; got < messages*95/100 || got > messages {
		t.Errorf("route %d may have %d messages, want %d or a little less", route, got, messages)
	}
}

func TestBusyRoutesShareWhatTheOthersLeave(t *testing.T) {
	all := broker.LargestWindow.Messages
	f := newBudgetFixture(StandardMemoryLimit, 64, 1024)
	f.run(smallMessages)
	f.want(t, 0, all)
	f.want(t, 1, all/64)

	f.run(smallMessages, largeMessages, smallMessages, smallMessages)
	for route := range 4 {
		f.want(t, route, all/4)
	}

	f.run(smallMessages, holding(all/32)) // it may come to use twice that
	f.want(t, 0, all-all/16)
	f.want(t, 2, all/64)

	f.run(smallMessages, smallMessages, holding(all/2)) // as behind an output that is down
	f.want(t, 0, all/4)
}

func TestRoutesThatBecomeBusyTogetherStayWithinTheBudget(t *testing.T) {
	f := newBudgetFixture(StandardMemoryLimit, 50, 1024)
	f.run()
	var appetites []appetite
	for range f.entries {
		appetites = append(appetites, smallMessages)
	}
	if most := f.run(appetites...); most > 1.1 {
		t.Errorf("the routes used %.2f of the budget", most)
	}
}

func TestBudgetFollowsTheMemoryLimitAndTheRoutes(t *testing.T) {
	f := newBudgetFixture(StandardMemoryLimit/4, 2, 1024)
	f.run()
	if want := broker.LargestWindow.Times(1.0 / 8); f.shares[0] != want {
		t.Errorf("the share is %+v, want %+v", f.shares[0], want)
	}
	f.entries[1].Leave()
	f.entries = f.entries[:1]
	f.run()
	f.want(t, 0, broker.LargestWindow.Messages/4)
}

func TestLoneRouteGetsAnInFlightAboveTheBudget(t *testing.T) {
	f := newBudgetFixture(StandardMemoryLimit, 1, 20_000)
	f.run()
	f.want(t, 0, 20_000)
}
