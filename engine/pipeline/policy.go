package pipeline

import (
	"context"
	"fmt"
	"time"

	"wasmrouter/engine/message"
)

// Advice is the dead-letter policy's answer, once it has been checked against the route.
type Advice struct {
	Action Action
	// Delay goes with Retry. Zero follows the route's schedule.
	Delay time.Duration
	// Divert has the messages for the output that the policy named.
	Divert Output
	// Overruled is set, with Park, if the policy failed or its answer cannot be followed. It quotes
	// nothing from the message, and Detail may.
	Overruled, Detail string
}

// AskPolicy asks the route's dead-letter policy about a failure. attempts includes that failure.
// It fails only with a *broker.OutageError, if the policy cannot be started.
func (p *Pipeline) AskPolicy(ctx context.Context, r *Result, failure message.Failure, attempts int) (Advice, error) {
	d := r.Delivery
	question := FailedMessage{Message: d.Message, Failure: failure, Attempts: attempts, MaxAttempts: p.rules.Attempts}
	if d.Death != nil {
		question.Message = withDeathHeaders(d.Message, d.Death)
	}
	var decision PolicyDecision
	var err error
	panicked := message.CatchPanic(func() { decision, err = p.policy.Decide(ctx, question) })
	if panicked != nil {
		err = panicked
	}
	switch {
	case isOutage(err):
		return Advice{}, err
	case err != nil:
		return Advice{Overruled: "the policy failed", Detail: asFailure(err, message.GuestFailed).Detail}, nil
	case decision.Action != Divert:
		return Advice{Action: decision.Action, Delay: decision.Delay}, nil
	}
	index := p.rules.OutputIndex(decision.Output)
	switch {
	case index < 0:
		return Advice{
			Overruled: "the policy named an unknown output", Detail: fmt.Sprintf("it diverted the message to %q, which is not an output", decision.Output),
		}, nil
	case d.Death != nil && attempts > p.rules.Attempts:
		return Advice{Overruled: "the policy keeps diverting it to where it dies"}, nil
	default:
		return Advice{Action: Divert, Divert: p.output(r, index)}, nil
	}
}
