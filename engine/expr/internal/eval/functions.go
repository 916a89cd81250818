package eval

import (
	"math/big"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/vm/runtime"
)

// function takes arguments that are not nil, and whose number expr has checked.
// It returns false for ok if it does not take their types.
type function func(e *evaluation, arguments []value) (result value, ok bool)

// functions are those of expr whose cost can be bounded. The functions that take a predicate are in loops.
var functions = map[string]function{
	"abs":        absolute,
	"ceil":       rounding("ceil"),
	"floor":      rounding("floor"),
	"round":      rounding("round"),
	"hasPrefix":  fromExpr("hasPrefix"),
	"hasSuffix":  fromExpr("hasSuffix"),
	"trimPrefix": fromExpr("trimPrefix"),
	"trimSuffix": fromExpr("trimSuffix"),
	"int":        toInt,
	"float":      toFloat,
	"lower":      changeCase(strings.ToLower),
	"upper":      changeCase(strings.ToUpper),
	"first":      endElement(0),
	"last":       endElement(-1),
	"max":        extreme(isLess),
	"min":        extreme(func(best, other any) bool { return isLess(other, best) }),
	"len":        lengthOf,
	"split":      splitText,
	"string":     toText,
	"trim":       trimText,
	"type":       typeName,

	"replace":    replaceText,
	"repeat":     repeatText,
	"join":       joinTexts,
	"toBase64":   ofText(toBase64),
	"fromBase64": ofText(fromBase64),
	"fromJSON":   ofText(parseJSON),

	"keys":      ofMembers(func(name string, _ value) value { return name }),
	"values":    ofMembers(func(_ string, member value) value { return member }),
	"toPairs":   ofMembers(func(name string, member value) value { return listOf([]value{name, member}) }),
	"fromPairs": fromPairs,
	"merge":     merge,
	"concat":    concat,
	"flatten":   flatten,

	"now":      now,
	"date":     parseDate,
	"duration": parseDuration,
}

// ownFunction is a function that expr does not have.
type ownFunction struct {
	run function
	// types are pointers to the function types against which expr checks a call.
	types []any
}

var ownFunctions = map[string]ownFunction{
	"isJSON":        {isJSON, []any{new(func() bool)}},
	"sha256":        {ofText(hashText), []any{new(func(string) string)}},
	"substring":     {substring, []any{new(func(string, int) string), new(func(string, int, int) string)}},
	"fromUnix":      {fromUnix(time.Second), []any{new(func(any) time.Time)}},
	"fromUnixMilli": {fromUnix(time.Millisecond), []any{new(func(any) time.Time)}},
	// The compiler makes this one for its pattern.
	"replaceRegex": {nil, []any{new(func(string, string, string) string)}},
}

// try runs code of the expr library, which panics on the wrong types. The panic's text is
// dropped, because it can quote a value.
func try(run func() value) (result value, ok bool) {
	defer func() { ok = recover() == nil }()
	return run(), true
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

// isLess compares two numbers exactly.
func isLess(a, b any) bool {
	if order, ok := orderOf(a, b); ok {
		return order < 0
	}
	less, _ := try(func() value { return runtime.Less(a, b) })
	return less == true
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
		item = plain(item)
		switch nested := item.(type) {
		case int, int64, float64, byte, *big.Int:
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
		return "int", true
	case time.Time:
		return "time", true
	case time.Duration:
		return "duration", true
	default:
		return builtin.Type(v), true
	}
}
