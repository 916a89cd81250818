package eval

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// comparison applies an operator to two values that are not nil. It returns
// false for ok if the operator does not take their types.
type comparison func(e *evaluation, left, right value) (matched, ok bool)

var comparisons = map[string]comparison{
	"==":         func(e *evaluation, a, b value) (bool, bool) { return e.equal(a, b, 0), true },
	"!=":         func(e *evaluation, a, b value) (bool, bool) { return !e.equal(a, b, 0), true },
	"<":          ordering(func(order int) bool { return order < 0 }),
	"<=":         ordering(func(order int) bool { return order <= 0 }),
	">":          ordering(func(order int) bool { return order > 0 }),
	">=":         ordering(func(order int) bool { return order >= 0 }),
	"in":         (*evaluation).isIn,
	"contains":   onTexts(strings.Contains),
	"startsWith": onTexts(strings.HasPrefix),
	"endsWith":   onTexts(strings.HasSuffix),
}

func ordering(accepts func(order int) bool) comparison {
	return func(_ *evaluation, a, b value) (bool, bool) {
		order, ok := orderOf(a, b)
		return accepts(order), ok
	}
}

func onTexts(test func(text, part string) bool) comparison {
	return func(_ *evaluation, a, b value) (bool, bool) {
		text, leftOK := a.(string)
		part, rightOK := b.(string)
		return test(text, part), leftOK && rightOK
	}
}

func matching(pattern *regexp.Regexp) comparison {
	return onTexts(func(text, _ string) bool { return pattern.MatchString(text) })
}

func (e *evaluation) isIn(wanted, container value) (matched, ok bool) {
	switch container := container.(type) {
	case list:
		for _, item := range e.each(container) {
			if e.equal(wanted, item, 0) {
				return true, true
			}
		}
		return false, true
	case object:
		if name, isText := wanted.(string); isText {
			_, matched = container.member(e, name)
		}
		return matched, true
	default:
		return false, false
	}
}

// equal compares two values that lie depth levels inside the operands.
func (e *evaluation) equal(a, b value, depth int) bool {
	a, b = plain(a), plain(b)
	switch a := a.(type) {
	case nil, bool, byte:
		return a == b
	case []byte:
		b, ok := b.([]byte)
		return ok && bytes.Equal(a, b)
	case int, int64, float64, *big.Int, string, time.Time, time.Duration:
		order, ok := orderOf(a, b)
		return ok && order == 0
	case list:
		b, ok := b.(list)
		return ok && e.spendOnDepth(a, depth) && e.spendOnDepth(b, depth) && e.equalLists(a, b, depth)
	case object:
		b, ok := b.(object)
		return ok && e.spendOnDepth(a, depth) && e.spendOnDepth(b, depth) && e.equalObjects(a, b, depth)
	default:
		return false
	}
}

func (e *evaluation) equalLists(a, b list, depth int) bool {
	if x, ok := a.(*jsonList); ok {
		if y, ok := b.(*jsonList); ok && x.raw == y.raw {
			return true
		}
	}
	if isFromSplit(a) != isFromSplit(b) {
		return false
	}
	nextA, nextB := e.elements(a), e.elements(b)
	for {
		x, moreA := nextA()
		y, moreB := nextB()
		if !moreA || !moreB {
			return moreA == moreB
		}
		if !e.equal(x, y, depth+1) {
			return false
		}
	}
}

func (e *evaluation) equalObjects(a, b object, depth int) bool {
	if x, ok := a.(*jsonObject); ok {
		if y, ok := b.(*jsonObject); ok && x.raw == y.raw {
			return true
		}
	}
	if a.length() != b.length() {
		return false
	}
	for name, x := range e.members(a) {
		if y, found := b.member(e, name); !found || !e.equal(x, y, depth+1) {
			return false
		}
	}
	return true
}

// orderOf orders two texts, numbers, times or durations. It never rounds an integer to a float.
func orderOf(a, b value) (int, bool) {
	switch a := a.(type) {
	case string:
		b, ok := b.(string)
		return strings.Compare(a, b), ok
	case time.Time:
		b, ok := b.(time.Time)
		return a.Compare(b), ok
	case time.Duration:
		b, ok := b.(time.Duration)
		return cmp.Compare(a, b), ok
	case int:
		if b, ok := b.(int); ok {
			return cmp.Compare(a, b), true
		}
	}
	if !isOrdered(a) || !isOrdered(b) {
		return 0, false
	}
	if x, ok := asExactFloat(a); ok {
		if y, ok := asExactFloat(b); ok {
			return cmp.Compare(x, y), true
		}
	}
	return asBigFloat(a).Cmp(asBigFloat(b)), true
}

// isOrdered reports whether v is a number other than NaN.
func isOrdered(v value) bool {
	switch v := v.(type) {
	case int, int64, *big.Int:
		return true
	case float64:
		return !math.IsNaN(v)
	default:
		return false
	}
}

func asExactFloat(number value) (float64, bool) {
	const maxExact = 1 << 53
	switch n := number.(type) {
	case int:
		return asExactFloat(int64(n))
	case int64:
		return float64(n), -maxExact <= n && n <= maxExact
	case float64:
		return n, true
	default:
		return 0, false
	}
}

func asBigFloat(number value) *big.Float {
	switch n := number.(type) {
	case int:
		return new(big.Float).SetInt64(int64(n))
	case int64:
		return new(big.Float).SetInt64(n)
	case *big.Int:
		return new(big.Float).SetInt(n)
	default:
		return big.NewFloat(n.(float64))
	}
}
