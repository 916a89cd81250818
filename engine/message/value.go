package message

import (
	"math"
	"strconv"
)

// Kind is the AMQP field type of a Value.
type Kind uint8

// The kinds. The integers are contiguous, from KindInt8 to KindUint32.
const (
	KindText Kind = iota
	KindBytes
	KindNull
	KindBool
	KindInt8
	KindInt16
	KindInt32
	KindInt64
	KindUint8
	KindUint16
	KindUint32
	KindFloat32
	KindFloat64
	KindDecimal
	KindTime
	KindArray
	KindTable
	// KindEncoded is an AMQP field that is kept as its bytes, because it cannot be any other kind.
	KindEncoded
)

// These names are stored in parked records and sent in Router-Types.
var kindNames = [...]string{
	"text", "bytes", "null", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
	"float32", "float64", "decimal", "time", "array", "table", "amqp",
}

func (k Kind) String() string { return kindNames[k] }

// Value is a header's value, with its AMQP type. It never changes, and the zero
// Value is the empty text.
type Value struct {
	kind  Kind
	scale uint8
	// number is an integer, a boolean, a decimal's digits, Unix seconds or a float's bits.
	number int64
	text   string
	// members are a table's fields, or an array's items without names.
	members Headers
}

// Text returns a string value. It need not be valid UTF-8.
func Text(s string) Value { return Value{text: s} }

// Bytes returns a byte array holding a copy of b.
func Bytes(b []byte) Value { return Value{kind: KindBytes, text: string(b)} }

// Encoded returns a value holding a copy of an AMQP field: its type octet, and all that follows it.
func Encoded(field []byte) Value { return Value{kind: KindEncoded, text: string(field)} }

// Null returns AMQP's void.
func Null() Value { return Value{kind: KindNull} }

// Bool returns a boolean.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBool, number: 1}
	}
	return Value{kind: KindBool}
}

// Integer returns an integer of n's own width and sign.
func Integer[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32](n T) Value {
	v := Value{number: int64(n)}
	switch any(n).(type) {
	case int8:
		v.kind = KindInt8
	case int16:
		v.kind = KindInt16
	case int32:
		v.kind = KindInt32
	case int64:
		v.kind = KindInt64
	case uint8:
		v.kind = KindUint8
	case uint16:
		v.kind = KindUint16
	case uint32:
		v.kind = KindUint32
	}
	return v
}

// Float32 returns a float that keeps every bit of f.
func Float32(f float32) Value { return Value{kind: KindFloat32, number: int64(math.Float32bits(f))} }

// Float64 returns a float that keeps every bit of f.
func Float64(f float64) Value { return Value{kind: KindFloat64, number: int64(math.Float64bits(f))} }

// Decimal returns digits / 10^scale.
func Decimal(digits int32, scale uint8) Value {
	return Value{kind: KindDecimal, number: int64(digits), scale: scale}
}

// Timestamp returns a time in Unix seconds, which is all that AMQP keeps.
func Timestamp(seconds int64) Value { return Value{kind: KindTime, number: seconds} }

// Array returns an array of the items.
func Array(items ...Value) Value {
	v := Value{kind: KindArray}
	if len(items) > 0 {
		v.members = make(Headers, len(items))
	}
	for i, item := range items {
		v.members[i].Value = item
	}
	return v
}

// Table returns a table. It takes over fields, whose names must differ.
func Table(fields ...Header) Value { return Value{kind: KindTable, members: Sorted(fields)} }

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// Int returns an integer, a decimal's digits, a time's Unix seconds, or 1 for true.
func (v Value) Int() int64 { return v.number }

// Scale returns how many of a decimal's digits follow the point.
func (v Value) Scale() uint8 { return v.scale }

// Float32 returns a value of KindFloat32.
func (v Value) Float32() float32 { return math.Float32frombits(uint32(v.number)) }

// Float returns a value of either float kind, and zero for any other.
func (v Value) Float() float64 {
	switch v.kind {
	case KindFloat32:
		return float64(v.Float32())
	case KindFloat64:
		return math.Float64frombits(uint64(v.number))
	default:
		return 0
	}
}

// Members returns a table's fields, or an array's items with empty names. The
// caller must not change them.
func (v Value) Members() []Header { return v.members }

// Count reads a counter, which may be an integer of any width or its text.
func (v Value) Count() (int, bool) {
	n := v.number
	if v.kind == KindText {
		parsed, err := strconv.ParseUint(v.text, 10, 31)
		return int(parsed), err == nil
	}
	if !v.kind.integer() || n < 0 || n > math.MaxInt32 {
		return 0, false
	}
	return int(n), true
}

func (k Kind) integer() bool { return k >= KindInt8 && k <= KindUint32 }

// Native returns the value as a condition sees it: nil, a string, bool, int64,
// float64, []any or map[string]any. Bytes are a string, a decimal is the nearest
// float, and a time is its RFC 3339 text.
func (v Value) Native() any {
	switch v.kind {
	case KindText, KindBytes, KindTime, KindEncoded:
		return v.String()
	case KindNull:
		return nil
	case KindBool:
		return v.number != 0
	case KindFloat64:
		return v.Float()
	case KindFloat32, KindDecimal:
		// Going through the text makes a 32-bit 0.1 equal the 0.1 in a condition.
		f, _ := strconv.ParseFloat(v.String(), 64)
		return f
	case KindArray:
		items := make([]any, len(v.members))
		for i, item := range v.members {
			items[i] = item.Value.Native()
		}
		return items
	case KindTable:
		fields := make(map[string]any, len(v.members))
		for _, field := range v.members {
			fields[field.Name] = field.Value.Native()
		}
		return fields
	default:
		return v.number
	}
}
