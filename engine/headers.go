package engine

import (
	"slices"
	"strings"
)

// Header is one application header.
type Header struct {
	Name  string
	Value Value
}

// Headers are sorted by name, and no name appears twice.
type Headers []Header

func (h Headers) find(name string) (int, bool) {
	return slices.BinarySearchFunc(h, name, func(e Header, name string) int { return strings.Compare(e.Name, name) })
}

// Get returns the header of exactly that name.
func (h Headers) Get(name string) (Value, bool) {
	if i, ok := h.find(name); ok {
		return h[i].Value, true
	}
	return Value{}, false
}

// With returns a copy in which the given headers are added or replaced.
func (h Headers) With(set ...Header) Headers {
	out := slices.Clone(h)
	for _, header := range set {
		if i, ok := out.find(header.Name); ok {
			out[i] = header
		} else {
			out = slices.Insert(out, i, header)
		}
	}
	return out
}
