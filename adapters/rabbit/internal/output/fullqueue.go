package output

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// bindingsLifetime is how long a look at an exchange's bindings shows that none is for only some of the output's keys.
const bindingsLifetime = 2 * time.Second

// markWholeOutput marks the nacks among the results if the queue that is full is known to get every message.
// A nack does not name its queue, so that must be so of all the queues, which only the management API can show.
func (p *publisher) markWholeOutput(ctx context.Context) {
	var asked, whole bool
	for i := range p.results {
		e := &p.results[i].Evidence
		if e.Cause != broker.Nacked {
			continue
		}
		if !asked {
			asked, whole = true, p.route.HoldsAddressesAt(p.conf.Key) && p.everyQueueTakesAll(ctx)
		}
		e.WholeOutput = whole
	}
}

// everyQueueTakesAll looks at the bindings again before it says yes, since a tenant's queue may have been bound meanwhile.
func (p *publisher) everyQueueTakesAll(ctx context.Context) bool {
	seen, keys := p.lastSeen.Load(), p.conf.Address.Pattern()
	switch {
	case seen == nil:
		return false
	case seen.ExchangeType == amqp.ExchangeFanout:
		return true
	case !seen.EveryQueueTakes(keys):
		return false
	case time.Since(p.bindingsSeenAt) < bindingsLifetime:
		return p.bindingsSeen
	}
	ctx, cancel := context.WithTimeout(ctx, bindingsLifetime)
	defer cancel()
	seen, err := p.destinations(ctx)
	p.bindingsSeenAt, p.bindingsSeen = time.Now(), err == nil
	if err != nil {
		return false
	}
	p.lastSeen.Store(seen)
	return seen.EveryQueueTakes(keys)
}
