package eval

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/big"
	"time"

	"wasmrouter/engine/expr/internal/rawjson"
	"wasmrouter/engine/message"
)

// Result is the value of an expression. It is valid while the Input is, and for the same goroutine.
type Result struct {
	value value
	// evaluation goes on while the value is read, since a long list is computed only then.
	evaluation *evaluation
}

// IsNil reports whether the value is missing or null.
func (r Result) IsNil() bool { return r.value == nil }

// IsIncomplete reports whether the value is nil, or is an empty text, list or object. A list, and an
// object that the expression built, is also incomplete if a value in it is. After an error it is false.
func (r Result) IsIncomplete() bool {
	return r.evaluation.isIncomplete(r.value, 0) && r.evaluation.err == nil
}

func (e *evaluation) isIncomplete(v value, depth int) bool {
	if !e.spendOnDepth(v, depth) {
		return false
	}
	switch v := plain(v).(type) {
	case nil:
		return true
	case string:
		return v == ""
	case list:
		isEmpty := true
		for _, item := range e.each(v) {
			if e.isIncomplete(item, depth+1) {
				return true
			}
			isEmpty = false
		}
		return isEmpty
	case *builtObject:
		for _, member := range v.values {
			if e.countElement() && e.isIncomplete(member, depth+1) {
				return true
			}
		}
		return v.length() == 0
	case object:
		return v.length() == 0
	default:
		return false
	}
}

// AsText returns the value if it is a text.
func (r Result) AsText() (string, bool) {
	text, ok := plain(r.value).(string)
	return text, ok
}

// AppendJSON writes the value as JSON. What comes from the body keeps its bytes.
func (r Result) AppendJSON(b []byte) ([]byte, error) {
	e := r.evaluation
	w := jsonWriter{evaluation: e, out: b, limit: len(b) + e.maxResult()}
	w.value(r.value)
	if e.err != nil {
		return b, e.err
	}
	return w.out, nil
}

// Scalar returns the value for a header or a property. A whole number of more than 64 bits, a time and a duration become text.
func (r Result) Scalar() (message.Value, error) {
	if v, ok := r.value.(*verbatim); ok && v.raw.Kind() == rawjson.Number && len(v.raw) > maxExactDigits && isInteger(string(v.raw)) {
		return message.Text(string(v.raw)), nil
	}
	switch v := plain(r.value).(type) {
	case *evalError:
		return message.Value{}, v
	case nil:
		return message.Null(), nil
	case string:
		return message.Text(v), nil
	case bool:
		return message.Bool(v), nil
	case int:
		return message.Integer(int64(v)), nil
	case int64:
		return message.Integer(v), nil
	case byte:
		return message.Integer(int64(v)), nil
	case *big.Int:
		return message.Text(v.String()), nil
	case time.Time, time.Duration:
		return message.Text(temporalText(v)), nil
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return message.Value{}, errors.New(notFinite)
		}
		return message.Float64(v), nil
	default:
		return message.Value{}, fmt.Errorf("expected text, a number, true or false, but found %s", kindOf(v))
	}
}

// Elements returns the elements of a list, which are read one at a time. If a limit is reached
// on the way, the last Result is neither nil nor a text, and its other methods return the error.
func (r Result) Elements() (iter.Seq[Result], error) {
	if err, failed := r.value.(*evalError); failed {
		return nil, err
	}
	l, ok := r.value.(list)
	if !ok {
		return nil, fmt.Errorf("expected a list, but found %s", kindOf(r.value))
	}
	e := r.evaluation
	return func(yield func(Result) bool) {
		for _, item := range e.each(l) {
			if e.err != nil {
				break
			}
			if !yield(Result{item, e}) {
				return
			}
		}
		if e.err != nil {
			yield(Result{e.err, e})
		}
	}, nil
}
