// Package expr has the two small languages of a routes file: a Condition (`when`)
// says whether an output takes a message, and a Template makes its address.
//
// It may import message.
package expr

import (
	"errors"

	"wasmrouter/engine/expr/internal/eval"
	"wasmrouter/engine/message"
)

// maxLoggedCondition bounds how much of a condition a log line repeats.
const maxLoggedCondition = 256

// Condition is a compiled `when`. It is safe for concurrent use.
type Condition struct {
	compiled *eval.Condition
	source   string
}

// CompileCondition checks and compiles a `when`.
func CompileCondition(source string) (*Condition, error) {
	compiled, err := eval.CompileCondition(source)
	if err != nil {
		return nil, err
	}
	return &Condition{compiled: compiled, source: source}, nil
}

// String returns the condition as it was written.
func (c *Condition) String() string { return c.source }

// IsFalse reports whether the condition is the literal false.
func (c *Condition) IsFalse() bool { return c.compiled.IsFalse() }

// Matches evaluates the condition. An error is a *message.Failure.
func (c *Condition) Matches(in *Input) (bool, error) {
	matched, err := c.compiled.Matches(&in.input)
	if err == nil {
		return matched, nil
	}
	failure := message.NewFailure(message.ConditionFailed, err.Error())
	if cause, ok := errors.AsType[*eval.Error](err); ok {
		failure.Summary = "`" + message.Clip(c.source, maxLoggedCondition) + "`: " + cause.Summary()
	}
	return false, failure
}

// Input is one message as conditions see it. It validates the body at most once,
// when a condition reads it, and never decodes it whole. One goroutine uses it at a time.
type Input struct {
	input eval.Input
}

// NewInput prepares a message for the conditions of one route.
func NewInput(m *message.Message) *Input {
	return &Input{eval.Input{Subject: m.Subject, ID: m.ID, Headers: conditionHeaders{m}, Body: m.Body}}
}

type conditionHeaders struct{ message *message.Message }

func (h conditionHeaders) NativeHeaders() map[string]any {
	headers := make(map[string]any, len(h.message.Headers))
	for _, header := range h.message.Headers {
		headers[header.Name] = header.Value.Native()
	}
	return headers
}
