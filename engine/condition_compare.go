package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/expr-lang/expr"
)

// conditionCalls are the functions that conditionRewriter calls, so their
// arguments have the types asserted here.
var conditionCalls = []expr.Option{
	expr.Function("$read", func(args ...any) (any, error) { return args[0].(*Facts).read(args[1].(string)) }),
	expr.Function("$spend", func(args ...any) (any, error) { return args[1], args[0].(*Facts).spend(args[1]) }),
	expr.Function("$truth", func(args ...any) (any, error) { return truthOf(args[0]) }),
	expr.Function("$field", func(args ...any) (any, error) { return fieldOf(args[1], args[2]), args[0].(*Facts).spend(args[2]) }),
	expr.Function("$compare", func(args ...any) (any, error) {
		facts, left, operator, right, want := args[0].(*Facts), args[1], args[2].(string), args[3], args[4].(bool)
		if left == nil || right == nil {
			return false, nil
		}
		if err := cmp.Or(facts.spend(left), facts.spend(right)); err != nil {
			return false, err
		}
		got, err := compareOperands(left, operator, right)
		return got == want, err
	}),
}

func truthOf(value any) (bool, error) {
	truth, ok := value.(bool)
	if !ok && value != nil {
		return false, errors.New("expected true or false, but found " + operandKind(value))
	}
	return truth, nil
}

// fieldOf returns a member or an element, or nil if there is none.
func fieldOf(container, key any) any {
	switch container := container.(type) {
	case map[string]any:
		if name, ok := key.(string); ok {
			return container[name]
		}
	case []any:
		return elementOf(container, key)
	case []string:
		return elementOf(container, key)
	}
	return nil
}

func elementOf[T any](list []T, key any) any {
	index, ok := key.(int)
	if wide, isWide := key.(int64); isWide {
		index, ok = int(wide), true
	}
	if index < 0 {
		index += len(list)
	}
	if !ok || index < 0 || index >= len(list) {
		return nil
	}
	return list[index]
}

func compareOperands(left any, operator string, right any) (bool, error) {
	switch operator {
	case "==", "!=":
		return sameOperand(left, right) == (operator == "=="), nil
	case "in":
		switch right := right.(type) {
		case []any:
			return slices.ContainsFunc(right, func(e any) bool { return sameOperand(left, e) }), nil
		case []string:
			return slices.ContainsFunc(right, func(e string) bool { return left == any(e) }), nil
		case map[string]any:
			name, isText := left.(string)
			_, found := right[name]
			return isText && found, nil
		}
	case "<", "<=", ">", ">=":
		if order, ok := orderOf(left, right); ok {
			return order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && len(operator) == 2, nil
		}
	default:
		if holds, ok := compareText(left, operator, right); ok {
			return holds, nil
		}
	}
	return false, fmt.Errorf("%q cannot compare %s with %s", operator, operandKind(left), operandKind(right))
}

func compareText(left any, operator string, right any) (holds, ok bool) {
	text, ok := left.(string)
	if pattern, isPattern := right.(*regexp.Regexp); isPattern {
		return pattern.MatchString(text), ok
	}
	part, isText := right.(string)
	switch operator {
	case "contains":
		holds = strings.Contains(text, part)
	case "startsWith":
		holds = strings.HasPrefix(text, part)
	case "endsWith":
		holds = strings.HasSuffix(text, part)
	}
	return holds, ok && isText
}

func sameOperand(a, b any) bool {
	if order, ok := orderOf(a, b); ok {
		return order == 0
	}
	switch a := a.(type) {
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameOperand)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameOperand)
	}
	return reflect.DeepEqual(a, b)
}

// orderOf orders two texts or two numbers. It never rounds an integer to a float.
func orderOf(a, b any) (int, bool) {
	switch a := a.(type) {
	case string:
		b, ok := b.(string)
		return strings.Compare(a, b), ok
	case int:
		if b, ok := b.(int); ok {
			return cmp.Compare(a, b), true
		}
	}
	x, y := exactly(a), exactly(b)
	if x == nil || y == nil {
		return 0, false
	}
	return x.Cmp(y), true
}

// exactly returns nil for what is not a number.
func exactly(value any) *big.Float {
	switch n := value.(type) {
	case int:
		return new(big.Float).SetInt64(int64(n))
	case int64:
		return new(big.Float).SetInt64(n)
	case *big.Int:
		return new(big.Float).SetInt(n)
	case float64:
		if !math.IsNaN(n) {
			return big.NewFloat(n)
		}
	}
	return nil
}

func operandKind(value any) string {
	switch value.(type) {
	case string, *regexp.Regexp:
		return "text"
	case bool:
		return "a boolean"
	case int, int64, float64, *big.Int:
		return "a number"
	case map[string]any:
		return "an object"
	default:
		return "a list"
	}
}
