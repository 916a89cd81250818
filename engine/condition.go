package engine

import (
	"errors"

	"wasmrouter/engine/expression"
)

// maxLoggedCondition bounds how much of a condition a log line repeats.
const maxLoggedCondition = 256

// Condition is a compiled `when`. It is safe for concurrent use.
type Condition struct {
	compiled *expression.Condition
	source   string
}

// CompileCondition checks and compiles a `when`.
func CompileCondition(source string) (*Condition, error) {
	compiled, err := expression.CompileCondition(source)
	if err != nil {
		return nil, err
	}
	return &Condition{compiled: compiled, source: source}, nil
}

// String returns the condition as it was written.
func (c *Condition) String() string { return c.source }

// Never reports whether the condition is the literal false.
func (c *Condition) Never() bool { return c.compiled.Never() }

// Holds evaluates the condition. An error is a *Failure.
func (c *Condition) Holds(f *Facts) (bool, error) {
	holds, err := c.compiled.Holds(&f.input)
	if err == nil {
		return holds, nil
	}
	failure := Fail(ConditionFailed, err.Error())
	if cause, ok := errors.AsType[*expression.Error](err); ok {
		failure.Summary = "`" + Clip(c.source, maxLoggedCondition) + "`: " + cause.Summary()
	}
	return false, failure
}

// Facts is one message as conditions see it. It validates the body at most once,
// when a condition reads it, and never decodes it whole. One goroutine uses it at a time.
type Facts struct {
	input expression.Input
}

// NewFacts returns the facts of a message.
func NewFacts(m *Envelope) *Facts {
	return &Facts{expression.Input{Subject: m.Subject, ID: m.ID, Headers: conditionHeaders{m}, Body: m.Body}}
}

type conditionHeaders struct{ message *Envelope }

func (h conditionHeaders) NativeHeaders() map[string]any {
	headers := make(map[string]any, len(h.message.Headers))
	for _, header := range h.message.Headers {
		headers[header.Name] = header.Value.Native()
	}
	return headers
}
