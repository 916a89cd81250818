package deployment

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

// countTimeout keeps a broker that is down from delaying status or a scrape.
const countTimeout = 2 * time.Second

// Counts are the figures that the brokers keep, and that are the same for all replicas.
type Counts struct {
	// Backlog and Retrying are by route. They lack a route whose broker did not answer.
	Backlog  map[string]uint64
	Retrying map[string]uint64
	// Parked is valid unless StoreErr is set.
	Parked   []store.Group
	StoreErr error
	// StoreFull names the limit that the store has reached, or is empty.
	StoreFull string
}

// Count asks the brokers and the store for their figures.
func (d *Deployment) Count(ctx context.Context) *Counts {
	c := &Counts{Backlog: map[string]uint64{}, Retrying: map[string]uint64{}}
	if !d.Plan.HasStore() {
		return c // only routes have figures, and they need a store
	}
	var group sync.WaitGroup
	group.Go(func() { c.StoreFull = d.Store.Full(ctx) })
	limited, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	group.Go(func() { c.Parked, _, c.StoreErr = d.Parked.Groups(limited, parking.Selection{}, 0) })
	var mu sync.Mutex
	// Each broker has its own limit on calls, so that one that does not answer hides no other's figures.
	for _, conf := range d.Plan.Brokers {
		group.Go(func() {
			var calls errgroup.Group
			calls.SetLimit(MaxParallelCalls)
			countEach := func(into map[string]uint64, count func(broker.Source, context.Context) (uint64, error)) {
				for _, route := range d.Plan.Routes {
					if route.From.Broker != conf {
						continue
					}
					calls.Go(func() error {
						if n, err := count(d.Source(route), limited); err == nil {
							mu.Lock()
							defer mu.Unlock()
							into[route.Rules.Name] = n
						}
						return nil
					})
				}
			}
			// Backlogs go first, because a count of retries takes more requests and may wait for the store.
			countEach(c.Backlog, broker.Source.Backlog)
			countEach(c.Retrying, broker.Source.Retrying)
			_ = calls.Wait() // a count that failed is left out
		})
	}
	group.Wait()
	return c
}
