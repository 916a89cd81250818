package rig

import (
	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
)

// LinkNATS returns a new link to NATS. Later commands find its URL in the environment variable.
func (r *Rig) LinkNATS(variable string) *links.Link {
	r.tb.Helper()
	link := links.New(r.tb, r.NATS.Addr())
	r.Env = append(r.Env, variable+"=nats://"+link.Addr())
	return link
}

// LinkRabbit returns a new link to RabbitMQ. Later commands find its URL in the environment variable.
func (r *Rig) LinkRabbit(variable string) *links.Link {
	r.tb.Helper()
	link := links.New(r.tb, r.Vhost.Rabbit.Addr())
	r.Env = append(r.Env, variable+"="+r.Vhost.URLFor(brokers.Admin, link.Addr()))
	return link
}
