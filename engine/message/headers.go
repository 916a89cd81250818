package message

import (
	"slices"
	"strings"
)

// The router's own headers on both brokers.
const (
	RouteHeader = "Router-Route"
	HopsHeader  = "Router-Hops"
	MarkHeader  = "Router-Mark"
	// OriginalPrefix goes before the name of a header that is carried but must not act.
	OriginalPrefix = "Router-Original-"
)

// Names that the router or a broker acts on.
var (
	reservedPrefixes = [...]string{"Router-", "Nats-", "x-first-death-", "x-last-death-"}
	reservedNames    = [...]string{"CC", "BCC", "x-death", "x-delay", deliveryCount, acquiredCount}
)

// RabbitMQ raises these between deliveries of one message.
const (
	deliveryCount = "x-delivery-count"
	acquiredCount = "x-acquired-count"
)

// IsReserved reports whether a name, in any case, is the router's own or instructs
// a broker. A guest may not set such a header.
func IsReserved(name string) bool { return matchesReserved(name, strings.EqualFold) }

// IsActive reports whether the router or a broker would act on a header of this
// name. Both match case exactly, so an application's "cc" is left alone.
func IsActive(name string) bool {
	return matchesReserved(name, func(a, b string) bool { return a == b }) && !strings.HasPrefix(name, OriginalPrefix)
}

func matchesReserved(name string, equal func(a, b string) bool) bool {
	for _, prefix := range &reservedPrefixes {
		if len(name) >= len(prefix) && equal(name[:len(prefix)], prefix) {
			return true
		}
	}
	for _, exact := range &reservedNames {
		if len(name) == len(exact) && equal(name, exact) {
			return true
		}
	}
	return false
}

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

// Sorted sorts fields in place and returns them, or nil if there are none. Their
// names must differ.
func Sorted(fields []Header) Headers {
	if len(fields) == 0 {
		return nil
	}
	slices.SortFunc(fields, func(a, b Header) int { return strings.Compare(a.Name, b.Name) })
	return fields
}

// WithActiveRenamed returns h with every header for which IsActive is true, and every extra one, under
// OriginalPrefix. An extra header replaces nothing. Where the new name is taken,
// the older value gains one more prefix. With nothing to do, it returns h itself.
func (h Headers) WithActiveRenamed(extra ...Header) Headers {
	if len(extra) == 0 && !slices.ContainsFunc(h, func(e Header) bool { return IsActive(e.Name) }) {
		return h
	}
	kept := make(map[string]Value, len(h)+len(extra))
	var moving []Header
	for _, header := range h {
		if IsActive(header.Name) {
			moving = append(moving, header)
		} else {
			kept[header.Name] = header.Value
		}
	}
	for _, header := range append(moving, extra...) {
		for taken := true; taken; {
			header.Name = OriginalPrefix + header.Name
			var older Value
			older, taken = kept[header.Name]
			kept[header.Name], header.Value = header.Value, older
		}
	}
	out := make([]Header, 0, len(kept))
	for name, value := range kept {
		out = append(out, Header{name, value})
	}
	return Sorted(out)
}
