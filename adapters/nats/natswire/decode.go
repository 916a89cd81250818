package natswire

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"wasmrouter/engine/message"
)

// Decode reads a message. A header that looks like the router's but is not as
// the router writes it is carried under message.OriginalPrefix.
func Decode(subject string, h nats.Header, body []byte) *message.Message {
	m := &message.Message{Subject: subject, Body: body}
	if len(h) == 0 {
		return m
	}
	r := reader{m: m, types: make(map[string]string)}
	r.readTypes(h[typesHeader])
	r.readID(h)
	var headers []message.Header
	left := len(h)
	for name, values := range h {
		if name != typesHeader {
			v, typed := r.value(name, values)
			if betterContentType(name, r.contentName) {
				r.contentName, r.contentIsTyped = name, typed
			}
			if !r.moveToField(name, v) {
				if headers == nil {
					headers = make([]message.Header, 0, left)
				}
				headers = append(headers, message.Header{Name: messageName(name, h), Value: v})
			}
		}
		left--
	}
	headers = r.readContentType(h[r.contentName], headers)
	if values, ok := h[typesHeader]; ok && (r.damaged || len(r.types) > 0) {
		headers = append(headers, message.Header{Name: typesHeader, Value: untyped(values)})
	}
	if r.hasRouterID && m.HasCopiedMark() {
		// The id was copied with the mark. A consumer would take this message for a repeat of the other.
		headers = append(headers, message.Header{Name: idHeader, Value: message.Text(m.ID)})
		m.ID = ""
	}
	m.Headers = renameActive(message.Sorted(headers), body)
	return m
}

type reader struct {
	m *message.Message
	// types holds the entries of Router-Types that have not been applied.
	types   map[string]string
	damaged bool
	// hasRouterID means that the id is from Router-Message-Id, and hasRouterKey that the
	// Nats-Msg-Id is a router's.
	hasRouterID, hasRouterKey bool
	// contentName is the header that stands for the content type, if any. contentIsTyped means that Router-Types gave it a type.
	contentName    string
	contentIsTyped bool
}

func (r *reader) readTypes(values []string) {
	if len(values) != 1 {
		r.damaged = true
		return
	}
	for entry := range strings.SplitSeq(values[0], ",") {
		name, typ, _ := strings.Cut(entry, "=")
		if _, twice := r.types[name]; twice || name == keyHeader {
			r.damaged = true
			continue
		}
		r.types[name] = typ
	}
}

func (r *reader) readID(h nats.Header) {
	key := h.Get(keyHeader)
	if key != "" && !routerKey(key) {
		r.m.ID = key
		return
	}
	if v, _ := r.typed(idHeader, h[idHeader]); v.Kind() == message.KindText && v.String() != "" {
		r.m.ID, r.hasRouterID, r.hasRouterKey = v.String(), true, key != ""
	}
}

// routerKey reports whether key is "router-" and 22 base64url characters.
func routerKey(key string) bool {
	digest, ok := strings.CutPrefix(key, "router-")
	return ok && len(digest) == 22 && !strings.ContainsFunc(digest, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_'
	})
}

// typed returns a header's value, and whether an entry of Router-Types applied.
func (r *reader) typed(name string, values []string) (message.Value, bool) {
	if typ, ok := r.types[name]; ok && len(values) == 1 {
		if v, ok := parse(values[0], typ); ok {
			return v, true
		}
	}
	return untyped(values), false
}

// value returns what typed does, and removes the entry that applied.
func (r *reader) value(name string, values []string) (message.Value, bool) {
	v, applied := r.typed(name, values)
	if applied {
		delete(r.types, name)
	}
	return v, applied
}

func untyped(values []string) message.Value {
	if len(values) == 1 {
		return message.Text(values[0])
	}
	items := make([]message.Value, len(values))
	for i, s := range values {
		items[i] = message.Text(s)
	}
	return message.Array(items...)
}

// moveToField moves a header into its field of the message, if it has one.
func (r *reader) moveToField(name string, v message.Value) bool {
	if v.Kind() != message.KindText || v.String() == "" {
		return false
	}
	m, text := r.m, v.String()
	switch name {
	case keyHeader:
		return r.hasRouterKey || (!r.hasRouterID && text == m.ID)
	case expectedStreamHeader:
		return r.hasRouterKey
	case idHeader:
		return r.hasRouterID
	case message.RouteHeader:
		m.Route = text
		return true
	case message.MarkHeader:
		m.Mark = text
		return true
	case message.HopsHeader:
		if n, ok := v.Count(); ok {
			m.Hops = n
		}
		return m.Hops > 0
	case priorityHeader:
		if n, ok := v.Count(); ok && n <= math.MaxUint8 {
			m.Properties.Priority = uint8(n)
		}
		return m.Properties.Priority > 0
	case timestampHeader:
		if t, ok := message.ParseValue(message.KindTime.String(), text); ok {
			m.Properties.Timestamp = time.Unix(t.Int(), 0).UTC()
		}
		return !m.Properties.Timestamp.IsZero()
	}
	i := slices.Index(propertyHeaders[:], name)
	if i >= 0 {
		*m.Properties.Texts()[i] = text
	}
	return i >= 0
}

// readContentType runs last, because Router-Content-Type takes precedence for the property.
func (r *reader) readContentType(values []string, headers []message.Header) []message.Header {
	if r.contentName == "" || r.contentIsTyped || len(values) != 1 {
		return headers
	}
	p := &r.m.Properties
	free := p.ContentType == "" && plainValue(values[0])
	switch typ := r.types[r.contentName]; {
	case typ == headerOnly:
		delete(r.types, r.contentName)
	case typ == propertyOnly && r.contentName == contentType && free && values[0] != "":
		delete(r.types, contentType)
		p.ContentType = values[0]
		return slices.DeleteFunc(headers, func(h message.Header) bool { return h.Name == contentType })
	case free:
		p.ContentType = values[0]
	}
	return headers
}
