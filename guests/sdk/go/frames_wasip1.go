package guest

import (
	"encoding/binary"
	"math"
	"slices"
	"time"
)

var le = binary.LittleEndian

// reader walks a frame. The host's frames are trusted to be whole.
type reader []byte

func (r *reader) take(n uint32) []byte {
	field := (*r)[:n:n]
	*r = (*r)[n:]
	return field
}

func (r *reader) u32() uint32   { return le.Uint32(r.take(4)) }
func (r *reader) bytes() []byte { return r.take(r.u32()) }
func (r *reader) text() string  { return string(r.bytes()) }

func readMessage(r reader) Message {
	var m Message
	m.Body = r.bytes()
	m.Subject = r.text()
	m.ID = r.text()
	m.Origin = r.text()
	for list := reader(r.bytes()); len(list) > 0; {
		m.Headers = append(m.Headers, Header{Name: list.text(), Value: list.text()})
	}
	m.Route = r.text()
	m.ContentType = r.text()
	m.ContentEncoding = r.text()
	m.Type = r.text()
	m.CorrelationID = r.text()
	m.ReplyTo = r.text()
	m.AppID = r.text()
	m.Expiration = r.text()
	m.Hops = int(r.u32())
	m.Priority = uint8(r.u32())
	if seconds := int64(le.Uint64(r.take(8))); seconds != 0 {
		m.Timestamp = time.Unix(seconds, 0).UTC()
	}
	return m
}

func readCase(r reader) Case {
	return Case{
		Message:     readMessage(r.bytes()),
		Reason:      Reason(r.text()),
		Detail:      r.text(),
		Output:      r.text(),
		Attempts:    int(r.u32()),
		MaxAttempts: int(r.u32()),
	}
}

func appendText(b []byte, s string) []byte {
	return append(le.AppendUint32(b, uint32(len(s))), s...)
}

func appendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	start := len(b)
	b = le.AppendUint32(b, 0)
	for _, item := range items {
		b = appendItem(b, item)
	}
	return fillLength(b, start)
}

// fillLength writes, at start, the number of bytes that follow that length field.
func fillLength(b []byte, start int) []byte {
	le.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
}

func appendHeader(b []byte, h Header) []byte { return appendText(appendText(b, h.Name), h.Value) }

func appendVerdict(b []byte, v Verdict) []byte {
	b = le.AppendUint32(b, uint32(v.Choice))
	switch v.Choice {
	case ChoiceSend:
		return appendList(appendList(b, v.Outputs, appendText), v.Headers, appendHeader)
	case ChoiceRefuse:
		return appendText(b, v.Reason)
	default:
		return b
	}
}

func appendRuling(b []byte, r Ruling) []byte {
	b = le.AppendUint32(b, uint32(r.Action))
	switch r.Action {
	case ActionRetry:
		// Rounded up, because zero means the route's schedule.
		delay := min(max(r.Delay, 0), math.MaxUint32*time.Millisecond)
		return le.AppendUint32(b, uint32((delay+time.Millisecond-1)/time.Millisecond))
	case ActionDivert:
		return appendText(b, r.Output)
	default:
		return b
	}
}

func appendResult(b []byte, r Result) []byte {
	b = le.AppendUint32(b, uint32(r.Choice))
	if r.Choice != ChoiceSend {
		return b
	}
	// Growing step by step would leave several times the answer as garbage.
	const roomBesideBody = 64
	size := 0
	for _, p := range r.Parts {
		size += len(p.Body) + roomBesideBody
	}
	return appendList(slices.Grow(b, size), r.Parts, appendPart)
}

func appendPart(b []byte, p Part) []byte {
	start := len(b)
	b = le.AppendUint32(le.AppendUint32(b, 0), uint32(p.BodyKind))
	if p.BodyKind == BodyNew {
		b = append(le.AppendUint32(b, uint32(len(p.Body))), p.Body...)
	}
	b = appendList(b, p.SetHeaders, appendHeader)
	b = appendList(b, p.RemoveHeaders, appendText)
	b = appendList(b, p.SetProperties, appendProperty)
	return fillLength(b, start)
}

func appendProperty(b []byte, p PropertyValue) []byte {
	return appendText(appendText(b, string(p.Name)), p.Value)
}
