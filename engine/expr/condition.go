// Package expr has the two small languages of a routes file: a Condition (`when`)
// says whether an output takes a message, and a Template makes its address.
//
// It may import message.
package expr

import (
	"wasmrouter/engine/expr/internal/eval"
	"wasmrouter/engine/message"
)

// Condition is a compiled `when`. Its Matches method evaluates it on an Input.
type Condition = eval.Condition

// Input is one message as conditions see it.
type Input = eval.Input

// CompileCondition checks and compiles a `when`.
func CompileCondition(source string) (*Condition, error) { return eval.CompileCondition(source) }

// NewInput prepares a message for the conditions of one route.
func NewInput(m *message.Message) *Input {
	return &Input{Subject: m.Subject, ID: m.ID, Headers: m.Headers, Body: m.Body}
}
