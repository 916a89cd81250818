package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/store"
)

const (
	// countTimeout keeps a broker that is down from delaying status or a scrape.
	countTimeout = 2 * time.Second
	// countLife keeps frequent scrapes from loading the brokers.
	countLife = 2 * time.Second
)

// counts are the figures that the brokers keep, and that are the same for all replicas.
type counts struct {
	// backlog and retrying lack a route whose broker did not answer.
	backlog  map[string]uint64
	retrying map[string]uint64
	parked   []store.Group
	storeErr error
	// storeFull is set only by gauges.read.
	storeFull bool
}

func (d *deployment) count(ctx context.Context) *counts {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	c := &counts{backlog: map[string]uint64{}, retrying: map[string]uint64{}}
	var mu sync.Mutex
	// Each broker has its own turns, so that one that is silent hides no other's figures.
	var group sync.WaitGroup
	group.Go(func() { c.parked, _, c.storeErr = d.lot.Groups(ctx, parking.Selection{}, 0) })
	for _, conf := range d.plan.Brokers {
		group.Go(func() {
			var turns errgroup.Group
			turns.SetLimit(preparing)
			countEach := func(into map[string]uint64, count func(broker.Source, context.Context) (uint64, error)) {
				for _, route := range d.plan.Routes {
					if route.From.Broker != conf {
						continue
					}
					turns.Go(func() error {
						if n, err := count(d.source(route), ctx); err == nil {
							mu.Lock()
							defer mu.Unlock()
							into[route.Rules.Name] = n
						}
						return nil
					})
				}
			}
			// Backlogs go first, because a count of retries takes more requests and may wait for the store.
			countEach(c.backlog, broker.Source.Backlog)
			countEach(c.retrying, broker.Source.Retrying)
			_ = turns.Wait() // a count that failed is left out
		})
	}
	group.Wait()
	return c
}

func (c *counts) parkedOf(route string) (n uint64) {
	for _, g := range c.parked {
		if g.Route == route {
			n += g.Count
		}
	}
	return n
}

// gauges keeps the latest counts for a while.
type gauges struct {
	mu     sync.Mutex
	latest *counts
	at     time.Time
}

func (g *gauges) read(ctx context.Context, d *deployment) *counts {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.latest == nil || time.Since(g.at) > countLife {
		var full bool
		var probe sync.WaitGroup
		probe.Go(func() { full = d.store.Full(ctx) != "" })
		g.latest = d.count(ctx)
		probe.Wait()
		g.latest.storeFull = full
		g.at = time.Now()
	}
	return g.latest
}
