package eval

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/vm/runtime"
)

// function takes arguments that are not nil, and whose number expr has checked.
// It returns false for ok if it does not take their types.
type function func(e *evaluation, arguments []value) (result value, ok bool)

// functions are those whose cost follows the size of their arguments and whose
// result depends on nothing else. The functions that take a predicate are in loops.
var functions = map[string]function{
	"abs":        fromExpr("abs"),
	"ceil":       fromExpr("ceil"),
	"floor":      fromExpr("floor"),
	"round":      fromExpr("round"),
	"hasPrefix":  fromExpr("hasPrefix"),
	"hasSuffix":  fromExpr("hasSuffix"),
	"trimPrefix": fromExpr("trimPrefix"),
	"trimSuffix": fromExpr("trimSuffix"),
	"int":        conversion("int", func(text string) (value, error) { return strconv.Atoi(text) }),
	"float":      conversion("float", func(text string) (value, error) { return strconv.ParseFloat(text, 64) }),
	"lower":      changeCase(strings.ToLower),
	"upper":      changeCase(strings.ToUpper),
	"first":      endElement(0),
	"last":       endElement(-1),
	"max":        extreme(runtime.Less),
	"min":        extreme(runtime.More),
	"len":        lengthOf,
	"split":      splitText,
	"string":     toText,
	"trim":       trimText,
	"type":       typeName,
}

// operators are the arithmetic operators.
var operators = map[string]function{
	"+":  add,
	"-":  arithmetic(runtime.Subtract),
	"*":  arithmetic(runtime.Multiply),
	"/":  arithmetic(runtime.Divide),
	"%":  modulo,
	"**": arithmetic(runtime.Exponent),
	"^":  arithmetic(runtime.Exponent),
}

// try runs code of the expr library, which panics on the wrong types. The panic's text is
// dropped, because it can quote a value.
func try(run func() value) (result value, ok bool) {
	defer func() { ok = recover() == nil }()
	return run(), true
}

func arithmetic[T any](operate func(a, b any) T) function {
	return func(_ *evaluation, operands []value) (value, bool) {
		return try(func() value { return operate(operands[0], operands[1]) })
	}
}

func add(e *evaluation, operands []value) (value, bool) {
	if a, ok := operands[0].(string); ok {
		if b, ok := operands[1].(string); ok && !e.reserveText(len(a)+len(b)) {
			return nil, true
		}
	}
	return try(func() value { return runtime.Add(operands[0], operands[1]) })
}

func modulo(e *evaluation, operands []value) (value, bool) {
	if divisor := operands[1]; divisor == 0 || divisor == int64(0) {
		return e.fail("integer divide by zero"), true
	}
	return try(func() value { return runtime.Modulo(operands[0], operands[1]) })
}

func negate(_ *evaluation, operands []value) (value, bool) {
	return try(func() value { return runtime.Negate(operands[0]) })
}

// fromExpr returns one of expr's functions on numbers and text.
func fromExpr(name string) function {
	f := builtin.Builtins[builtin.Index[name]]
	return func(_ *evaluation, arguments []value) (value, bool) {
		var err error
		result, ok := try(func() (result value) {
			if f.Fast != nil {
				return f.Fast(arguments[0])
			}
			result, err = f.Func(arguments...)
			return result
		})
		return result, ok && err == nil
	}
}

// conversion returns int or float.
func conversion(name string, parse func(text string) (value, error)) function {
	convert := fromExpr(name)
	return func(e *evaluation, arguments []value) (value, bool) {
		text, isText := arguments[0].(string)
		if !isText {
			return convert(e, arguments)
		}
		number, err := parse(text)
		if err != nil {
			return e.failQuoting(name+" cannot read this text as a number", fmt.Sprintf("%.80q", text)), true
		}
		return number, true
	}
}

func changeCase(change func(string) string) function {
	return func(e *evaluation, arguments []value) (value, bool) {
		text, ok := arguments[0].(string)
		if !ok || !e.reserveText(len(text)) {
			return nil, ok
		}
		return change(text), true
	}
}

// endElement returns first or last. Of a text they give a byte, and of anything else but a list nil.
func endElement(position int) function {
	return func(e *evaluation, arguments []value) (value, bool) {
		if l, ok := arguments[0].(list); ok {
			return e.elementAt(l, position), true
		}
		if text, ok := arguments[0].(string); ok && text != "" {
			return runtime.Fetch(text, position), true
		}
		return nil, true
	}
}

// extreme returns max or min, which look into nested lists.
func extreme(isWorse func(best, other any) bool) function {
	return func(e *evaluation, arguments []value) (value, bool) {
		if _, isList := arguments[0].(list); !isList && len(arguments) == 1 {
			return arguments[0], true
		}
		return e.extremeOf(listOf(arguments), isWorse, 0), true
	}
}

// extremeOf returns nil if the list holds no number.
func (e *evaluation) extremeOf(l list, isWorse func(best, other any) bool, depth int) (best value) {
	if !e.spendOnDepth(l, depth) {
		return nil
	}
	for _, item := range e.each(l) {
		switch nested := item.(type) {
		case int, int64, float64, byte:
		case list:
			item = e.extremeOf(nested, isWorse, depth+1)
		default:
			return e.fail("max and min cannot take %s", kindOf(item))
		}
		if item != nil && (best == nil || isWorse(best, item)) {
			best = item
		}
	}
	return best
}

func lengthOf(_ *evaluation, arguments []value) (value, bool) {
	switch v := arguments[0].(type) {
	case string:
		return utf8.RuneCountInString(v), true
	case list:
		return v.length(), true
	case object:
		return v.length(), true
	default:
		return try(func() value { return builtin.Len(v) })
	}
}

func splitText(e *evaluation, arguments []value) (value, bool) {
	text, isText := arguments[0].(string)
	separator, isSeparator := arguments[1].(string)
	limit, isLimit := -1, true
	if len(arguments) > 2 {
		limit, isLimit = asPosition(arguments[2])
	}
	if !isText || !isSeparator || !isLimit {
		return nil, false
	}
	return e.split(text, separator, limit), true
}

func asPosition(v value) (int, bool) {
	converted, ok := try(func() value { return runtime.ToInt(v) })
	position, _ := converted.(int)
	return position, ok
}

// slice takes a text or a list, and two positions.
func slice(e *evaluation, v, from, to value) value {
	start, isStart := asPosition(from)
	end, isEnd := asPosition(to)
	if !isStart || !isEnd {
		return e.fail("a slice cannot run from %s to %s", kindOf(from), kindOf(to))
	}
	switch v := v.(type) {
	case list:
		return e.sublist(v, start, end)
	case string, []byte:
		return runtime.Slice(v, start, end)
	default:
		return e.fail("cannot slice %s", kindOf(v))
	}
}

var exprTrim = fromExpr("trim")

func trimText(e *evaluation, arguments []value) (value, bool) {
	// Each character that is trimmed can take a search through the characters to trim.
	const freeCharacters = 256
	text, _ := arguments[0].(string)
	if characters, _ := arguments[len(arguments)-1].(string); len(arguments) > 1 && len(characters) > freeCharacters {
		if !e.spend(weightOf(text) * weightOf(characters)) {
			return nil, true
		}
	}
	return exprTrim(e, arguments)
}

func typeName(_ *evaluation, arguments []value) (value, bool) {
	switch v := arguments[0].(type) {
	case list:
		return "array", true
	case object:
		return "map", true
	case *big.Int:
		return builtin.Type(*v), true
	default:
		return builtin.Type(v), true
	}
}
