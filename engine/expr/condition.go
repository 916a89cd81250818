// Package expr has the two small languages of a routes file. An Expression computes a
// value from a message, and a Condition (`when`) is one that is true or false. A
// Template makes an address or a header's value.
//
// It may import message.
package expr

import (
	"wasmrouter/engine/expr/internal/eval"
	"wasmrouter/engine/message"
)

// Condition is a compiled `when`. Its Matches method evaluates it on an Input.
type Condition = eval.Condition

// CompileCondition checks and compiles a `when`.
func CompileCondition(source string) (*Condition, error) { return eval.CompileCondition(source) }

// Parked is what a record says about a parked message.
type Parked = eval.Parked

// CompileParkedCondition compiles a --where on parked messages, which can also read reason, detail, route and attempts.
func CompileParkedCondition(source string) (*Condition, error) {
	return eval.CompileParkedCondition(source)
}

// NewParkedInput is NewInput for a condition from CompileParkedCondition.
func NewParkedInput(m *message.Message, death *message.Death, parked Parked) *Input {
	return eval.NewParkedInput(m, death, parked)
}
