package admin

import (
	"cmp"
	"context"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/deployment"
)

// LiveCheck is what the brokers show of a deployment.
type LiveCheck struct {
	// Parts has each route's source and outputs, and last the store.
	Parts []*deployment.Inspection
	// Guarantees is by route.
	Guarantees map[string]Guarantee
}

// Guarantee sums up one route, which is as strong as its weakest output.
type Guarantee struct {
	// NotReady means that the route would not flow, and that the other fields say nothing.
	NotReady   bool
	Level      config.Level
	Unverified bool
	// Risks counts the different broker settings that can discard or stall the route's messages.
	Risks int
	// Request is set for a route that carries requests. It has no Level.
	Request *config.Request
}

// Check loads the guests, which is all that is left to validate without a broker once the plan has loaded.
func (a *Admin) Check(ctx context.Context) error { return a.Deployment.LoadGuests(ctx) }

// CheckLive inspects the brokers and tries the access that a run needs, and changes nothing. It always returns the result, with an error if a part is not ready.
func (a *Admin) CheckLive(ctx context.Context) (LiveCheck, error) {
	d := a.Deployment
	parts, errs := d.Inspect(ctx, d.Plan.All())
	check := LiveCheck{Parts: parts, Guarantees: map[string]Guarantee{}}
	for _, route := range d.Plan.All() {
		guarantee := guaranteeOf(route.Rules.Name, parts)
		guarantee.Request = route.Request
		check.Guarantees[route.Rules.Name] = guarantee
	}
	if len(errs) == 0 {
		return check, nil
	}
	return check, cmp.Or(d.FileErrors(errs...), fmt.Errorf("%d of %d sources, outputs and stores are not ready", len(errs), len(parts)))
}

func guaranteeOf(route string, parts []*deployment.Inspection) Guarantee {
	g, risks := Guarantee{Level: config.Replicated}, map[broker.Risk]bool{}
	for _, part := range parts {
		if part.Route != route {
			continue
		}
		if part.Err != nil {
			return Guarantee{NotReady: true}
		}
		if part.Level != "" { // a source has none
			g.Unverified = g.Unverified || part.Unverified
			if !part.Level.AtLeast(g.Level) {
				g.Level = part.Level
			}
		}
		for _, risk := range part.Risks {
			risks[risk] = true // two outputs may reach one queue
		}
	}
	g.Risks = len(risks)
	return g
}
