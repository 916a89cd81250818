package eval

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"

	"github.com/expr-lang/expr/vm/runtime"
)

const overflow = "the result of the arithmetic does not fit in 64 bits"

// operators are the arithmetic operators.
var operators = map[string]function{
	"+":  add,
	"-":  subtract,
	"*":  multiply,
	"/":  onFloats(runtime.Divide),
	"%":  modulo,
	"**": onFloats(runtime.Exponent),
	"^":  onFloats(runtime.Exponent),
}

var (
	addNumbers      = onNumbers(addWhole, runtime.Add)
	subtractNumbers = onNumbers(subtractWhole, runtime.Subtract)
	multiply        = onNumbers(multiplyWhole, runtime.Multiply)
)

func addWhole(a, b int) (result int, fits bool)      { return a + b, (a+b > a) == (b > 0) }
func subtractWhole(a, b int) (result int, fits bool) { return a - b, (a-b < a) == (b > 0) }

func multiplyWhole(a, b int) (result int, fits bool) {
	return a * b, a == 0 || a*b/a == b && (a != -1 || b != math.MinInt)
}

// asWhole returns a whole number that fits in 64 bits.
func asWhole(v value) (int, bool) {
	switch n := v.(type) {
	case int:
		return n, true
	case int64:
		return int(n), true
	case byte:
		return int(n), true
	default:
		return 0, false
	}
}

// asBig returns a whole number of any size.
func asBig(v value) (*big.Int, bool) {
	if n, ok := asWhole(v); ok {
		return big.NewInt(int64(n)), true
	}
	n, ok := v.(*big.Int)
	return n, ok
}

// fromBig gives a number that fits in 64 bits its usual type.
func fromBig(n *big.Int) value {
	if n.IsInt64() {
		return int(n.Int64())
	}
	return n
}

// onNumbers returns an operator that is exact for two whole numbers, and otherwise computes with floats.
func onNumbers(whole func(a, b int) (int, bool), inexact func(a, b any) any) function {
	otherwise := onFloats(inexact)
	return func(e *evaluation, operands []value) (value, bool) {
		a, leftIsWhole := asWhole(operands[0])
		b, rightIsWhole := asWhole(operands[1])
		if !leftIsWhole || !rightIsWhole {
			return otherwise(e, operands)
		}
		result, fits := whole(a, b)
		if !fits {
			return e.fail(overflow), true
		}
		return result, true
	}
}

func onFloats[T any](operate func(a, b any) T) function {
	return func(e *evaluation, operands []value) (value, bool) {
		a, b := operands[0], operands[1]
		if isTemporal(a) || isTemporal(b) {
			return nil, false
		}
		result, ok := try(func() value { return operate(a, b) })
		// A division by zero is infinite without having overflowed.
		if isInfinite(result) && !isInfinite(a) && !isInfinite(b) && !e.equal(a, 0, 0) && !e.equal(b, 0, 0) {
			return e.fail(overflow), true
		}
		return result, ok
	}
}

func isInfinite(v value) bool {
	number, ok := v.(float64)
	return ok && math.IsInf(number, 0)
}

func add(e *evaluation, operands []value) (value, bool) {
	if a, ok := operands[0].(string); ok {
		b, ok := operands[1].(string)
		if !ok || !e.reserveText(len(a)+len(b)) {
			return nil, ok
		}
		return a + b, true
	}
	if isTemporal(operands[0]) {
		return e.addTimes(operands[0], operands[1])
	}
	return addNumbers(e, operands)
}

func subtract(e *evaluation, operands []value) (value, bool) {
	if isTemporal(operands[0]) {
		return e.subtractTimes(operands[0], operands[1])
	}
	return subtractNumbers(e, operands)
}

// modulo takes whole numbers of any size, so that a 64-bit id without a sign can choose a shard.
func modulo(e *evaluation, operands []value) (value, bool) {
	a, leftFits := asWhole(operands[0])
	b, rightFits := asWhole(operands[1])
	if rightFits && b == 0 {
		return e.fail("integer divide by zero"), true
	}
	if leftFits && rightFits {
		return a % b, true
	}
	x, leftIsWhole := asBig(operands[0])
	y, rightIsWhole := asBig(operands[1])
	if !leftIsWhole || !rightIsWhole {
		return nil, false
	}
	return fromBig(new(big.Int).Rem(x, y)), true
}

func negate(_ *evaluation, operands []value) (value, bool) {
	if n, ok := asWhole(operands[0]); ok && n != math.MinInt {
		return -n, true
	}
	if n, ok := asBig(operands[0]); ok {
		return fromBig(new(big.Int).Neg(n)), true
	}
	number, ok := operands[0].(float64)
	return -number, ok
}

func absolute(e *evaluation, arguments []value) (value, bool) {
	if number, ok := arguments[0].(float64); ok {
		return math.Abs(number), true
	}
	n, ok := asBig(arguments[0])
	if ok && n.Sign() < 0 {
		return negate(e, arguments)
	}
	return arguments[0], ok
}

// rounding returns ceil, floor or round. They give a float, except for a whole number that a float cannot hold.
func rounding(name string) function {
	round := fromExpr(name)
	return func(e *evaluation, arguments []value) (value, bool) {
		if _, exact := asExactFloat(arguments[0]); !exact && isOrdered(arguments[0]) {
			return arguments[0], true
		}
		return round(e, arguments)
	}
}

var wholeNumber = regexp.MustCompile(fmt.Sprintf(`^[+-]?[0-9]{1,%d}$`, maxExactDigits))

func toInt(e *evaluation, arguments []value) (value, bool) {
	switch v := arguments[0].(type) {
	case *big.Int:
		return v, true
	case float64:
		if !(v >= math.MinInt && v < math.MaxInt) {
			return e.fail(overflow), true
		}
		return int(v), true
	case string:
		if n, err := strconv.Atoi(v); err == nil {
			return n, true
		}
		if !wholeNumber.MatchString(v) {
			return e.failOnText("int cannot read this text as a number", v), true
		}
		n, _ := new(big.Int).SetString(v, 10)
		return n, true
	default:
		return asWhole(v)
	}
}

func toFloat(e *evaluation, arguments []value) (value, bool) {
	switch v := arguments[0].(type) {
	case *big.Int:
		number, _ := v.Float64()
		return number, true
	case float64:
		return v, true
	case string:
		number, err := strconv.ParseFloat(v, 64)
		if err != nil {
			return e.failOnText("float cannot read this text as a number", v), true
		}
		return number, true
	default:
		n, ok := asWhole(v)
		return float64(n), ok
	}
}
