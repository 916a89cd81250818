package telemetry

import (
	"slices"
	"strings"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

const traceparent = "traceparent"

// headerReader lets the W3C propagator read a message's headers.
type headerReader message.Headers

// Get takes a name in any case, since some NATS clients write Traceparent. It prefers lower case, which sorts last.
func (h headerReader) Get(name string) string {
	for _, header := range slices.Backward(h) {
		if strings.EqualFold(header.Name, name) && isString(header.Value) {
			return header.Value.String()
		}
	}
	return ""
}

// Set and Keys complete propagation.TextMapCarrier. Extracting calls neither.
func (headerReader) Set(string, string) {}
func (headerReader) Keys() []string     { return nil }

func isString(v message.Value) bool {
	return v.Kind() == message.KindText || v.Kind() == message.KindBytes
}

// traceparents returns the header under each spelling that it has.
func traceparents(headers message.Headers) (found []message.Header) {
	for _, header := range headers {
		if strings.EqualFold(header.Name, traceparent) {
			found = append(found, header)
		}
	}
	return found
}

func sameHeader(a, b message.Header) bool {
	return a.Name == b.Name && a.Value.Kind() == b.Value.Kind() && a.Value.String() == b.Value.String()
}

// withTraceparent keeps the producer's spelling and type, which its consumers are likely to look for.
// On NATS a byte array would be base64, which no consumer reads as a trace, so it becomes text there.
func withTraceparent(headers message.Headers, value string, to config.Kind) message.Headers {
	set := traceparents(headers)
	if len(set) == 0 {
		set = []message.Header{{Name: traceparent}}
	}
	for i := range set {
		if set[i].Value.Kind() == message.KindBytes && to == config.Rabbit {
			set[i].Value = message.Bytes([]byte(value))
		} else {
			set[i].Value = message.Text(value)
		}
	}
	return headers.With(set...)
}
