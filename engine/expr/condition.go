// Package expr has the two small languages of a routes file. An Expression computes a
// value from a message, and a Condition (`when`) is one that is true or false. A
// Template makes an address or a header's value.
//
// It may import message.
package expr

import "wasmrouter/engine/expr/internal/eval"

// Condition is a compiled `when`. Its Matches method evaluates it on an Input.
type Condition = eval.Condition

// CompileCondition checks and compiles a `when`.
func CompileCondition(source string) (*Condition, error) { return eval.CompileCondition(source) }
