package route

import (
	"sync"
	"time"

	"wasmrouter/engine/broker"
)

// StandardMemoryLimit is the memory limit for which the budget is one broker.LargestWindow.
const StandardMemoryLimit = 256 << 20

const (
	// sharePeriod is how often shares are worked out, and how often one may grow.
	sharePeriod = 100 * time.Millisecond
	// shareGrowth is the most by which a share is multiplied in one period.
	shareGrowth = 4
	// busyFor is how long a route counts as busy after it has used half its minimum share.
	busyFor = 2 * time.Second
	// minShareMessages lets a route go on with other messages while a few are slow.
	minShareMessages = 16
)

// Budget bounds the unsettled messages of all the routes of a process, in number and in bytes. Shares are fractions of it.
//
// Each of n routes may always use 1/n, so that an idle one can begin at once. A route that uses half of that
// is busy. The busy routes have the same share, which is the largest that the budget allows, given how much each is using.
type Budget struct {
	total broker.Window

	mu      sync.Mutex
	entries map[*BudgetEntry]struct{}
	// busyShare is as of sharedAt.
	busyShare float64
	sharedAt  time.Time
}

// NewBudget returns the budget of a process that may use so many bytes of memory.
func NewBudget(memoryLimit int64) *Budget {
	total := broker.LargestWindow.Times(float64(memoryLimit) / StandardMemoryLimit)
	return &Budget{total: total, entries: map[*BudgetEntry]struct{}{}}
}

// BudgetEntry is one route's entry in a Budget. One goroutine uses it at a time.
type BudgetEntry struct {
	budget *Budget
	// total is the budget, with room for the route's in_flight if that is larger.
	total broker.Window

	// The budget's lock guards the fields below. used, peak and share are fractions of total.
	used float64
	// peak is the most that was used since peakAt.
	peak   float64
	peakAt time.Time
	share  float64
	// shareAt is when share was last worked out, and busy what the route was then.
	shareAt time.Time
	busy    bool
}

// NewEntry returns the entry of a route. It counts from Join to Leave, and only then may Share be called.
func (b *Budget) NewEntry(inFlight int) *BudgetEntry {
	e := &BudgetEntry{budget: b, total: b.total}
	if inFlight > broker.LargestWindow.Messages {
		e.total.Messages = b.total.Messages * inFlight / broker.LargestWindow.Messages
	}
	return e
}

// Join adds the route to the budget. It counts as busy at first, so that the routes that start soonest do not take the share of the others.
func (e *BudgetEntry) Join(now time.Time) {
	e.budget.mu.Lock()
	defer e.budget.mu.Unlock()
	e.budget.entries[e] = struct{}{}
	e.peak, e.peakAt = 1, now
}

// Leave removes the route from the budget.
func (e *BudgetEntry) Leave() {
	e.budget.mu.Lock()
	defer e.budget.mu.Unlock()
	delete(e.budget.entries, e)
}

// Share takes note of what the route has unsettled now, and returns how much it may have.
func (e *BudgetEntry) Share(unsettled broker.Window, now time.Time) broker.Window {
	b := e.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	e.used = unsettled.FractionOf(e.total)
	if e.used >= e.recentUse(now) {
		e.peak, e.peakAt = e.used, now
	}
	if now.Sub(e.shareAt) >= sharePeriod {
		e.share, e.shareAt = b.nextShare(e, now), now
	}
	share := e.total.Times(e.share)
	share.Messages = max(share.Messages, minShareMessages)
	return share
}

// recentUse is the most that the route has used within busyFor.
func (e *BudgetEntry) recentUse(now time.Time) float64 {
	if now.Sub(e.peakAt) > busyFor {
		return e.used
	}
	return e.peak
}

func (b *Budget) minimumShare() float64 { return 1 / float64(len(b.entries)) }

func (b *Budget) isBusy(e *BudgetEntry, now time.Time) bool {
	return e.recentUse(now) >= b.minimumShare()/2
}

func (b *Budget) nextShare(e *BudgetEntry, now time.Time) float64 {
	wasBusy := e.busy
	e.busy = b.isBusy(e, now)
	if !e.busy || !wasBusy {
		return b.minimumShare() // for one more period, in which the routes that became busy together are all counted
	}
	if now.Sub(b.sharedAt) >= sharePeriod {
		b.busyShare, b.sharedAt = b.findBusyShare(now), now
	}
	return max(b.minimumShare(), min(b.busyShare, shareGrowth*e.share))
}

// findBusyShare finds, by bisection, the largest share with which the busy routes would stay within the budget.
// A route is expected to take no more than twice what it has been using. One that holds more than the share keeps that.
func (b *Budget) findBusyShare(now time.Time) float64 {
	var busy []*BudgetEntry
	for e := range b.entries {
		if b.isBusy(e, now) {
			busy = append(busy, e)
		}
	}
	fits := func(share float64) bool {
		sum := 0.0
		for _, e := range busy {
			sum += max(e.used, min(share, 2*e.recentUse(now)))
		}
		return sum <= 1
	}
	if fits(1) {
		return 1
	}
	low, high := 0.0, 1.0
	for range 16 {
		if middle := (low + high) / 2; fits(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}
