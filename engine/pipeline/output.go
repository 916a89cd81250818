package pipeline

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cespare/xxhash/v2"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// Output is what one chosen output gets.
type Output struct {
	// Index is the output's place in Rules.Outputs.
	Index int
	// Messages are in order. They are one whole message, or any number of parts.
	Messages []Outgoing

	made budget
	// dedupeValues counts the messages that have each value of dedupe_by.
	dedupeValues map[message.Identity]uint64
}

// Outgoing is one message for one output.
type Outgoing struct {
	// Job is what to publish. Its ID is not set.
	Job  broker.Job
	Part Part
	// MergesRepeats means that the duplicate key comes from dedupe_by, so the stream may rightly have it from another message.
	MergesRepeats bool
	dedupeValue   message.Identity
	// Failure is set, in place of Job, if the message has no valid address there.
	Failure *message.Failure
}

// outputBuilder collects the messages that one delivery has for each output.
type outputBuilder struct {
	pipeline *Pipeline
	result   *Result
	outputs  []Output
	// messages counts those of all outputs, and addedBytes is the memory that they take beside the original.
	messages, addedBytes int
}

// growth counts the messages of the output that has the most, since each output has a window of its own.
func (b *outputBuilder) growth(otherBytes int) broker.Growth {
	growth := broker.Growth{Bytes: b.addedBytes + otherBytes}
	for i := range b.outputs {
		growth.Messages = max(growth.Messages, len(b.outputs[i].Messages)-1)
	}
	return growth
}

// add runs the steps of the output at index on one part.
func (b *outputBuilder) add(ctx context.Context, index int, which Part, in *expr.Input) error {
	err := b.runSteps(ctx, index, which, in)
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*message.Failure](err); ok {
		return failure.ForOutput(b.pipeline.rules.Outputs[index].Name)
	}
	return err
}

// runSteps reads every key of the output from in. The edits change a copy, so that no output sees another's.
func (b *outputBuilder) runSteps(ctx context.Context, index int, which Part, in *expr.Input) error {
	rule := &b.pipeline.rules.Outputs[index]
	m := new(*in.Message())
	job, badAddress := b.address(index, in)
	if job.Returning != nil {
		m.Headers = m.Headers.WithoutFailure()
	}
	if rule.Edits != nil {
		if err := rule.Edits.Apply(in, m); err != nil {
			return err
		}
	}
	dedupeValue, err := dedupeValue(rule.DedupeBy, in)
	if err != nil {
		return err
	}
	if badAddress != nil {
		b.append(index, Outgoing{Part: b.keyedFor(index, which), Failure: badAddress})
		return nil
	}
	edited := part{Part: which, message: m}
	guest := b.pipeline.guests.outputTransform(index)
	if guest == nil {
		return b.finish(index, edited, job, dedupeValue)
	}
	return transform(ctx, guest, edited, func(after part) error { return b.finish(index, after, job, dedupeValue) })
}

// address returns a job that has only its address and scope.
func (b *outputBuilder) address(index int, in *expr.Input) (broker.Job, *message.Failure) {
	rule := &b.pipeline.rules.Outputs[index]
	var job broker.Job
	var err error
	if death := in.Death(); death != nil && death.Consumer == "" && rule.Address.IsQueue() {
		job, err = deadLetterAddress(rule, in)
	} else {
		job.Address, err = rule.Address.Render(in)
	}
	if err == nil && !rule.Exchange.Fixed() {
		job.Exchange, err = rule.Exchange.Render(in)
	}
	if err != nil {
		return broker.Job{}, asFailure(err, message.BadAddress)
	}
	job.Scope = b.pipeline.scopes[index]
	return job, nil
}

// finish gives a message, which is the output's own copy, the router's headers and its duplicate key.
func (b *outputBuilder) finish(index int, one part, job broker.Job, dedupeValue message.Identity) error {
	r, m := b.result, one.message
	m.Route, m.Hops = b.pipeline.rules.Name, r.hops
	if len(r.ownHeaders) > 0 {
		m.Headers = m.Headers.With(r.ownHeaders...) // again, in case an edit or a guest changed them
	}
	job.Message, job.Identity = m, r.Delivery.Identity
	if one.Key != 0 {
		job.Identity = derive(r.Delivery.Identity, uint64(one.Key))
	}
	m.Mark = b.pipeline.markFor(r, &job).String()
	out := b.append(index, Outgoing{Job: job, Part: b.keyedFor(index, one.Part)})
	if dedupeValue != (message.Identity{}) {
		out.mergeRepeatsOfLast(dedupeValue)
	}
	b.addedBytes += addedBy(m, r.Delivery.Message)
	return out.made.add(one, r.Delivery.Message)
}

func (b *outputBuilder) append(index int, o Outgoing) *Output {
	i := slices.IndexFunc(b.outputs, func(out Output) bool { return out.Index == index })
	if i < 0 {
		i, b.outputs = len(b.outputs), append(b.outputs, Output{Index: index})
	}
	b.outputs[i].Messages = append(b.outputs[i].Messages, o)
	b.messages++
	return &b.outputs[i]
}

// keyedFor returns the part with a key of its own for one output.
func (b *outputBuilder) keyedFor(index int, which Part) Part {
	if which.Key != 0 {
		which.Key = partKey(uint64(which.Key) ^ xxhash.Sum64String(b.pipeline.scopes[index]))
	}
	return which
}

// derive returns an identity that depends on both.
func derive(from message.Identity, n uint64) message.Identity {
	var buf [len(from) + 8]byte
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(append(buf[:0], from[:]...), n))
	return message.Identity(sum[:])
}
