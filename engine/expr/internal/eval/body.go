package eval

import (
	"math/big"
	"strconv"
	"strings"

	"wasmrouter/engine/expr/internal/rawjson"
)

const (
	// maxExactDigits bounds big integers, which take quadratic time to read.
	maxExactDigits = 100
	// maxScans is how many lookups scan a list or an object before it gets an
	// index. Sorting an object's names costs about as much as that many scans.
	maxScans = 32
	// largeValue is the size from which an indexed list or object keeps the values
	// that were looked up, so that a loop does not scan them again.
	largeValue = 256
)

// verbatim is a number or a text from the body that would be spelled differently if it were written from its value.
type verbatim struct {
	value value
	raw   rawjson.Value
}

// plain drops the spelling of a value.
func plain(v value) value {
	if spelled, ok := v.(*verbatim); ok {
		return spelled.value
	}
	return v
}

// fromJSON decodes a number or a string. A list or an object stays in the body's bytes.
func (e *evaluation) fromJSON(raw rawjson.Value) value {
	switch raw.Kind() {
	case rawjson.True:
		return true
	case rawjson.False:
		return false
	case rawjson.Number:
		number := numberOf(string(raw))
		if _, isFloat := number.(float64); isFloat || raw == "-0" {
			return &verbatim{number, raw}
		}
		return number
	case rawjson.String:
		if text, ok := raw.PlainText(); ok {
			return text
		}
		return &verbatim{e.textOf(raw), raw}
	case rawjson.Array:
		return &jsonList{jsonContainer: jsonContainer[int]{raw: raw}}
	case rawjson.Object:
		return &jsonObject{jsonContainer: jsonContainer[string]{raw: raw}}
	default:
		return nil
	}
}

func (e *evaluation) textOf(raw rawjson.Value) string {
	if text, ok := raw.PlainText(); ok {
		return text
	}
	if !e.reserveText(raw.TextLen()) {
		return ""
	}
	return raw.Text()
}

// numberOf keeps integers whole.
func numberOf(text string) value {
	if len(strings.TrimPrefix(text, "-")) <= maxExactDigits && isInteger(text) {
		if small, err := strconv.Atoi(text); err == nil {
			return small
		}
		large, _ := new(big.Int).SetString(text, 10)
		return large
	}
	number, _ := strconv.ParseFloat(text, 64) // Out of range is infinity, which still compares correctly.
	return number
}

func isInteger(number string) bool {
	for i := range len(number) {
		if c := number[i]; c == '.' || c == 'e' || c == 'E' {
			return false
		}
	}
	return true
}

// jsonContainer is what a list and an object in the body have in common. K is the type of its keys.
type jsonContainer[K comparable] struct {
	raw     rawjson.Value
	lookups int32
	// steps is its weight, or 0 until that is asked for.
	steps int32
	large map[K]value
}

func (c *jsonContainer[K]) weight() int {
	if c.steps == 0 {
		c.steps = int32(1 + strings.Count(string(c.raw), ",") + len(c.raw)/bytesPerStep)
	}
	return int(c.steps)
}

// mayScan counts a lookup, and reports whether it is among the first few.
func (c *jsonContainer[K]) mayScan() bool {
	c.lookups = min(c.lookups+1, maxScans+1)
	return c.lookups <= maxScans
}

// convert returns the value that the index found under a key.
func (c *jsonContainer[K]) convert(e *evaluation, key K, raw rawjson.Value) value {
	v := e.fromJSON(raw)
	if len(raw) >= largeValue && c.lookups > maxScans && e.err == nil {
		if c.large == nil {
			c.large = map[K]value{}
		}
		c.large[key] = v
	}
	return v
}

// jsonList is a list in the body.
type jsonList struct {
	jsonContainer[int]
	index *rawjson.ArrayIndex
}

func (l *jsonList) indexed() *rawjson.ArrayIndex {
	if l.index == nil {
		l.index = rawjson.IndexArray(l.raw)
	}
	return l.index
}

func (l *jsonList) length() int { return l.indexed().Len() }

func (l *jsonList) at(e *evaluation, position int) value {
	if l.mayScan() && l.index == nil {
		for elements := l.raw.Elements(); ; position-- {
			if raw, ok := elements.Next(); !ok {
				return nil
			} else if position == 0 {
				return e.fromJSON(raw)
			}
		}
	}
	if v, ok := l.large[position]; ok || position >= l.length() {
		return v
	}
	return l.convert(e, position, l.indexed().At(position))
}

func (l *jsonList) cursor(e *evaluation) cursor {
	elements := l.raw.Elements()
	return func() (value, bool) {
		raw, ok := elements.Next()
		if !ok {
			return nil, false
		}
		return e.fromJSON(raw), true
	}
}

// jsonObject is an object in the body.
type jsonObject struct {
	jsonContainer[string]
	index *rawjson.ObjectIndex
}

func (o *jsonObject) indexed() *rawjson.ObjectIndex {
	if o.index == nil {
		o.index = rawjson.IndexObject(o.raw)
	}
	return o.index
}

func (o *jsonObject) length() int { return o.indexed().Len() }

func (o *jsonObject) member(e *evaluation, name string) (value, bool) {
	if v, ok := o.large[name]; ok {
		return v, true
	}
	var raw rawjson.Value
	var found bool
	if o.mayScan() && o.index == nil {
		raw, found = o.raw.Member(name)
	} else {
		raw, found = o.indexed().Member(name)
	}
	if !found {
		return nil, false
	}
	return o.convert(e, name, raw), true
}

func (o *jsonObject) memberAt(e *evaluation, position int) (string, value) {
	name, raw := o.indexed().At(position)
	return e.textOf(name), e.fromJSON(raw)
}
