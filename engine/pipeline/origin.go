package pipeline

import (
	"cmp"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// findOrigin applies from.origin and from.error to a dead letter from RabbitMQ. A redriven one is read from its headers
// again, so that today's keys decide. It keeps the origin in its record only if neither headers nor keys give one.
func (p *Pipeline) findOrigin(r *Result) error {
	before := r.Delivery
	if before.Death.Consumer != "" || !before.Redriven && p.rules.Origin == nil && p.rules.Error == nil {
		return nil
	}
	m, read := before.Message, before.Death
	if before.Redriven {
		m, read = message.ReadDeadLetter(m)
	}
	in, death := expr.NewInput(m, read), *read
	queue, err := textOf(p.rules.Origin, in)
	switch {
	case queue != "":
		death.SetQueue(queue)
		m = new(*m)
		m.Origin = death.Queue
	case !death.HasOrigin() && before.Message.Origin != "":
		m, death = before.Message, *before.Death
	}
	// The error only describes the message, so its expression must not keep that from going home.
	if text, err := textOf(p.rules.Error, in); text != "" {
		death.SetError(text)
	} else if err != nil {
		death.SetError(cmp.Or(death.Error, "from.error cannot be read: "+err.Error()))
	}
	r.Delivery = new(*before)
	r.Delivery.Message, r.Delivery.Death = m, &death
	if err != nil {
		r.ParkAtOnce = true // the origin in its headers may be the one that the expression is there to replace
		return expressionFailure("from.origin", err)
	}
	return nil
}

// textOf returns "" if there is no expression, or its value is nil.
func textOf(x *expr.Expression, in *expr.Input) (string, error) {
	if x == nil {
		return "", nil
	}
	result, err := x.Eval(in)
	if err != nil || result.IsNil() {
		return "", err
	}
	value, err := result.Scalar()
	if err != nil {
		return "", err
	}
	return value.String(), nil
}

// deadLetterAddress is the address of a dead letter from RabbitMQ at a `queue` output. It sets Job.Returning if that is where the message failed.
func deadLetterAddress(rule *config.OutputRule, in *expr.Input) (job broker.Job, err error) {
	death, origin := in.Death(), in.Message().Origin
	if rule.Address.IsOrigin() && origin == "" && death.Exchange != "" {
		// Only the exchange knows the queue. The template refuses the broker's and the router's own exchanges.
		job.Exchange, err = originalExchange.Render(in)
		job.Address, job.Returning = death.Key, death
		return job, err
	}
	job.Address, err = rule.Address.Render(in)
	if job.Address == origin {
		job.Returning = death
	}
	return job, err
}

var originalExchange, _ = expr.ParseTemplate("{death.exchange}", expr.ExchangeSyntax)
