package deployment

import (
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
	Config *config.Route
	// BrokerSource is the route's Source with the methods that routing does not need.
	BrokerSource broker.Source

	// guests has the module of each of Config.Guests().
	guests []*sandbox.Guest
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
	r := &Route{Config: conf, BrokerSource: d.Source(conf), guests: d.modules(conf)}
	r.Route = &route.Route{
		Rules: &conf.Rules, Source: r.BrokerSource, Outputs: d.outputs(conf), Parker: d.Parked, Guests: d.guestsByRole(conf),
		Attempts: attempts.Store{Bucket: d.Store.Attempts(), Route: conf.Rules.Name},
		Log:      d.Log.With("route", conf.Rules.Name),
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
func (r *Route) GuestReports() (all []cluster.GuestReport) {
	for i, guest := range r.Config.Guests() {
		all = append(all, cluster.GuestReport{Guest: guest.Name, SHA256: r.guests[i].Digest()})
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
func (d *Deployment) Unchanged(running *Route, conf *config.Route) bool {
	return running.Rules.Name == conf.Rules.Name && running.Config.Fingerprint() == conf.Fingerprint() &&
		slices.Equal(running.guests, d.modules(conf))
}
