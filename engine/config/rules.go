package config

import (
	"fmt"
	"slices"
	"time"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/expr/edit"
)

// Rules are one route as the routes file declares it, without its brokers.
type Rules struct {
	// Deployment is the store's name. It keeps deployments' duplicate keys apart.
	Deployment string
	Name       string
	// OriginFromHeaders means that the route reads dead letters from RabbitMQ, whose origin and death an application may have written.
	OriginFromHeaders bool
	// Origin and Error are from.origin and from.error. Each is nil if the route does not set it.
	Origin, Error *expr.Expression
	// Split is nil for a route that does not split its messages.
	Split *expr.Expression
	// Outputs are in the order of the file.
	Outputs       []OutputRule
	DropUnmatched bool
	IgnoreFrom    []string

	// Attempts includes the first. The last of Delays repeats.
	Attempts int
	Delays   []time.Duration

	InFlight int
	// MaxInFlight is how far the window may grow over a long round trip. It is 0 if the window is fixed at InFlight.
	MaxInFlight int
	// Ordered is set by `ordered` and by `order_by`. OrderBy is nil if all messages have one key.
	Ordered      bool
	OrderBy      *expr.Expression
	Rate         Rate
	DrainTimeout time.Duration
	// NativeDeadLetter rejects to the source queue's dead-letter exchange in place of parking.
	NativeDeadLetter bool
}

// OutputRule says which messages an output gets, and at what address.
type OutputRule struct {
	Name string
	// When is nil for an output that takes everything.
	When      *expr.Condition
	Otherwise bool
	Rate      Rate
	Hold      HoldScope
	// WaitsForMissing goes with HoldAddress, except in an operation, which parks a message whose address is missing.
	WaitsForMissing bool
	// DedupeBy is nil unless the user asks for repeats to be merged.
	DedupeBy *expr.Expression
	// Address is the subject, the routing key or the queue.
	Address expr.Template
	// Edits is nil for an output that has no headers, set or remove.
	Edits *edit.Edits
	// Exchange is the exchange of a RabbitMQ output. It is the zero Template for any other output.
	Exchange expr.Template
}

// Scope keeps the duplicate keys of one purpose apart from all others.
func (r *Rules) Scope(purpose, output string) string {
	return fmt.Sprintf("%s\x00%s\x00%s\x00%s", r.Deployment, r.Name, purpose, output)
}

// MayReadBody reports whether the route has an expression, an edit or a placeholder whose cost can grow with the body.
func (r *Rules) MayReadBody() bool {
	return r.Origin != nil || r.Error != nil || r.Split != nil || r.OrderBy != nil || slices.ContainsFunc(r.Outputs, func(o OutputRule) bool {
		return o.When != nil || o.DedupeBy != nil || o.Edits != nil || o.Address.ReadsContent() || o.Exchange.ReadsContent()
	})
}

// OrderKeyPath is the key that makes the route ordered, for errors to name.
func (r *Rules) OrderKeyPath() string {
	if r.OrderBy != nil {
		return "routes." + r.Name + ".order_by"
	}
	return "routes." + r.Name + ".ordered"
}

// HasRate reports whether the route or one of its outputs has a rate.
func (r *Rules) HasRate() bool {
	return r.Rate > 0 || slices.ContainsFunc(r.Outputs, func(o OutputRule) bool { return o.Rate > 0 })
}

// MayDefer reports whether the route may send messages back to wait for one of DeferralDelays.
func (r *Rules) MayDefer() bool {
	return !r.Ordered && slices.ContainsFunc(r.Outputs, func(o OutputRule) bool { return o.Hold == HoldAddress })
}

// RequeueDelay is how long a message that is moved to the tail of its queue waits in a retry queue.
func (r *Rules) RequeueDelay() time.Duration { return min(slices.Min(r.Delays), time.Second) }

// OutputIndex returns the index of an output in Outputs, or -1.
func (r *Rules) OutputIndex(name string) int {
	return slices.IndexFunc(r.Outputs, func(o OutputRule) bool { return o.Name == name })
}

// LargestWindow is the most that the route can ever ask of its source.
func (r *Rules) LargestWindow() int { return max(r.InFlight, r.MaxInFlight) }
