package natswire

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"wasmrouter/engine/message"
)

// maxHeaderBytes is a stream's limit, less room for a Nats-Expected-Stream header with the longest name.
const maxHeaderBytes = math.MaxUint16 - len(expectedStreamHeader+": \r\n") - 255

// Encode returns the headers to publish m with. The key is its Nats-Msg-Id.
func Encode(m *message.Message, key string) (nats.Header, *message.Failure) {
	return encode(m, renameActive(m.Headers, m.Body), key)
}

// encode writes headers in place of m's own.
func encode(m *message.Message, headers message.Headers, key string) (nats.Header, *message.Failure) {
	room := len(headers) + 5
	if m.Properties != (message.Properties{}) {
		room += 4
	}
	w := writer{header: make(nats.Header, room), values: make([]string, 0, room), size: len("NATS/1.0\r\n\r\n")}
	w.text(keyHeader, key)
	w.text(idHeader, m.ID)
	w.text(message.RouteHeader, m.Route)
	w.text(message.MarkHeader, m.Mark)
	if m.Hops > 0 {
		w.line(message.HopsHeader, strconv.Itoa(m.Hops))
	}
	w.properties(m.Properties, headers)
	for _, h := range headers {
		w.value(wireName(h.Name), h.Value)
	}
	if len(w.types) > 0 {
		w.line(typesHeader, string(w.types[1:]))
	}
	if w.size > maxHeaderBytes {
		return nil, message.NewFailure(message.TooLarge, fmt.Sprintf(
			"the headers take %d bytes and a stream's 64 KiB limit leaves %d; the largest is %.100q",
			w.size, maxHeaderBytes, w.largest))
	}
	return w.header, nil
}

// renameActive renames the headers that a broker would act on. That includes Status
// where the body is empty, because clients take such a message for one of the server's own.
func renameActive(h message.Headers, body []byte) message.Headers {
	if len(body) == 0 {
		if status, ok := h.Get(statusHeader); ok {
			rest := slices.DeleteFunc(slices.Clone(h), func(e message.Header) bool { return e.Name == statusHeader })
			return rest.WithActiveRenamed(message.Header{Name: statusHeader, Value: status})
		}
	}
	return h.WithActiveRenamed()
}

type writer struct {
	header nats.Header
	// values backs the header's slices, to spare an allocation for each.
	values []string
	// types is Router-Types, with a comma before every entry.
	types []byte

	size        int
	largest     string
	largestSize int
}

func (w *writer) properties(p message.Properties, headers message.Headers) {
	var header message.Header
	for _, h := range headers {
		if betterContentType(h.Name, header.Name) {
			header = h
		}
	}
	plain := header.Name != "" && plainText(header.Value)
	switch {
	case plain && header.Value.String() == p.ContentType:
		p.ContentType = ""
	case header.Name != contentType && p.ContentType != "" && plainValue(p.ContentType):
		w.line(contentType, p.ContentType)
		w.declare(contentType, propertyOnly)
		p.ContentType = ""
	case plain:
		w.declare(header.Name, headerOnly)
	}
	for i, s := range p.Texts() {
		w.text(propertyHeaders[i], *s)
	}
	if p.Priority > 0 {
		w.line(priorityHeader, strconv.Itoa(int(p.Priority)))
	}
	if !p.Timestamp.IsZero() {
		w.line(timestampHeader, message.Timestamp(p.Timestamp.Unix()).Literal())
	}
}

// text writes a field that is absent when empty.
func (w *writer) text(name, s string) {
	switch {
	case s == "":
	case plainValue(s):
		w.line(name, s)
	default:
		w.value(name, message.Text(s))
	}
}

func (w *writer) value(name string, v message.Value) {
	if repeats(v) {
		start := len(w.values)
		for _, item := range v.Members() {
			w.values = append(w.values, item.Value.String())
		}
		w.set(name, start)
		return
	}
	text, typ := format(v)
	w.line(name, text)
	if typ != "" {
		w.declare(name, typ)
	}
}

func (w *writer) line(name, text string) {
	w.values = append(w.values, text)
	w.set(name, len(w.values)-1)
}

// set gives a header the values from start on.
func (w *writer) set(name string, start int) {
	values := slices.Clip(w.values[start:])
	w.header[name] = values
	size := 0
	for _, text := range values {
		size += len(name) + len(": \r\n") + len(text)
	}
	w.size += size
	if size > w.largestSize {
		w.largest, w.largestSize = name, size
	}
}

func (w *writer) declare(name, typ string) {
	w.types = slices.Grow(w.types, len(name)+len(typ)+2)
	w.types = append(append(w.types, ','), name...)
	w.types = append(append(w.types, '='), typ...)
}
