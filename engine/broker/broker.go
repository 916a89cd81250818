// Package broker declares what the engine needs of a message broker: a [Broker]
// with its [Source], [Output] and [RetryQueues], and the [Evidence] that a publish ends in.
// An adapter implements these and nothing else, apart from the store.
//
// It may import message and config.
package broker

import (
	"context"

	"wasmrouter/engine/config"
)

// Broker is one server or cluster. It connects when it is first used.
type Broker interface {
	// Source returns where one of the plan's routes reads.
	Source(route *config.Route) Source
	// Output returns where a route publishes for one entry of its `to`.
	Output(route *config.Route, to config.Output) Output
	// Close closes the connections.
	Close()
}

// Endpoint is a source, an output or the store.
type Endpoint interface {
	// Prepare creates what `create = true` asks for, and checks what is there.
	// Its error is a *ConfigError if waiting will not help.
	Prepare(ctx context.Context) error
	// Inspect reports what the broker shows of the endpoint. It changes nothing.
	Inspect(ctx context.Context) (Capabilities, error)
	// CheckAccess logs in on each connection that a running route would use, and tries the permissions
	// that it would need, as far as that changes nothing. It fails if the route could not flow.
	CheckAccess(ctx context.Context) error
}
