package request

import (
	"cmp"
	"context"
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
	"wasmrouter/engine/route"
)

// Simulation is what a route would do with a request.
type Simulation struct {
	// Sent is nil if no server would get the request.
	Sent    *route.SentMessage
	Outcome broker.RequestOutcome
	// Detail says why a step failed.
	Detail string
	// Reply is nil if the caller would get none.
	Reply *message.Message
}

// Simulate takes a request and the server's answer through the route's real steps, with no broker. If answer is nil,
// the server gives none. The outputs that are named in unroutable return the request. It fails only if ctx ends.
func (r *Route) Simulate(ctx context.Context, request, answer *message.Message, unroutable []string) (Simulation, error) {
	s := Simulation{Outcome: broker.Answered}
	if failed := r.simulate(ctx, &s, request, answer, unroutable); failed != nil {
		s.Outcome, s.Detail, s.Reply = failed.outcome, cmp.Or(failed.detail, failed.summary), errorReply(r.Config, request, failed.outcome)
	}
	return s, ctx.Err()
}

func (r *Route) simulate(ctx context.Context, s *Simulation, request, answer *message.Message, unroutable []string) *failure {
	steps := newSteps(r.Config, r.Guests, r.ReplyTransform)
	chosen, failed := steps.request(ctx, request)
	if failed != nil {
		return failed
	}
	output := r.Config.Rules.Outputs[chosen.output].Name
	if slices.Contains(unroutable, output) {
		return &failure{outcome: broker.NotRoutable}
	}
	s.Sent = &route.SentMessage{Output: output, Address: chosen.job.Address, Exchange: chosen.job.Exchange, Message: chosen.job.Message}
	if answer == nil {
		return &failure{outcome: broker.NoAnswerInTime}
	}
	s.Reply, failed = steps.reply(ctx, request, new(*answer))
	return failed
}
