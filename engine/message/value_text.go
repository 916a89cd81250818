package message

import (
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// RFC 3339 covers the years 0 to 9999. Other times are written as Unix seconds.
const (
	firstDate = -62167219200
	lastDate  = 253402300799
)

// nanPrefix is followed by a NaN's bits in hexadecimal.
const nanPrefix = "NaN:"

// String returns the value as plain text. Bytes are returned as they are, null
// is empty, arrays and tables are JSON, and an encoded field is in base64.
func (v Value) String() string {
	switch v.kind {
	case KindText, KindBytes, KindNull:
		return v.text
	case KindEncoded:
		return base64.StdEncoding.EncodeToString([]byte(v.text))
	case KindBool:
		return strconv.FormatBool(v.number != 0)
	case KindFloat32:
		return formatFloat(v.Float(), 32)
	case KindFloat64:
		return formatFloat(v.Float(), 64)
	case KindDecimal:
		return formatDecimal(v.number, int(v.scale))
	case KindTime:
		if v.number < firstDate || v.number > lastDate {
			return strconv.FormatInt(v.number, 10)
		}
		return time.Unix(v.number, 0).UTC().Format(time.RFC3339)
	case KindArray:
		return string(v.appendJSON(nil))
	case KindTable:
		return string(v.members.appendJSON(nil))
	default:
		return strconv.FormatInt(v.number, 10)
	}
}

func formatFloat(f float64, bits int) string {
	if size := math.Abs(f); size >= 1e-6 && size < 1e21 {
		return strconv.FormatFloat(f, 'f', -1, bits)
	}
	return strconv.FormatFloat(f, 'g', -1, bits)
}

// formatDecimal keeps trailing zeros, so that the text gives the scale.
func formatDecimal(n int64, scale int) string {
	if n < 0 {
		return "-" + formatDecimal(-n, scale)
	}
	digits := strconv.FormatInt(n, 10)
	if scale == 0 {
		return digits
	}
	digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
	return digits[:len(digits)-scale] + "." + digits[len(digits)-scale:]
}

// Literal returns the text from which ParseValue restores v. It is String,
// except that bytes are in base64 and a NaN shows its bits.
func (v Value) Literal() string {
	switch {
	case v.kind == KindBytes:
		return base64.StdEncoding.EncodeToString([]byte(v.text))
	case math.IsNaN(v.Float()):
		return nanPrefix + strconv.FormatUint(uint64(v.number), 16)
	default:
		return v.String()
	}
}

// ParseValue restores a value from its kind's name and its Literal. It accepts
// no other spelling, so reading a text as a value loses nothing.
func ParseValue(kind, literal string) (Value, bool) {
	k := slices.Index(kindNames[:], kind)
	if k < 0 {
		return Value{}, false
	}
	v := parseUnchecked(Kind(k), literal)
	return v, v.kind == Kind(k) && v.Literal() == literal
}

// parseUnchecked ignores errors and overflow. ParseValue detects both, because the result is then not written as s.
func parseUnchecked(kind Kind, s string) Value {
	switch kind {
	case KindText:
		return Text(s)
	case KindBytes, KindEncoded:
		b, _ := base64.StdEncoding.DecodeString(s)
		return Value{kind: kind, text: string(b)}
	case KindNull:
		return Null()
	case KindBool:
		return Bool(s == "true")
	case KindFloat32, KindFloat64:
		return parseFloatUnchecked(kind, s)
	case KindDecimal:
		whole, fraction, _ := strings.Cut(s, ".")
		digits, _ := strconv.ParseInt(whole+fraction, 10, 32)
		return Decimal(int32(digits), uint8(len(fraction)))
	case KindTime:
		if t, err := time.Parse(time.RFC3339, s); err == nil {
			return Timestamp(t.Unix())
		}
		seconds, _ := strconv.ParseInt(s, 10, 64)
		return Timestamp(seconds)
	case KindArray:
		var v Value
		_ = v.UnmarshalJSON([]byte(s))
		return v
	case KindTable:
		var v Value
		_ = v.UnmarshalJSON([]byte(`{"table":` + s + "}"))
		return v
	default:
		n, _ := strconv.ParseInt(s, 10, 64)
		return [...]Value{
			Integer(int8(n)), Integer(int16(n)), Integer(int32(n)), Integer(n),
			Integer(uint8(n)), Integer(uint16(n)), Integer(uint32(n)),
		}[kind-KindInt8]
	}
}

func parseFloatUnchecked(kind Kind, s string) Value {
	size := 64
	if kind == KindFloat32 {
		size = 32
	}
	if hex, ok := strings.CutPrefix(s, nanPrefix); ok {
		bits, _ := strconv.ParseUint(hex, 16, size)
		return Value{kind: kind, number: int64(bits)}
	}
	f, _ := strconv.ParseFloat(s, size)
	if kind == KindFloat32 {
		return Float32(float32(f))
	}
	return Float64(f)
}
