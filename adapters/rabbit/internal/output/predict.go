package output

import (
	"context"
	"slices"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// predict rates the output as it will be once the things that setup found missing are there.
func (o *Output) predict(ctx context.Context, found broker.Capabilities, presence connection.Presence, setup *connection.Setup) (broker.Capabilities, error) {
	if presence == connection.ToBeCreated {
		found.Summary += " (to be created)"
	}
	destinations, err := o.predictDestinations(ctx, presence, setup)
	if err != nil {
		return o.unverified(found, err)
	}
	rated, err := o.rate(found, destinations)
	if err != nil || presence == connection.Present && len(setup.Queues) == 0 {
		return rated, err
	}
	// How many members a new queue gets does not show before it exists.
	found.Unverified = true
	if o.conf.Require == config.Replicated && len(setup.Queues) > 0 {
		found.Facts = append(found.Facts, `a new queue is "replicated" only if the broker is a cluster, which does not show before the queue exists`)
	}
	return found, nil
}

func (o *Output) predictDestinations(ctx context.Context, presence connection.Presence, setup *connection.Setup) (*management.Destinations, error) {
	if o.conf.Exchange == "" {
		queue, err := o.api.NewQueue(ctx, o.conf.Address.String())
		return &management.Destinations{Queues: []*management.Queue{queue}}, err
	}
	destinations := &management.Destinations{}
	var err error
	if presence == connection.ToBeCreated {
		destinations.ExchangeType = setup.Exchanges[0].Type // the output's own is checked first
	} else {
		destinations, err = o.destinations(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, b := range setup.Bindings {
		if b.Exchange != o.conf.Exchange {
			continue
		}
		find := o.api.Queue
		if slices.Contains(setup.Queues, b.Queue) {
			find = o.api.NewQueue
		}
		queue, err := find(ctx, b.Queue)
		if err != nil {
			return nil, err
		}
		destinations.AddBinding(queue, b.RoutingKey, o.fixedKey())
	}
	return destinations, nil
}
