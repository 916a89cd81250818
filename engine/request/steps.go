package request

import (
	"context"
	"errors"
	"fmt"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/route"
)

// maxQuickBody is the most that an expression may read on an adapter's goroutine, where other calls wait for it.
const maxQuickBody = 4 << 10

// steps are what a route does to a request and to its answer. They are safe for concurrent use.
type steps struct {
	pipeline       *pipeline.Pipeline
	conf           *config.Route
	replyTransform pipeline.Transformer
	// These are about the request.
	hasGuest, readsBody bool
}

func newSteps(conf *config.Route, guests pipeline.Guests, replyTransform pipeline.Transformer) *steps {
	return &steps{
		pipeline: pipeline.New(&conf.Rules, guests), conf: conf, replyTransform: replyTransform,
		hasGuest: guests.SeeEveryMessage(), readsBody: conf.Rules.MayReadBody(),
	}
}

func (s *steps) mayBeSlowOnRequest(m *message.Message) bool {
	return s.hasGuest || s.readsBody && isSlowToRead(m)
}

func (s *steps) mayBeSlowOnAnswer(m *message.Message) bool {
	return s.replyTransform != nil || s.conf.Request.ReplyEdits != nil && isSlowToRead(m)
}

func isSlowToRead(m *message.Message) bool {
	return len(m.Body) > maxQuickBody || expr.IsCompressed(expr.ContentEncoding(m))
}

// chosenOutput is a request as one output gets it.
type chosenOutput struct {
	output int
	job    *broker.Job
}

// request fails unless the pipeline makes exactly one message for exactly one output.
func (s *steps) request(ctx context.Context, m *message.Message) (chosenOutput, *failure) {
	result, err := s.pipeline.Process(ctx, &broker.Delivery{Message: m, IdentityIsContent: true})
	switch {
	case err != nil:
		return chosenOutput{}, stepFailure(ctx, err)
	case result.Failure != nil:
		return chosenOutput{}, stepFailure(ctx, result.Failure)
	case len(result.Outputs) == 0:
		return chosenOutput{}, &failure{outcome: broker.StepFailed, summary: "a guest dropped the request"}
	case len(result.Outputs) > 1:
		first, second := s.conf.Rules.Outputs[result.Outputs[0].Index].Name, s.conf.Rules.Outputs[result.Outputs[1].Index].Name
		return chosenOutput{}, &failure{outcome: broker.StepFailed, summary: fmt.Sprintf("outputs %s and %s both take the request, and only one may", first, second)}
	}
	out := &result.Outputs[0]
	if len(out.Messages) != 1 {
		return chosenOutput{}, notOneMessage("request", len(out.Messages))
	}
	if badAddress := out.Messages[0].Failure; badAddress != nil {
		return chosenOutput{}, stepFailure(ctx, badAddress.ForOutput(s.conf.Rules.Outputs[out.Index].Name))
	}
	return chosenOutput{out.Index, &out.Messages[0].Job}, nil
}

// reply returns what the caller gets for an answer, which it may change.
func (s *steps) reply(ctx context.Context, request, answer *message.Message) (*message.Message, *failure) {
	answer.Subject, answer.Origin = request.Subject, request.Origin // its own are the router's reply address
	addressTo(request, answer)
	if s.conf.Request.ReplyEdits == nil && s.replyTransform == nil {
		return answer, nil
	}
	var replies []*message.Message
	var err error
	panicked := message.CatchPanic(func() { replies, err = s.changeAnswer(ctx, answer) })
	if panicked != nil {
		err = panicked
	}
	if err != nil && isServiceError(answer) && len(answer.Body) == 0 {
		return bareServiceError(request, answer), nil
	}
	if err != nil {
		f := stepFailure(ctx, err)
		f.summary = "changing the server's answer: " + f.summary
		return nil, f
	}
	if len(replies) != 1 {
		return nil, notOneMessage("answer", len(replies))
	}
	addressTo(request, replies[0]) // again, in case an edit or a guest changed it
	keepServiceError(answer, replies[0])
	return replies[0], nil
}

func (s *steps) changeAnswer(ctx context.Context, answer *message.Message) ([]*message.Message, error) {
	edited := new(*answer)
	if edits := s.conf.Request.ReplyEdits; edits != nil {
		if err := edits.Apply(expr.NewInput(answer, nil), edited); err != nil {
			return nil, err
		}
	}
	if s.replyTransform == nil {
		return []*message.Message{edited}, nil
	}
	return pipeline.Transform(ctx, s.replyTransform, edited)
}

// addressTo gives a reply the caller's own correlation id.
func addressTo(request, reply *message.Message) {
	reply.Properties.CorrelationID, reply.Properties.ReplyTo = request.Properties.CorrelationID, ""
}

func notOneMessage(of string, n int) *failure {
	return &failure{outcome: broker.StepFailed, summary: fmt.Sprintf("a guest made %d messages of the %s, and must make one", n, of)}
}

func stepFailure(ctx context.Context, err error) *failure {
	if ctx.Err() != nil {
		return &failure{outcome: broker.NoAnswerInTime, summary: "the deadline passed while an edit or a guest ran"}
	}
	if f, ok := errors.AsType[*message.Failure](err); ok {
		return &failure{outcome: broker.StepFailed, summary: route.Summary(f), reason: f.Reason, detail: f.Detail, output: f.Output}
	}
	return &failure{outcome: broker.StepFailed, summary: "the guest could not be started", detail: err.Error()}
}
