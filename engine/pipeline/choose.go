package pipeline

import (
	"context"
	"fmt"
	"slices"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// chooseOutputs asks the classifier about a part, applies `when` and then `otherwise`, and adds the part to the outputs that take it.
func (p *Pipeline) chooseOutputs(ctx context.Context, outputs *outputBuilder, one *part) error {
	var verdict Verdict
	if p.guests.Classifier != nil {
		outputs.result.Classified = true
		var err error
		verdict, err = p.classify(ctx, one.message)
		if err != nil || verdict.Choice == Drop {
			return err
		}
		one.message = withHeaders(one.message, verdict.Headers)
	}
	in := one.input
	if in == nil || in.Message() != one.message {
		in = outputs.result.input(*one)
	}
	one.input = nil
	for _, otherwise := range [...]bool{false, true} {
		taken := false
		for i := range p.rules.Outputs {
			out := &p.rules.Outputs[i]
			if out.Otherwise != otherwise || p.guests.Classifier != nil && !slices.Contains(verdict.Outputs, out.Name) {
				continue
			}
			matches, err := matches(out.When, in)
			if err != nil {
				return asFailure(err, message.ConditionFailed).ForOutput(out.Name)
			}
			if !matches {
				continue
			}
			taken = true
			if err := outputs.add(ctx, i, one.Part, in); err != nil {
				return err
			}
		}
		if taken {
			return nil
		}
	}
	if p.rules.DropUnmatched {
		return nil
	}
	return message.NewFailure(message.Unmatched, "no output takes this message")
}

func matches(when *expr.Condition, in *expr.Input) (bool, error) {
	if when == nil {
		return true, nil
	}
	return when.Matches(in)
}

// input returns a part as it reaches the outputs.
func (r *Result) input(one part) *expr.Input {
	return expr.NewInput(withHeaders(one.message, r.ownHeaders), r.Delivery.Death)
}

// withHeaders returns m itself if there are no headers to set.
func withHeaders(m *message.Message, headers []message.Header) *message.Message {
	if len(headers) == 0 {
		return m
	}
	changed := *m
	changed.Headers = m.Headers.With(headers...)
	return &changed
}

// classify returns a verdict to send or to drop. A refusal is an error, and so is a verdict that names what a guest may not.
func (p *Pipeline) classify(ctx context.Context, m *message.Message) (Verdict, error) {
	verdict, err := p.guests.Classifier.Classify(ctx, m)
	if err = guestError(ctx, err); err != nil {
		return Verdict{}, err
	}
	if verdict.Choice == Refuse {
		return Verdict{}, message.NewFailure(message.Refused, verdict.Reason)
	}
	for _, name := range verdict.Outputs {
		if p.rules.OutputIndex(name) < 0 {
			return Verdict{}, message.NewFailure(message.GuestFailed, fmt.Sprintf("the guest named output %q, which route %q does not have", name, p.rules.Name))
		}
	}
	for _, h := range verdict.Headers {
		if failure := CheckHeader(h.Name); failure != nil {
			return Verdict{}, failure
		}
	}
	return verdict, nil
}
