package pipeline

import (
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// readMark reads the Router-Mark header that an earlier route set. If the mark is missing or belongs to another
// message, it clears the mark, the route and the hops. It reports whether the message must be ignored,
// because a route of this deployment that is in ignore_from published it.
func (p *Pipeline) readMark(r *Result) (ignore bool) {
	d, m := r.Delivery, r.Delivery.Message
	r.mark, r.MaybeSent = message.NewMark(m), d.Redelivered
	if d.Redriven {
		return false // its mark was read before it was parked
	}
	found, ok := message.ParseMark(m.Mark)
	if !ok || !found.SamePayload(r.mark) {
		r.forgetEarlierRoutes()
		return false
	}
	r.MaybeSent = r.MaybeSent || found.Resent
	if !found.MatchesAddress(m) {
		return false // its hops still count, or a loop through a subject transform would never end
	}
	if found.HasSource() && d.IdentityIsContent {
		r.Delivery = new(*d)
		r.Delivery.IdentityIsContent = false // the mark is part of the content, and no other message has it
	}
	return d.Death == nil && found.MadeBy(p.rules.Deployment) && slices.Contains(p.rules.IgnoreFrom, m.Route)
}

func (r *Result) forgetEarlierRoutes() {
	if m := r.Delivery.Message; m.Route == "" && m.Hops == 0 && m.Mark == "" {
		return
	}
	d, m := *r.Delivery, *r.Delivery.Message
	m.Route, m.Hops, m.Mark = "", 0, ""
	d.Message = &m
	r.Delivery = &d
}

// markFor returns the mark of the message that job publishes.
func (p *Pipeline) markFor(r *Result, job *broker.Job) message.Mark {
	k := r.mark
	if !samePayload(job.Message, r.Delivery.Message) {
		k = message.NewMark(job.Message)
	}
	k = k.SentTo(p.rules.Deployment, job.Address)
	k.Resent = r.MaybeSent
	if !r.Delivery.IdentityIsContent {
		k = k.From(job.Identity, job.Scope)
	}
	return k
}
