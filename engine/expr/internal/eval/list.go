package eval

import (
	"strings"
	"unicode/utf8"
)

// maxKeptWeight bounds the elements that a built list keeps, at a few MiB.
const maxKeptWeight = 1 << 17

// builtList is a list that an expression made. A small one keeps its elements.
// One above maxKeptWeight takes no memory: it computes them again whenever it is read.
type builtList struct {
	count, steps int
	items        []value
	// compute is nil if the items are kept.
	compute func() cursor
	lookups int
	// fromSplit marks the parts of a text, which are equal only to other such parts.
	fromSplit bool
}

func listOf(items []value) *builtList {
	l := &builtList{count: len(items), steps: 1, items: items}
	for _, item := range items {
		l.steps = addWeight(l.steps, item)
	}
	return l
}

// build computes a list once, so that its length is known and an error in any element is found.
func (e *evaluation) build(compute func() cursor) *builtList {
	l := &builtList{steps: 1, compute: compute}
	var items []value
	for _, item := range e.each(l) {
		l.count++
		l.steps = addWeight(l.steps, item)
		if l.steps <= maxKeptWeight {
			items = append(items, item)
		}
	}
	if l.steps <= maxKeptWeight {
		l.items, l.compute = items, nil
	}
	return l
}

func (l *builtList) length() int { return l.count }
func (l *builtList) weight() int { return l.steps }

func (l *builtList) at(e *evaluation, position int) value {
	if position >= l.count {
		return nil
	}
	if l.compute == nil {
		return l.items[position]
	}
	l.lookups++
	if l.lookups > 1 && !e.spend(l.steps) {
		return nil
	}
	for i, item := range e.each(l) {
		if i == position {
			return item
		}
	}
	return nil
}

func (l *builtList) cursor(*evaluation) cursor {
	if l.compute != nil {
		return l.compute()
	}
	rest := l.items
	return func() (item value, ok bool) {
		if len(rest) == 0 {
			return nil, false
		}
		item, rest = rest[0], rest[1:]
		return item, true
	}
}

func isFromSplit(l list) bool {
	built, ok := l.(*builtList)
	return ok && built.fromSplit
}

// split is strings.SplitN.
func (e *evaluation) split(text, separator string, limit int) *builtList {
	l := e.build(func() cursor {
		rest, left := text, limit
		if text == "" && separator == "" {
			left = 0
		}
		return func() (value, bool) {
			if left == 0 {
				return nil, false
			}
			part, after, more := cutPart(rest, separator)
			left--
			if left == 0 || !more {
				part, left = rest, 0
			}
			rest = after
			return part, true
		}
	})
	l.fromSplit = true
	return l
}

// cutPart is strings.Cut, but an empty separator cuts after the first character.
func cutPart(text, separator string) (part, rest string, more bool) {
	if separator != "" {
		return strings.Cut(text, separator)
	}
	_, size := utf8.DecodeRuneInString(text)
	return text[:size], text[size:], size < len(text)
}

// sublist returns the elements from one position up to another. A negative position counts from the end.
func (e *evaluation) sublist(source list, from, to int) *builtList {
	if from < 0 {
		from += source.length()
	}
	if to < 0 {
		to += source.length()
	}
	l := e.build(func() cursor {
		next, position := e.elements(source), 0
		return func() (value, bool) {
			for position < to {
				item, ok := next()
				position++
				if !ok || position > from {
					return item, ok
				}
			}
			return nil, false
		}
	})
	l.fromSplit = isFromSplit(source)
	return l
}

// bytesOf returns the bytes of a text as a list.
func (e *evaluation) bytesOf(text string) *builtList {
	return e.build(func() cursor {
		position := 0
		return func() (value, bool) {
			if position == len(text) {
				return nil, false
			}
			position++
			return text[position-1], true
		}
	})
}
