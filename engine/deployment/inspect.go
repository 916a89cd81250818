package deployment

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// SourcePart and StorePart name a route's source and the store by their keys in the routes file.
const (
	SourcePart = "from"
	StorePart  = "store"
)

// OutputPart names a route's output by its key in the routes file.
func OutputPart(name string) string { return "to." + name }

// Inspection is what a broker shows of one source, one output or the store.
type Inspection struct {
	Route  string `json:"route,omitempty"`
	Part   string `json:"part"`
	Broker string `json:"broker"`
	broker.Capabilities
	// Err is why the part is not ready, and Error is its text.
	Err   error  `json:"-"`
	Error string `json:"error,omitempty"`
}

// Inspect inspects the source and the outputs of each route, and last the store, and tries the access
// that each needs. It changes nothing on the brokers.
func (d *Deployment) Inspect(ctx context.Context, routes []*config.Route) (all []*Inspection, errs []error) {
	var group errgroup.Group
	group.SetLimit(MaxParallelCalls)
	inspect := func(route, part string, on *config.Broker, endpoint broker.Endpoint) {
		result := &Inspection{Route: route, Part: part, Broker: on.Name}
		all = append(all, result)
		group.Go(func() error {
			found, err := endpoint.Inspect(ctx)
			if err == nil {
				result.Capabilities, err = found, endpoint.CheckAccess(ctx)
			}
			if err != nil {
				result.Err, result.Error = err, Describe(err)
			}
			return nil
		})
	}
	for _, conf := range routes {
		source, outputs := d.endpoints(conf)
		inspect(conf.Rules.Name, SourcePart, conf.From.Broker, source)
		for i, output := range outputs {
			inspect(conf.Rules.Name, OutputPart(conf.Rules.Outputs[i].Name), conf.To[i].Broker, output)
		}
	}
	if d.Plan.HasStore() {
		inspect("", StorePart, d.Plan.Store.Broker, d.Store)
	}
	_ = group.Wait() // each inspection has its own error
	for _, result := range all {
		if result.Err != nil {
			errs = append(errs, result.Err)
		}
	}
	return all, errs
}

// PoliciesUnseen reports whether a broker has policies that the router cannot read.
func PoliciesUnseen(conf *config.Broker) bool {
	return conf.Kind == config.Rabbit && conf.ManagementURL == ""
}

// BrokersWithUnseenPolicies names those of a route's brokers for which PoliciesUnseen holds. A request is
// not promised to be kept, so no policy puts it at risk.
func BrokersWithUnseenPolicies(route *config.Route) (names []string) {
	if route.Request != nil {
		return nil
	}
	for _, conf := range brokersOf(route) {
		if PoliciesUnseen(conf) && !slices.Contains(names, conf.Name) {
			names = append(names, conf.Name)
		}
	}
	return names
}
