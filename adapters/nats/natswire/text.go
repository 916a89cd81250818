// Package natswire maps messages to NATS headers and back, losing nothing. It
// does no I/O. docs/reference/headers.md describes the format.
//
// Of engine/ it may import message.
package natswire

import (
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"wasmrouter/engine/message"
)

const (
	keyHeader            = "Nats-Msg-Id"
	expectedStreamHeader = "Nats-Expected-Stream"
	statusHeader         = "Status"
	contentType          = "Content-Type"

	idHeader        = "Router-Message-Id"
	typesHeader     = "Router-Types"
	priorityHeader  = "Router-Priority"
	timestampHeader = "Router-Timestamp"
	// escapedPrefix goes before a percent-encoded name.
	escapedPrefix = "Router-Escaped-"
)

// propertyHeaders are in the order of message.Properties.Texts.
var propertyHeaders = [...]string{
	"Router-Content-Type", "Router-Content-Encoding", "Router-Correlation-Id", "Router-Reply-To",
	"Router-Expiration", "Router-Message-Type", "Router-App-Id",
}

// Types in Router-Types, beside the names of the kinds in package message.
const (
	// escapedType is percent-encoded text.
	escapedType = "escaped"
	// An unlisted Content-Type is both a header and the content_type property.
	// These two say that it is only one of them.
	propertyOnly = "property"
	headerOnly   = "header"
)

// betterContentType reports whether name is Content-Type in any case, and takes precedence over
// the spelling best, which may be empty. The usual spelling comes first, and the others in byte order.
func betterContentType(name, best string) bool {
	return len(name) == len(contentType) && strings.EqualFold(name, contentType) &&
		best != contentType && (best == "" || name == contentType || name < best)
}

// plainValue reports whether s can be sent as it is. The client trims values and
// replaces line ends. The server searches all of the header block for the
// duplicate key's name, and another occurrence can hide the real one.
func plainValue(s string) bool {
	return textproto.TrimString(s) == s && strings.IndexByte(s, '\r') < 0 && strings.IndexByte(s, '\n') < 0 &&
		!strings.Contains(s, keyHeader)
}

func plainName(name string) bool {
	for i := range len(name) {
		switch c := name[i]; c {
		case '"', '(', ')', ',', '/', ':', ';', '<', '=', '>', '?', '@', '[', '\\', ']', '{', '}':
			return false
		default:
			if c <= ' ' || c > '~' {
				return false
			}
		}
	}
	return name != "" && !strings.Contains(name, keyHeader)
}

func escape(s string) string {
	s = strings.ReplaceAll(url.QueryEscape(s), "+", "%20")
	return strings.ReplaceAll(s, keyHeader, "Nats-Msg%2DId")
}

// unescape accepts only what escape writes.
func unescape(s string) (string, bool) {
	plain, err := url.PathUnescape(s)
	return plain, err == nil && escape(plain) == s
}

func wireName(name string) string {
	if plainName(name) {
		return name
	}
	return escapedPrefix + escape(name)
}

// messageName undoes wireName. It leaves alone a name that wireName did not
// write, or that would become another of the message's names.
func messageName(wire string, h nats.Header) string {
	if escaped, ok := strings.CutPrefix(wire, escapedPrefix); ok {
		if name, ok := unescape(escaped); ok && !plainName(name) && !message.IsActive(name) && h[name] == nil {
			return name
		}
	}
	return wire
}

func plainText(v message.Value) bool { return v.Kind() == message.KindText && plainValue(v.String()) }

// repeats reports whether v is what a repeated NATS header reads as.
func repeats(v message.Value) bool {
	return v.Kind() == message.KindArray && len(v.Members()) > 1 &&
		!slices.ContainsFunc(v.Members(), func(item message.Header) bool { return !plainText(item.Value) })
}

// format returns v as one header value, and its entry in Router-Types if it needs one.
func format(v message.Value) (text, typ string) {
	text = v.Literal()
	switch v.Kind() {
	case message.KindText:
		if plainValue(text) {
			return text, ""
		}
		return escape(text), escapedType
	case message.KindArray, message.KindTable:
		text = strings.ReplaceAll(text, keyHeader, jsonKeyHeader)
	}
	return text, v.Kind().String()
}

// jsonKeyHeader spells keyHeader inside a JSON string.
const jsonKeyHeader = `Nats-Msg\u002dId`

// parse undoes format.
func parse(text, typ string) (message.Value, bool) {
	switch typ {
	case escapedType:
		plain, ok := unescape(text)
		return message.Text(plain), ok && !plainValue(plain)
	case message.KindText.String():
		return message.Value{}, false
	case message.KindArray.String(), message.KindTable.String():
		text = strings.ReplaceAll(text, jsonKeyHeader, keyHeader)
	}
	return message.ParseValue(typ, text)
}
