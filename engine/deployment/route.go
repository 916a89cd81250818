package deployment

import (
	"context"
	"log/slog"
	"slices"

	"wasmrouter/engine/attempts"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/route"
	"wasmrouter/engine/sandbox"
)

// Route is an assembled route, with what it was assembled from.
type Route struct {
	*route.Route
	// BrokerSource is the route's Source with the methods that routing does not need.
	BrokerSource broker.Source
	Assembly     *Assembly
}

// Assembly is what a route or a request was assembled from.
type Assembly struct {
	Config  *config.Route
	Source  broker.Endpoint
	Outputs []broker.Endpoint
	Log     *slog.Logger

	// guests has the module of each of Config.Guests().
	guests []*sandbox.Guest
}

func (d *Deployment) assemble(conf *config.Route, source broker.Endpoint, outputs []broker.Endpoint) *Assembly {
	return &Assembly{Config: conf, Source: source, Outputs: outputs, Log: d.Log.With("route", conf.Rules.Name), guests: d.modules(conf)}
}

// Prepare prepares the source and every output, and joins their errors.
func (a *Assembly) Prepare(ctx context.Context) error {
	return route.PrepareAll(ctx, a.Source.Prepare, a.Outputs)
}

// Source returns where one of the plan's routes reads.
func (d *Deployment) Source(conf *config.Route) broker.Source {
	return d.brokers[conf.From.Broker].Source(conf)
}

func (d *Deployment) outputs(conf *config.Route) (outputs []broker.Output) {
	for _, to := range conf.To {
		outputs = append(outputs, d.brokers[to.Broker].Output(conf, to))
	}
	return outputs
}

// Route assembles one of the plan's routes. LoadGuests must have succeeded.
func (d *Deployment) Route(conf *config.Route) *Route {
	source, outputs := d.Source(conf), d.outputs(conf)
	r := &Route{BrokerSource: source, Assembly: d.assemble(conf, source, asEndpoints(outputs))}
	r.Route = &route.Route{
		Rules: &conf.Rules, Source: source, Outputs: outputs, Parker: d.Parked, Guests: d.guestsByRole(conf),
		Attempts: attempts.Store{Bucket: d.Store.Attempts(), Route: conf.Rules.Name},
		Log:      r.Assembly.Log, Tracer: route.TracerFor(d.Tracing, conf),
	}
	return r
}

func (d *Deployment) modules(conf *config.Route) (modules []*sandbox.Guest) {
	for _, guest := range conf.Guests() {
		modules = append(modules, d.guests[guest])
	}
	return modules
}

func (d *Deployment) guestsByRole(conf *config.Route) pipeline.Guests {
	guests := pipeline.Guests{Transform: d.transformer(conf.Transform)}
	for _, to := range conf.To {
		guests.OutputTransforms = append(guests.OutputTransforms, d.transformer(to.Transform))
	}
	if conf.Classify != nil {
		guests.Classifier = d.guests[conf.Classify]
	}
	if conf.DeadLetterPolicy != nil {
		guests.Policy = d.guests[conf.DeadLetterPolicy]
	}
	return guests
}

func (d *Deployment) transformer(conf *config.Guest) pipeline.Transformer {
	if conf == nil {
		return nil
	}
	return d.guests[conf]
}

// GuestReports returns the modules that the route runs.
func (a *Assembly) GuestReports() (all []cluster.GuestReport) {
	for i, guest := range a.Config.Guests() {
		all = append(all, cluster.GuestReport{Guest: guest.Name, SHA256: a.guests[i].Digest()})
	}
	return all
}

// brokersOf returns the broker of a route's source, and that of each output.
func brokersOf(route *config.Route) []*config.Broker {
	brokers := []*config.Broker{route.From.Broker}
	for _, to := range route.To {
		brokers = append(brokers, to.Broker)
	}
	return brokers
}

// Unchanged reports whether a route of an earlier deployment has the same settings and guests as conf has in d.
func (d *Deployment) Unchanged(running *Assembly, conf *config.Route) bool {
	return running.Config.Rules.Name == conf.Rules.Name && running.Config.Fingerprint() == conf.Fingerprint() &&
		slices.Equal(running.guests, d.modules(conf))
}
