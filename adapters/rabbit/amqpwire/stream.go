package amqpwire

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// Destination is what is known about the queues that will get a message. A stream
// queue converts each message to AMQP 1.0, which does not hold all of it.
type Destination uint8

// The destinations.
const (
	// NoStream means that no stream gets the message.
	NoStream Destination = iota
	// MaybeStream means that streams, other queues or both may get it.
	MaybeStream
	// Stream means that a stream gets it, and other queues may.
	Stream
)

// streamEffect is what a stream does with a header or a property, from best to worst.
type streamEffect uint8

const (
	kept streamEffect = iota
	// changed is a byte array that becomes a string, or a UUID that becomes lower case.
	changed
	dropped
	// rejected means that RabbitMQ closes the publisher's connection with an internal error.
	rejected
)

// placement is where a header or a property is written.
type placement uint8

const (
	inPlace placement = iota
	inOverflow
	inBoth
)

// placements has the placement for each streamEffect.
type placements [rejected + 1]placement

// layouts lists the placements to try for a destination. The later ones take less room.
var layouts = map[Destination][]placements{
	MaybeStream: {{changed: inBoth, dropped: inBoth}, {dropped: inBoth}},
	Stream:      {{changed: inBoth, dropped: inBoth, rejected: inOverflow}, {dropped: inOverflow, rejected: inOverflow}},
}

// Encode is the package's Encode, and also puts in Router-Overflow what a stream
// would not keep. What a stream rejects stays in place unless d is Stream.
func (d Destination) Encode(m *message.Message, publishID string, frameMax int) (out amqp.Publishing, failure *message.Failure) {
	if d == NoStream {
		return Encode(m, publishID, frameMax)
	}
	for _, layout := range layouts[d] {
		out, failure = layout.encode(m, publishID, frameMax)
		if failure == nil {
			return out, nil
		}
	}
	if _, plain := Encode(m, publishID, frameMax); plain == nil {
		failure = message.NewFailure(failure.Reason, failure.Detail+". They fit without the copy of their arrays and tables that a stream needs, "+
			"which the router leaves out if management_url shows that no stream gets the message")
	}
	return out, failure
}

// StreamRejects reports whether RabbitMQ would close the connection if m reached a stream unchanged.
func StreamRejects(m *message.Message) bool {
	for _, h := range m.Headers {
		if headerEffect(h) == rejected {
			return true
		}
	}
	for _, s := range m.Properties.Texts() {
		if propertyEffect(&m.Properties, s, m.Body) == rejected {
			return true
		}
	}
	return idEffect(m.ID) == rejected
}

func headerEffect(h message.Header) streamEffect {
	// A header named x-* is stored as an annotation, which may be a list or a map.
	if isContainer(h.Value) && !strings.HasPrefix(h.Name, "x-") {
		return dropped
	}
	return valueEffect(h.Value)
}

func valueEffect(v message.Value) streamEffect {
	switch v.Kind() {
	case message.KindDecimal:
		return rejected
	case message.KindBytes:
		return changed
	}
	worst := kept
	for _, member := range v.Members() {
		worst = max(worst, valueEffect(member.Value))
	}
	return worst
}

// propertyEffect is for the property of p at which s points.
func propertyEffect(p *message.Properties, s *string, body []byte) streamEffect {
	switch {
	case *s == "":
	case s == &p.CorrelationID:
		return idEffect(*s)
	case s == &p.Type && *s == "amqp-1.0" && !bytes.HasPrefix(body, []byte{0}):
		return rejected // this type says that the body is AMQP 1.0 sections, and each of those starts with a zero
	case (s == &p.ReplyTo || s == &p.Type || s == &p.AppID) && !utf8.ValidString(*s):
		return rejected
	}
	return kept
}

const (
	uuidPrefix = "urn:uuid:"
	uuidLength = 36
)

var uuidPattern = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// idEffect is for a message id or a correlation id. A stream stores one that looks like a UUID as a number.
func idEffect(id string) streamEffect {
	uuid, ok := strings.CutPrefix(id, uuidPrefix)
	switch {
	case !ok || len(uuid) != uuidLength:
		return kept
	case !uuidPattern.MatchString(uuid):
		return rejected
	case strings.ToLower(uuid) != uuid:
		return changed
	default:
		return kept
	}
}

// isCopiedID reports whether got is what a queue or a stream delivers for an id that was written inBoth.
func isCopiedID(id, got string) bool { return idEffect(id) == changed && strings.EqualFold(id, got) }

// afterStream returns a value as a stream delivers it, if it keeps it at all.
func afterStream(v message.Value) message.Value {
	switch v.Kind() {
	case message.KindBytes:
		return message.Text(v.String())
	case message.KindArray:
		items := make([]message.Value, len(v.Members()))
		for i, item := range v.Members() {
			items[i] = afterStream(item.Value)
		}
		return message.Array(items...)
	case message.KindTable:
		fields := make([]message.Header, len(v.Members()))
		for i, field := range v.Members() {
			fields[i] = message.Header{Name: field.Name, Value: afterStream(field.Value)}
		}
		return message.Table(fields...)
	default:
		return v
	}
}
