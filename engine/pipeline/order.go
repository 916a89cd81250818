package pipeline

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"wasmrouter/engine/expr"
)

// OrderKey is a hash of a value of order_by. Two values with one hash merely wait for each other.
// Messages with no value, and all messages under `ordered`, have the zero key.
type OrderKey uint64

// oneKey is the keys of every message under `ordered`.
var oneKey = []OrderKey{0}

// setOrderKeys gives each part its key, and the result each of those once.
func (p *Pipeline) setOrderKeys(r *Result, parts []part) error {
	keys := make([]OrderKey, len(parts))
	for i := range parts {
		one := &parts[i]
		one.input = r.input(*one)
		var err error
		one.OrderKey, err = orderKey(p.rules.OrderBy, one.input)
		if err != nil {
			return one.blame(expressionFailure("order_by", err))
		}
		keys[i] = one.OrderKey
		if len(parts) > 1 {
			one.input = nil // it may hold a decompressed body
		}
	}
	slices.Sort(keys)
	r.OrderKeys = slices.Compact(keys)
	return nil
}

// orderKey gives 7, 7.0 and "7" one key, since a producer may not always spell an id in the same way.
func orderKey(orderBy *expr.Expression, in *expr.Input) (OrderKey, error) {
	value, err := orderBy.Eval(in)
	if err != nil || value.IsNil() {
		return 0, err
	}
	if scalar, err := value.Scalar(); err == nil {
		return OrderKey(xxhash.Sum64String(scalar.String())), nil
	}
	data, err := value.AppendJSON(nil)
	return OrderKey(xxhash.Sum64(data)), err
}
