package deployment

import (
	"wasmrouter/engine/attempts"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/route"
	"wasmrouter/engine/sandbox"
)

// Route is an assembled route, with what it was assembled from.
type Route struct {
	*route.Route
	Config *config.Route
	// BrokerSource is the route's Source with the methods that routing does not need.
	BrokerSource broker.Source

	classifier, policy *sandbox.Guest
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
	r := &Route{Config: conf, BrokerSource: d.Source(conf), classifier: d.guests[conf.Classify], policy: d.guests[conf.DeadLetterPolicy]}
	r.Route = &route.Route{
		Rules: &conf.Rules, Source: r.BrokerSource, Outputs: d.outputs(conf), Parker: d.Parked,
		Attempts: attempts.Store{Bucket: d.Store.Attempts(), Route: conf.Rules.Name},
		Log:      d.Log.With("route", conf.Rules.Name),
	}
	if conf.Classify != nil {
		r.Classifier = r.classifier
	}
	if conf.DeadLetterPolicy != nil {
		r.Policy = r.policy
	}
	return r
}

// Guests returns the modules that the route runs.
func (r *Route) Guests() (all []cluster.GuestReport) {
	if r.classifier != nil {
		all = append(all, cluster.GuestReport{Guest: r.Config.Classify.Name, SHA256: r.classifier.Digest()})
	}
	if r.policy != nil && r.policy != r.classifier {
		all = append(all, cluster.GuestReport{Guest: r.Config.DeadLetterPolicy.Name, SHA256: r.policy.Digest()})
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
		running.classifier == d.guests[conf.Classify] && running.policy == d.guests[conf.DeadLetterPolicy]
}
