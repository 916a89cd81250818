package deployment

import (
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/request"
	"wasmrouter/engine/route"
)

// Request assembles one of the plan's requests. LoadGuests must have succeeded.
func (d *Deployment) Request(conf *config.Route) (*request.Route, *Assembly) {
	r := &request.Route{
		Config: conf, Source: d.requestSource(conf), Outputs: d.requestOutputs(conf),
		Guests: d.guestsByRole(conf), ReplyTransform: d.transformer(conf.Request.ReplyTransform), Tracer: route.TracerFor(d.Tracing, conf),
	}
	assembly := d.assemble(conf, r.Source, asEndpoints(r.Outputs))
	r.Log = assembly.Log
	return r, assembly
}

func (d *Deployment) requestSource(conf *config.Route) broker.RequestSource {
	return d.brokers[conf.From.Broker].(broker.RequestBroker).RequestSource(conf)
}

func (d *Deployment) requestOutputs(conf *config.Route) (outputs []broker.RequestOutput) {
	for _, to := range conf.To {
		outputs = append(outputs, d.brokers[to.Broker].(broker.RequestBroker).RequestOutput(conf, to))
	}
	return outputs
}

// endpoints returns the source and the outputs of a route or a request.
func (d *Deployment) endpoints(conf *config.Route) (source broker.Endpoint, outputs []broker.Endpoint) {
	if conf.Request != nil {
		return d.requestSource(conf), asEndpoints(d.requestOutputs(conf))
	}
	return d.Source(conf), asEndpoints(d.outputs(conf))
}

func asEndpoints[T broker.Endpoint](outputs []T) (endpoints []broker.Endpoint) {
	for _, out := range outputs {
		endpoints = append(endpoints, out)
	}
	return endpoints
}
