package pipeline

import (
	"context"
	"errors"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

func isEdited(d *broker.Delivery) bool { return d.Repair != nil && d.Repair.Edit != nil }

// makeEditedParts is makeParts on what an operator's edits make of m. If they make several messages, each is a part.
func (p *Pipeline) makeEditedParts(ctx context.Context, m *message.Message, d *broker.Delivery) ([]part, error) {
	edited, err := d.Repair.Edit(ctx, m, d.Death)
	if err != nil {
		return nil, err
	}
	if len(edited) == 1 {
		return p.makeParts(ctx, nil, edited[0], d.Death)
	}
	var all []part
	var made budget
	for i, one := range edited {
		parent := part{}.child(i+1, new(*one), one.Body) // on a copy, since it has its id already
		parts, err := p.makeParts(ctx, nil, one, d.Death)
		if err != nil {
			return nil, parent.blame(err)
		}
		for _, child := range parts {
			child.Key = partKey(uint64(parent.Key) ^ uint64(child.Key)<<1) // shifted, so that equal keys do not cancel out
			child.Place = strings.TrimSuffix(parent.Place+"#"+child.Place, "#")
			if err := made.add(child, m); err != nil {
				return nil, err
			}
			all = append(all, child)
		}
	}
	return all, nil
}

// sendToOneOutput adds every part to the output that the operator named, and notes which others would have had one.
func (p *Pipeline) sendToOneOutput(ctx context.Context, outputs *outputBuilder, parts []part, repair *broker.Repair) error {
	r, index := outputs.result, p.rules.OutputIndex(repair.Output)
	usual, choiceIsKnown := outputBuilder{pipeline: p, result: r}, true
	for i := range parts {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err := p.chooseOutputs(ctx, &usual, &parts[i])
		if failure, ok := errors.AsType[*message.Failure](err); ok {
			choiceIsKnown = choiceIsKnown && choosesNoOutput(failure)
		} else if err != nil {
			return err
		}
		if err := outputs.add(ctx, index, parts[i].Part, r.input(parts[i])); err != nil {
			return parts[i].blame(err)
		}
	}
	before := r.Delivery.Progress
	repair.Lacking, repair.After = nil, progressAfter(before, repair.Output, outputs.outputs)
	for i, rule := range p.rules.Outputs {
		needsIt := !choiceIsKnown || slices.ContainsFunc(usual.outputs, func(out Output) bool { return out.Index == i && p.isOwed(&out, before) })
		if needsIt && i != index && !slices.Contains(before.Confirmed, rule.Name) {
			repair.Lacking = append(repair.Lacking, rule.Name)
		}
	}
	return nil
}

// choosesNoOutput tells a route that wants a part nowhere from one that failed before it could say.
func choosesNoOutput(f *message.Failure) bool {
	return f.Output == "" && (f.Reason == message.Unmatched || f.Reason == message.Refused)
}

// progressAfter returns a message's progress once the named output has confirmed all that is sent to it.
func progressAfter(before broker.Progress, name string, sent []Output) broker.Progress {
	if slices.Contains(before.Confirmed, name) {
		return before
	}
	after := before
	var parts []broker.PartKey
	for _, out := range sent {
		for i := range out.Messages {
			if key := out.Messages[i].Part.Key; key != 0 {
				parts = append(parts, key)
			} else {
				after.Confirmed = append(slices.Clone(before.Confirmed), name)
			}
		}
	}
	after.ConfirmedParts = before.ConfirmedParts.With(parts...)
	return after
}

// requireAPublish fails a message of a repair that no output would get. Its record would
// otherwise be removed, perhaps for a mistake in the edits or in the choice of a route.
func (p *Pipeline) requireAPublish(outputs []Output, d *broker.Delivery) error {
	switch {
	case len(outputs) == 0:
		return stepFailure("the message would be dropped: to discard it, purge it")
	case isEdited(d) && !slices.ContainsFunc(outputs, func(out Output) bool { return p.isOwed(&out, d.Progress) }):
		return stepFailure("every output that would get the edited copy has confirmed the message before")
	}
	return nil
}

// isOwed reports whether earlier attempts have left anything to send to an output.
func (p *Pipeline) isOwed(out *Output, before broker.Progress) bool {
	return !slices.Contains(before.Confirmed, p.rules.Outputs[out.Index].Name) && len(out.Unconfirmed(before.ConfirmedParts)) > 0
}
