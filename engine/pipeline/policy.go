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
// It fails only with a *broker.OutageError, if a guest cannot be started.
func (p *Pipeline) AskPolicy(ctx context.Context, r *Result, failure message.Failure, attempts int) (Advice, error) {
	d := r.Delivery
	question := FailedMessage{Message: d.Message, Failure: failure, Attempts: attempts, MaxAttempts: p.rules.Attempts}
	if d.Death != nil {
		question.Message = withDeathHeaders(d.Message, d.Death)
	}
	var decision PolicyDecision
	var err error
	panicked := message.CatchPanic(func() { decision, err = p.guests.Policy.Decide(ctx, question) })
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
		return p.divert(ctx, r, index)
	}
}

// divert makes the messages for the output that the policy named. They pass every step that changes
// a message, so the policy is overruled if one of those fails: the unchanged message must not get through.
func (p *Pipeline) divert(ctx context.Context, r *Result, index int) (Advice, error) {
	outputs := outputBuilder{pipeline: p, result: r}
	var err error
	panicked := message.CatchPanic(func() { err = p.addAllParts(ctx, &outputs, index) })
	if panicked != nil {
		err = panicked
	}
	switch {
	case isOutage(err):
		return Advice{}, err
	case err != nil:
		return Advice{Overruled: "it cannot be diverted, because a step that changes it fails", Detail: asFailure(err, message.GuestFailed).Detail}, nil
	case len(outputs.outputs) == 0:
		return Advice{Overruled: "it cannot be diverted, because split or transform leaves nothing of it"}, nil
	}
	return Advice{Action: Divert, Divert: outputs.outputs[0]}, nil
}

func (p *Pipeline) addAllParts(ctx context.Context, outputs *outputBuilder, index int) (err error) {
	r := outputs.result
	parts := r.toDivert
	if parts == nil {
		parts, err = p.makeParts(ctx, nil, r.Delivery.Message, r.Delivery.Death)
		if err != nil {
			return err
		}
	}
	for _, one := range parts {
		if err := outputs.add(ctx, index, one.Part, r.input(one)); err != nil {
			return one.blame(err)
		}
	}
	return nil
}
