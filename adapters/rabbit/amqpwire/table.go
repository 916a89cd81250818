package amqpwire

import (
	"encoding/binary"
	"math"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// This file reads field tables from their bytes, for deliveries that the library cannot read.

const (
	// unreadName holds the rest of a header table that cannot be split into headers.
	unreadName = message.OriginalPrefix + "headers"
	// A decoded member takes up to a hundred times its bytes in a frame. These bound
	// the memory of a message whose headers came by a protocol with no frame limit.
	maxDecodedContainer = 256 << 10
	maxDecodedHeaders   = 64 << 10
)

// encodedField is one field as it is in a frame: its type, and then its value.
type encodedField []byte

// cutField splits off the first field of b. It fails at an unknown type, whose length is unknown too.
func cutField(b []byte) (field encodedField, rest []byte, ok bool) {
	if len(b) == 0 {
		return nil, nil, false
	}
	var size uint64
	switch b[0] {
	case 'V':
	case 't', 'b', 'B':
		size = 1
	case 's', 'u':
		size = 2
	case 'I', 'i', 'f':
		size = 4
	case 'D':
		size = 5
	case 'l', 'L', 'd', 'T':
		size = 8
	case 'S', 'x', 'A', 'F':
		if len(b) < 5 {
			return nil, nil, false
		}
		size = 4 + uint64(binary.BigEndian.Uint32(b[1:]))
	default:
		return nil, nil, false
	}
	if size >= uint64(len(b)) {
		return nil, nil, false
	}
	return b[:1+size], b[1+size:], true
}

func cutShortString(b []byte) (text, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end], b[end:], true
}

// cutMember splits off the first member of a table, or with named false of an array.
func cutMember(b []byte, named bool) (name []byte, field encodedField, rest []byte, ok bool) {
	if named {
		name, b, ok = cutShortString(b)
		if !ok {
			return nil, nil, nil, false
		}
	}
	field, rest, ok = cutField(b)
	return name, field, rest, ok
}

func (f encodedField) isContainer() bool { return f[0] == 'A' || f[0] == 'F' }

// content returns what follows the length of a string, byte array, array or table.
func (f encodedField) content() []byte { return f[5:] }

// libraryReads reports whether amqp091-go can read the members of a table or an
// array. The depth of a message's header table is 0.
func libraryReads(members []byte, named bool, depth int) bool {
	for count := 1; len(members) > 0; count++ {
		name, field, rest, ok := cutMember(members, named)
		switch {
		case !ok, field[0] == 'L', count > maxMembers:
			return false
		case depth == 0 && string(name) == movedHeader:
			return false // a publisher's header must not pass for the one that RewriteHeaderFrame sets
		case field.isContainer() && (depth == maxDepth || !libraryReads(field.content(), field[0] == 'F', depth+1)):
			return false
		}
		members = rest
	}
	return true
}

// decodeHeaders reads any header table. Text is a string, as from the library, and
// every other field is a message.Value. What cannot be decoded keeps its bytes.
func decodeHeaders(table []byte) amqp.Table {
	headers := amqp.Table{}
	for len(table) > 0 {
		name, field, rest, ok := cutMember(table, true)
		if !ok || len(headers) == maxDecodedHeaders {
			whole := binary.BigEndian.AppendUint32([]byte{'F'}, uint32(len(table)))
			headers[unreadName] = message.Encoded(append(whole, table...))
			break
		}
		if field[0] == 'S' {
			headers[string(name)] = string(field.content())
		} else if v, ok := field.decode(1); ok {
			headers[string(name)] = v
		} else {
			headers[string(name)] = message.Encoded(field)
		}
		table = rest
	}
	return headers
}

// decode fails if the field is too deep or too large for a Value, or has a member of an unknown type.
func (f encodedField) decode(depth int) (message.Value, bool) {
	if !f.isContainer() {
		return f.scalar(), true
	}
	if depth > message.MaxNesting || len(f) > maxDecodedContainer {
		return message.Value{}, false
	}
	named := f[0] == 'F'
	var items []message.Value
	fields := amqp.Table{} // as in the library, the last of two members with one name counts
	for members := f.content(); len(members) > 0; {
		name, member, rest, ok := cutMember(members, named)
		var v message.Value
		if ok {
			v, ok = member.decode(depth + 1)
		}
		switch {
		case !ok:
			return message.Value{}, false
		case named:
			fields[string(name)] = v
		default:
			items = append(items, v)
		}
		members = rest
	}
	if named {
		return fromField(fields), true
	}
	return message.Array(items...), true
}

func (f encodedField) scalar() message.Value {
	value, order := f[1:], binary.BigEndian
	switch f[0] {
	case 'S':
		return message.Text(string(f.content()))
	case 'x':
		return message.Bytes(f.content())
	case 't':
		return message.Bool(value[0] != 0)
	case 'b':
		return message.Integer(int8(value[0]))
	case 'B':
		return message.Integer(value[0])
	case 's':
		return message.Integer(int16(order.Uint16(value)))
	case 'u':
		return message.Integer(order.Uint16(value))
	case 'I':
		return message.Integer(int32(order.Uint32(value)))
	case 'i':
		return message.Integer(order.Uint32(value))
	case 'l', 'L': // RabbitMQ reads both as signed
		return message.Integer(int64(order.Uint64(value)))
	case 'f':
		return message.Float32(math.Float32frombits(order.Uint32(value)))
	case 'd':
		return message.Float64(math.Float64frombits(order.Uint64(value)))
	case 'D':
		return message.Decimal(int32(order.Uint32(value[1:])), value[0])
	case 'T':
		return message.Timestamp(int64(order.Uint64(value)))
	default:
		return message.Null()
	}
}
