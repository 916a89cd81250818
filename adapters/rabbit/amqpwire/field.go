// Package amqpwire maps the router's messages to AMQP 0-9-1 messages and back, losing
// nothing. It does no I/O. docs/reference/headers.md describes the format.
//
// It may import message and broker.
package amqpwire

import (
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

const (
	// MaxShortString is AMQP's limit on a name, a routing key or a property. A longer one closes the connection.
	MaxShortString = 255
	// A delivery past either of these ends an amqp091-go consumer's connection.
	maxMembers = 8192
	maxDepth   = 32
)

func fromField(field any) message.Value {
	switch f := field.(type) {
	case string:
		return message.Text(f)
	case message.Value: // from decodeHeaders
		return f
	case nil:
		return message.Null()
	case []byte:
		return message.Bytes(f)
	case bool:
		return message.Bool(f)
	case int8:
		return message.Integer(f)
	case int16:
		return message.Integer(f)
	case int32:
		return message.Integer(f)
	case int64:
		return message.Integer(f)
	case uint8:
		return message.Integer(f)
	case uint16:
		return message.Integer(f)
	case uint32:
		return message.Integer(f)
	case float32:
		return message.Float32(f)
	case float64:
		return message.Float64(f)
	case amqp.Decimal:
		return message.Decimal(f.Value, f.Scale)
	case time.Time:
		return message.Timestamp(f.Unix())
	case []any:
		items := make([]message.Value, len(f))
		for i, item := range f {
			items[i] = fromField(item)
		}
		return message.Array(items...)
	case amqp.Table:
		fields := make([]message.Header, 0, len(f))
		for name, member := range f {
			fields = append(fields, message.Header{Name: name, Value: fromField(member)})
		}
		return message.Table(fields...)
	default:
		// The library reads no other type today.
		return message.Text(fmt.Sprint(f))
	}
}

func toField(v message.Value) any {
	switch v.Kind() {
	case message.KindBytes:
		return []byte(v.String())
	case message.KindInt8:
		return int8(v.Int())
	case message.KindInt16:
		return int16(v.Int())
	case message.KindInt32:
		return int32(v.Int())
	case message.KindUint8:
		return uint8(v.Int())
	case message.KindUint16:
		return uint16(v.Int())
	case message.KindUint32:
		return uint32(v.Int())
	case message.KindFloat32:
		return v.Float32()
	case message.KindDecimal:
		return amqp.Decimal{Scale: v.Scale(), Value: int32(v.Int())}
	case message.KindTime:
		return time.Unix(v.Int(), 0)
	case message.KindArray:
		items := make([]any, len(v.Members()))
		for i, item := range v.Members() {
			items[i] = toField(item.Value)
		}
		return items
	case message.KindTable:
		table := make(amqp.Table, len(v.Members()))
		for _, field := range v.Members() {
			table[field.Name] = toField(field.Value)
		}
		return table
	default:
		return v.Native()
	}
}

func isContainer(v message.Value) bool {
	return v.Kind() == message.KindArray || v.Kind() == message.KindTable
}

// fits reports whether the broker and its consumers can read h as a field. The
// depth of a message's own headers is 1.
func fits(h message.Header, depth int) bool {
	v := h.Value
	// Erlang has no such floats, so not every RabbitMQ can parse them.
	if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) || len(h.Name) > MaxShortString || v.Kind() == message.KindEncoded {
		return false
	}
	if !isContainer(v) {
		return true
	}
	if depth > maxDepth || len(v.Members()) > maxMembers {
		return false
	}
	for _, member := range v.Members() {
		if !fits(member, depth+1) {
			return false
		}
	}
	return true
}

// fieldSize is the bytes that a field takes in a frame, with its type.
func fieldSize(field any) int {
	switch f := field.(type) {
	case string:
		return 5 + len(f)
	case []byte:
		return 5 + len(f)
	case nil:
		return 1
	case bool, int8, uint8:
		return 2
	case int16, uint16:
		return 3
	case int32, uint32, float32:
		return 5
	case amqp.Decimal:
		return 6
	case []any:
		size := 5
		for _, item := range f {
			size += fieldSize(item)
		}
		return size
	case amqp.Table:
		size := 5
		for name, member := range f {
			size += 1 + len(name) + fieldSize(member)
		}
		return size
	default:
		return 9
	}
}
