package rawjson

import (
	"iter"
	"strings"
)

// The functions in this file rely on the text being valid JSON.

// Cursor reads the elements of an array in order.
type Cursor struct {
	array Value
	// end is the offset after the last element that was read.
	end int
}

// Elements returns a cursor at the start of an array.
func (v Value) Elements() Cursor { return Cursor{array: v, end: 1} }

// Next returns the next element, or false if there is none.
func (c *Cursor) Next() (Value, bool) {
	start := c.array.skipSeparators(c.end)
	if start == len(c.array)-1 {
		return "", false
	}
	c.end = c.array.valueEnd(start)
	return c.array[start:c.end], true
}

// Member returns the last member of an object that has the name. It reads the
// whole object, so use an ObjectIndex for many names.
func (v Value) Member(name string) (member Value, found bool) {
	for at, value := range v.members() {
		if v.compareName(at, name) == 0 {
			member, found = value, true
		}
	}
	return member, found
}

// MembersAsWritten yields each name of an object, which is a String, and its value. Repeated names are included.
func (v Value) MembersAsWritten() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		for at, value := range v.members() {
			if !yield(v[at:v.stringEnd(at)], value) {
				return
			}
		}
	}
}

// members yields the offset of each name of an object, and its value. Repeated names are included.
func (v Value) members() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for name := v.skipSeparators(1); name < len(v)-1; {
			start := v.skipSeparators(v.stringEnd(name))
			end := v.valueEnd(start)
			if !yield(name, v[start:end]) {
				return
			}
			name = v.skipSeparators(end)
		}
	}
}

// skipSeparators returns the first offset from i on that is not white space, a comma or a colon.
func (v Value) skipSeparators(i int) int {
	for v[i] <= ' ' || v[i] == ',' || v[i] == ':' {
		i++
	}
	return i
}

// valueEnd returns the offset after the element or member value that starts at i.
func (v Value) valueEnd(i int) int {
	switch v[i] {
	case '"':
		return v.stringEnd(i)
	case '[', '{':
		return v.containerEnd(i)
	}
	for v[i] > ' ' && v[i] != ',' && v[i] != ']' && v[i] != '}' {
		i++
	}
	return i
}

func (v Value) containerEnd(i int) int {
	for depth := 0; ; i++ {
		switch v[i] {
		case '"':
			i = v.stringEnd(i) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
}

func (v Value) stringEnd(i int) int {
	for {
		i += 1 + strings.IndexByte(string(v[i+1:]), '"')
		backslashes := 0
		for v[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i + 1
		}
	}
}
