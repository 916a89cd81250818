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

	mu     sync.Mutex
	claims map[*Claim]struct{}
	// busyShare is as of sharedAt.
	busyShare float64
	sharedAt  time.Time
}

// NewBudget returns the budget of a process that may use so many bytes of memory.
func NewBudget(memoryLimit int64) *Budget {
	total := broker.LargestWindow.Times(float64(memoryLimit) / StandardMemoryLimit)
	return &Budget{total: total, claims: map[*Claim]struct{}{}}
}

// Claim is one route's part of a Budget. One goroutine uses it at a time.
type Claim struct {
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

// NewClaim returns the claim of a route. It counts from Join to Leave, and only then may Share be called.
func (b *Budget) NewClaim(inFlight int) *Claim {
	c := &Claim{budget: b, total: b.total}
	if inFlight > broker.LargestWindow.Messages {
		c.total.Messages = b.total.Messages * inFlight / broker.LargestWindow.Messages
	}
	return c
}

// Join adds the route to the budget. It counts as busy at first, so that the routes that start soonest do not take the share of the others.
func (c *Claim) Join(now time.Time) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.budget.claims[c] = struct{}{}
	c.peak, c.peakAt = 1, now
}

// Leave removes the route from the budget.
func (c *Claim) Leave() {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	delete(c.budget.claims, c)
}

// Share takes note of what the route has unsettled now, and returns how much it may have.
func (c *Claim) Share(unsettled broker.Window, now time.Time) broker.Window {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	c.used = unsettled.FractionOf(c.total)
	if c.used >= c.recentUse(now) {
		c.peak, c.peakAt = c.used, now
	}
	if now.Sub(c.shareAt) >= sharePeriod {
		c.share, c.shareAt = b.nextShare(c, now), now
	}
	share := c.total.Times(c.share)
	share.Messages = max(share.Messages, minShareMessages)
	return share
}

// recentUse is the most that the route has used within busyFor.
func (c *Claim) recentUse(now time.Time) float64 {
	if now.Sub(c.peakAt) > busyFor {
		return c.used
	}
	return c.peak
}

func (b *Budget) minimumShare() float64 { return 1 / float64(len(b.claims)) }

func (b *Budget) isBusy(c *Claim, now time.Time) bool { return c.recentUse(now) >= b.minimumShare()/2 }

func (b *Budget) nextShare(c *Claim, now time.Time) float64 {
	wasBusy := c.busy
	c.busy = b.isBusy(c, now)
	if !c.busy || !wasBusy {
		return b.minimumShare() // for one more period, in which the routes that became busy together are all counted
	}
	if now.Sub(b.sharedAt) >= sharePeriod {
		b.busyShare, b.sharedAt = b.findBusyShare(now), now
	}
	return max(b.minimumShare(), min(b.busyShare, shareGrowth*c.share))
}

// findBusyShare finds, by bisection, the largest share with which the busy routes would stay within the budget.
// A route is expected to take no more than twice what it has been using. One that holds more than the share keeps that.
func (b *Budget) findBusyShare(now time.Time) float64 {
	var busy []*Claim
	for c := range b.claims {
		if b.isBusy(c, now) {
			busy = append(busy, c)
		}
	}
	fits := func(share float64) bool {
		sum := 0.0
		for _, c := range busy {
			sum += max(c.used, min(share, 2*c.recentUse(now)))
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
