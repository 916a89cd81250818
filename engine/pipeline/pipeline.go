// Package pipeline decides where a message goes, and what it looks like there. One delivery goes in,
// and the messages for each chosen output come out. It publishes nothing.
//
// The steps are `split` and the route's `transform` (parts.go), `classify` and each output's
// `when` (choose.go), and then the output's address, edits and `transform` (output.go).
// An operator's edits of a parked message come before them all (repair.go).
// If one of them fails, no output gets anything.
//
// It may import message, expr, config and broker.
package pipeline

import (
	"context"
	"errors"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// maxHops is how many routes a message may pass before it counts as looping.
const maxHops = 16

// bytesForGoroutine is how much JSON takes long enough to read that another goroutine is worth starting.
const bytesForGoroutine = 32 << 10

// Pipeline is one route's steps. It is safe for concurrent use.
type Pipeline struct {
	rules  *config.Rules
	guests Guests
	// scopes has the scope of each output's duplicate keys.
	scopes []string
	// Tracer is nil unless traces are exported. It is set before the first call of Process.
	Tracer broker.Tracer
}

// New returns the pipeline of a route.
func New(rules *config.Rules, guests Guests) *Pipeline {
	p := &Pipeline{rules: rules, guests: guests}
	for _, out := range rules.Outputs {
		p.scopes = append(p.scopes, rules.Scope("to", out.Name))
	}
	return p
}

// UsefulGoroutines returns how many goroutines these deliveries could keep busy. It is at least 1.
func (p *Pipeline) UsefulGoroutines(deliveries []*broker.Delivery) int {
	if p.guests.SeeEveryMessage() || len(deliveries) > 0 && isEdited(deliveries[0]) {
		return max(len(deliveries), 1)
	}
	if !p.rules.MayReadBody() {
		return 1
	}
	bytes := 0
	for _, d := range deliveries {
		bytes += len(d.Message.Body)
	}
	return max(min(bytes/bytesForGoroutine, len(deliveries)), 1)
}

// Result is where one delivery goes. It has Outputs, a Failure or Dropped. Nothing changes it once Process has returned.
type Result struct {
	// Delivery is what is retried or parked. It is the source's, without the route and hops that a producer copied from another message.
	Delivery *broker.Delivery
	Outputs  []Output
	// Failure is set if the message can go nowhere.
	Failure *message.Failure
	// Dropped is set if the user's own rule drops the message.
	Dropped broker.Disposition

	// OrderKeys has each key of the message's parts once, on an ordered route. It is nil if they could not be found, and the message is then parked at once.
	OrderKeys []OrderKey
	// Growth is what the steps have added to the route's window.
	Growth broker.Growth
	// Parts counts what split and the route's transform made of the message, and DroppedParts those that no output gets.
	// Both are 0 for a message that stayed whole.
	Parts, DroppedParts int

	// Attempts counts the message's failures before this delivery.
	Attempts int
	// ParkAtOnce means that neither a retry nor the policy can help after Failure.
	ParkAtOnce bool
	// AssumedFirstAttempt means that Failure stands only if the store has no attempts for the message.
	AssumedFirstAttempt bool
	// MaybeSent means that the message may have been published before this delivery, by this route or by the one before it.
	MaybeSent bool
	// Classified means that the classifier saw the message.
	Classified bool
	// Trace is nil unless this attempt is traced.
	Trace broker.Trace

	// hops and ownHeaders go on every message that is sent. mark is the original's, without an address.
	hops       int
	ownHeaders []message.Header
	mark       message.Mark
	// toDivert has the parts as they reached the outputs. It is nil if they did not, or if the route has no policy.
	toDivert []part
}

// Process runs the steps on one delivery. It fails if ctx ends, or with a *broker.OutageError if a guest cannot be started.
func (p *Pipeline) Process(ctx context.Context, d *broker.Delivery) (*Result, error) {
	r := &Result{Delivery: d, Attempts: d.Progress.Attempts}
	if p.Tracer != nil {
		r.Trace = p.Tracer.Begin(d)
	}
	ignore := p.readMark(r)
	r.hops = r.Delivery.Message.Hops + 1

	if p.rules.Ordered && p.rules.OrderBy == nil {
		r.OrderKeys = oneKey
	}

	var err error
	panicked := message.CatchPanic(func() {
		switch {
		case ignore:
			r.Dropped = broker.Ignored
		case d.Failure != nil:
			// The message's attempts may be among what could not be read, so a retry could go round for ever.
			r.Failure, r.ParkAtOnce = d.Failure, true
		case d.Death != nil:
			err = p.routeDeadLetter(ctx, r)
		default:
			err = p.route(ctx, r, r.Delivery.Message)
		}
	})
	if panicked != nil {
		err = panicked
	}
	if failure, ok := errors.AsType[*message.Failure](err); ok {
		r.Failure = failure
	} else if err != nil {
		return nil, err
	}
	if p.rules.OrderBy != nil && r.OrderKeys == nil && r.Failure != nil {
		r.ParkAtOnce = true // it cannot hold back a key that is not known, so a retry would come out of order
	}
	return r, nil
}

// route takes m through all the steps. A *message.Failure is the message's own. It fills in the outputs of r only if there is no error.
func (p *Pipeline) route(ctx context.Context, r *Result, m *message.Message) error {
	if m.Hops >= maxHops {
		return message.NewFailure(message.Loop, fmt.Sprintf("it has passed %d routes, last %q", m.Hops, m.Route))
	}
	var whole [1]part // keeps a message that stays whole off the heap
	var parts []part
	var err error
	if isEdited(r.Delivery) {
		parts, err = p.makeEditedParts(ctx, m, r.Delivery)
	} else {
		parts, err = p.makeParts(ctx, whole[:0], m, r.Delivery.Death)
	}
	if err == nil && p.rules.OrderBy != nil {
		err = p.setOrderKeys(r, parts)
	}
	if err != nil {
		return err
	}
	outputs := outputBuilder{pipeline: p, result: r}
	var dropped int
	if repair := r.Delivery.Repair; repair != nil && repair.Output != "" {
		err = p.sendToOneOutput(ctx, &outputs, parts, repair)
	} else {
		dropped, err = p.sendParts(ctx, &outputs, parts)
	}
	if p.guests.Policy != nil {
		r.toDivert = append([]part{}, parts...)
		r.Growth.Bytes = addedBytes(parts, m)
	}
	if err != nil {
		return err
	}
	if r.Delivery.Repair != nil {
		if err := p.requireAPublish(outputs.outputs, r.Delivery); err != nil {
			return err
		}
	}
	r.Outputs, r.Growth = outputs.outputs, outputs.growth(r.Growth.Bytes)
	if len(parts) > 0 && parts[0].Key != 0 {
		r.Parts, r.DroppedParts = len(parts), dropped
	}
	if len(r.Outputs) == 0 {
		r.Dropped = broker.Dropped
	}
	return nil
}

// sendParts adds each part to the outputs that take it, and counts the parts that none gets.
func (p *Pipeline) sendParts(ctx context.Context, outputs *outputBuilder, parts []part) (dropped int, err error) {
	for i := range parts {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		before := outputs.messages
		if err := p.chooseOutputs(ctx, outputs, &parts[i]); err != nil {
			return 0, parts[i].blame(err)
		}
		if outputs.messages == before {
			dropped++
		}
	}
	return dropped, nil
}

// guestError returns the error of a guest's call as the message's failure, unless ctx has ended or the guest could not be started.
func guestError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil, isOutage(err):
		return err
	default:
		return asFailure(err, message.GuestFailed)
	}
}

func isOutage(err error) bool {
	_, ok := errors.AsType[*broker.OutageError](err)
	return ok
}

func asFailure(err error, otherwise message.Reason) *message.Failure {
	if f, ok := errors.AsType[*message.Failure](err); ok {
		return f
	}
	return message.NewFailure(otherwise, err.Error())
}
