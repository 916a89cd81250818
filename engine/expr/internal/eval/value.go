package eval

import (
	"iter"
	"maps"
	"math"
	"math/big"
	"slices"
	"time"
)

// value is nil, a bool, a number, a string, a list, an object, a time.Time or a time.Duration.
// A number is an int, an int64 from a header, a float64 or a *big.Int. A loop over text gives
// bytes. An element, a member or a variable may also be a *verbatim. The type is an alias because expr's operators take and return any.
type value = any

// list is a list from the body, or one that an expression built.
type list interface {
	length() int
	// at takes a position from 0 on, and returns nil if there is no such element.
	at(e *evaluation, position int) value
	// cursor is called only by evaluation.elements.
	cursor(e *evaluation) cursor
	weight() int
}

// cursor returns the next element of a list, or false at its end.
type cursor func() (value, bool)

// object is an object from the body, from the headers or from a literal.
type object interface {
	length() int
	member(e *evaluation, name string) (v value, found bool)
	// memberAt takes a position from 0 to length-1, in the order of the names.
	memberAt(e *evaluation, position int) (string, value)
	weight() int
}

// elements returns a cursor that enforces the evaluation's limits. Text that was
// built for one element counts as no longer in use when the next is read.
func (e *evaluation) elements(l list) cursor {
	next, text := l.cursor(e), e.text
	return func() (value, bool) {
		e.text = text
		if !e.countElement() {
			return nil, false
		}
		return next()
	}
}

// each yields the positions and the elements of a list.
func (e *evaluation) each(l list) iter.Seq2[int, value] {
	return func(yield func(int, value) bool) {
		next := e.elements(l)
		for i := 0; ; i++ {
			if item, ok := next(); !ok || !yield(i, item) {
				return
			}
		}
	}
}

// members yields the members of an object in the order of their names, under the same limits as elements.
func (e *evaluation) members(o object) iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		text := e.text
		for i := range o.length() {
			if !e.countElement() || !yield(o.memberAt(e, i)) {
				return
			}
			e.text = text
		}
	}
}

// weightOf returns the weight of a value: an estimate of the steps that one pass over it takes.
func weightOf(v value) int {
	switch v := plain(v).(type) {
	case string:
		return 1 + len(v)/bytesPerStep
	case list:
		return v.weight()
	case object:
		return v.weight()
	default:
		return 1
	}
}

// addWeight cannot overflow, although a list can hold one value many times at each level.
func addWeight(total int, v value) int { return min(total+weightOf(v), math.MaxInt32) }

func kindOf(v value) string {
	switch plain(v).(type) {
	case nil:
		return "nil"
	case string:
		return "text"
	case bool:
		return "a boolean"
	case int, int64, float64:
		return "a number"
	case *big.Int:
		return "a number of more than 64 bits"
	case time.Time:
		return "a time"
	case time.Duration:
		return "a duration"
	case list:
		return "a list"
	case object:
		return "an object"
	default:
		return "bytes"
	}
}

// fromNative converts the slices and maps in a header's value.
func fromNative(native any) value {
	switch native := native.(type) {
	case []any:
		items := make([]value, len(native))
		for i, item := range native {
			items[i] = fromNative(item)
		}
		return listOf(items)
	case map[string]any:
		for name, member := range native {
			native[name] = fromNative(member)
		}
		return &builtObject{values: native}
	default:
		return native
	}
}

// builtObject is an object that is held in memory.
type builtObject struct {
	values map[string]value
	// names has the order in which they were written, or is nil if there is none. sorted is nil until it is needed.
	names, sorted []string
	// steps is its weight, or 0 until that is asked for.
	steps int
}

func (o *builtObject) length() int { return len(o.values) }

// order returns the names as they were written, or else sorted.
func (o *builtObject) order() []string {
	if o.names == nil {
		return o.sortedNames()
	}
	return o.names
}

func (o *builtObject) sortedNames() []string {
	if o.sorted == nil {
		o.sorted = slices.Sorted(maps.Keys(o.values))
	}
	return o.sorted
}

func (o *builtObject) weight() int {
	if o.steps == 0 {
		o.steps = 1
		for name, v := range o.values {
			o.steps = addWeight(o.steps+len(name)/bytesPerStep, v)
		}
	}
	return o.steps
}

func (o *builtObject) member(_ *evaluation, name string) (value, bool) {
	v, found := o.values[name]
	return v, found
}

func (o *builtObject) memberAt(_ *evaluation, position int) (string, value) {
	name := o.sortedNames()[position]
	return name, o.values[name]
}

// memberOf returns a member or an element, or nil if there is none.
func (e *evaluation) memberOf(container, key value) value {
	switch container := container.(type) {
	case object:
		if name, ok := key.(string); ok {
			v, _ := container.member(e, name)
			return v
		}
	case list:
		switch key := key.(type) {
		case int:
			return e.elementAt(container, key)
		case int64:
			return e.elementAt(container, int(key))
		}
	}
	return nil
}

// elementAt counts a negative position from the end.
func (e *evaluation) elementAt(l list, position int) value {
	if position < 0 {
		position += l.length()
	}
	if position < 0 {
		return nil
	}
	return l.at(e, position)
}
