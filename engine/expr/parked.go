package expr

import "wasmrouter/engine/expr/internal/eval"

// CompileParked compiles a --by, which reads what a condition from CompileParkedCondition does and may have any value.
func CompileParked(source string) (*Expression, error) { return eval.CompileParked(source) }

// Reads is what expressions can read of a message. A caller that decodes stored messages can leave out the rest.
type Reads = eval.Reads

// ReadsOf returns what the expressions can read between them.
func ReadsOf(sources ...string) Reads { return eval.ReadsOf(sources...) }
