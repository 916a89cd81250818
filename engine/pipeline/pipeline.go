// Package pipeline decides where a message goes. One delivery goes in, and the
// messages for each chosen output come out. It runs the route's conditions,
// templates and guests, and publishes nothing.
//
// It may import message, expr, config and broker.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// maxHops is how many routes a message may pass before it counts as looping.
const maxHops = 16

// Pipeline is one route's steps. It is safe for concurrent use.
type Pipeline struct {
	rules *config.Rules
	// classifier and policy may be nil.
	classifier Classifier
	policy     Policy
	// scopes has the scope of each output's duplicate keys.
	scopes []string
}

// New returns the pipeline of a route. classifier and policy may be nil.
func New(rules *config.Rules, classifier Classifier, policy Policy) *Pipeline {
	p := &Pipeline{rules: rules, classifier: classifier, policy: policy}
	for _, out := range rules.Outputs {
		p.scopes = append(p.scopes, rules.Scope("to", out.Name))
	}
	return p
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

	// outgoing is what every output's messages are made from, and mark what their marks are made from.
	outgoing message.Message
	mark     message.Mark
}

// Output is what one chosen output gets.
type Output struct {
	// Index is the output's place in Rules.Outputs.
	Index int
	// Jobs are the messages to publish. Their IDs are not set.
	Jobs []broker.Job
	// Failure is set, in place of Jobs, if the message has no valid address there.
	Failure *message.Failure
}

// Process runs the steps on one delivery. It fails if ctx ends, or with a *broker.OutageError if the classifier cannot be started.
func (p *Pipeline) Process(ctx context.Context, d *broker.Delivery) (*Result, error) {
	r := &Result{Delivery: d, Attempts: d.Progress.Attempts}
	ignore := p.readMark(r)
	r.outgoing = *r.Delivery.Message
	r.outgoing.Route = p.rules.Name
	r.outgoing.Hops++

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
		r.Outputs, r.Dropped, r.Failure = nil, 0, panicked
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// route chooses the outputs of m, which is the message as the classifier sees it.
func (p *Pipeline) route(ctx context.Context, r *Result, m *message.Message) error {
	if m.Hops >= maxHops {
		r.Failure = message.NewFailure(message.Loop, fmt.Sprintf("it has passed %d routes, last %q", m.Hops, m.Route))
		return nil
	}
	if p.classifier == nil {
		p.chooseOutputs(r, func(string) bool { return true })
		return nil
	}
	r.Classified = true
	verdict, err := p.classifier.Classify(ctx, m)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case isOutage(err):
		return err
	case err != nil:
		r.Failure = asFailure(err, message.GuestFailed)
	case verdict.Choice == Drop:
		r.Dropped = broker.Dropped
	case verdict.Choice == Refuse:
		r.Failure = message.NewFailure(message.Refused, verdict.Reason)
	default:
		p.applyVerdict(r, verdict)
	}
	return nil
}

func (p *Pipeline) applyVerdict(r *Result, v Verdict) {
	r.Failure = p.checkVerdict(v)
	if r.Failure != nil {
		return
	}
	if len(v.Headers) > 0 {
		r.outgoing.Headers = r.outgoing.Headers.With(v.Headers...)
	}
	p.chooseOutputs(r, func(name string) bool { return slices.Contains(v.Outputs, name) })
}

// checkVerdict refuses a verdict that names what a guest may not.
func (p *Pipeline) checkVerdict(v Verdict) *message.Failure {
	for _, name := range v.Outputs {
		if p.rules.OutputIndex(name) < 0 {
			return message.NewFailure(message.GuestFailed, fmt.Sprintf("the guest named output %q, which route %q does not have", name, p.rules.Name))
		}
	}
	for _, h := range v.Headers {
		if failure := CheckHeader(h.Name); failure != nil {
			return failure
		}
	}
	return nil
}

// chooseOutputs applies `when`, and then `otherwise`, to the outputs that are candidates.
func (p *Pipeline) chooseOutputs(r *Result, isCandidate func(name string) bool) {
	var input *expr.Input
	for _, otherwise := range [...]bool{false, true} {
		for i := range p.rules.Outputs {
			out := &p.rules.Outputs[i]
			if out.Otherwise != otherwise || !isCandidate(out.Name) {
				continue
			}
			if out.When != nil {
				if input == nil {
					input = expr.NewInput(&r.outgoing, nil)
				}
				matches, err := out.When.Matches(input)
				if err != nil {
					r.Outputs, r.Failure = nil, asFailure(err, message.ConditionFailed).ForOutput(out.Name)
					return
				}
				if !matches {
					continue
				}
			}
			r.Outputs = append(r.Outputs, p.output(r, i))
		}
		if len(r.Outputs) > 0 {
			return
		}
	}
	if p.rules.DropUnmatched {
		r.Dropped = broker.Dropped
	} else {
		r.Failure = message.NewFailure(message.Unmatched, "no output takes this message")
	}
}

// output makes the messages for one output. Each is a copy, so that no output sees what another's steps change.
func (p *Pipeline) output(r *Result, index int) Output {
	m := r.outgoing
	rule, input := &p.rules.Outputs[index], expr.NewInput(&m, r.Delivery.Death)
	address, err := rule.Address.Render(input)
	if err != nil {
		return Output{Index: index, Failure: asFailure(err, message.BadAddress)}
	}
	job := broker.Job{Message: &m, Address: address, Identity: r.Delivery.Identity, Scope: p.scopes[index]}
	if !rule.Exchange.Fixed() {
		job.Exchange, err = rule.Exchange.Render(input)
	}
	if err != nil {
		return Output{Index: index, Failure: asFailure(err, message.BadAddress)}
	}
	m.Mark = p.markFor(r, &job).String()
	return Output{Index: index, Jobs: []broker.Job{job}}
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
