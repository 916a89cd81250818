package amqpwire

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

func sized(typ byte, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{typ}, uint32(len(content))), content...)
}

func member(name string, field []byte) []byte {
	return slices.Concat([]byte{byte(len(name))}, []byte(name), field)
}

func nestedArrays(depth int) []byte {
	field := []byte{'V'}
	for range depth {
		field = sized('A', field)
	}
	return field
}

// headerFrame is on channel 5, and has a content type, the table, a delivery mode and a body of 4 bytes.
func headerFrame(table []byte) []byte {
	payload := slices.Concat([]byte{0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0xB0, 0, 1, 't'}, sized('F', table)[1:], []byte{2})
	return slices.Concat([]byte{headerFrameType, 0}, sized(5, payload), []byte{frameEnd})
}

// receive reads rewritten frames as the library does.
func receive(t *testing.T, frames []byte) *amqp.Delivery {
	t.Helper()
	size, _ := ParseFramePrefix(frames)
	header := frames[:size]
	_, table, after, ok := cutHeaderTable(header)
	if !ok || size > 4096 || !bytes.Equal(after, []byte{2, frameEnd}) {
		t.Fatalf("the header frame is %.200q", header)
	}
	d := &amqp.Delivery{Headers: amqp.Table{}}
	for name, field := range decodeHeaders(table) {
		d.Headers[name] = toField(fromField(field))
	}
	for frames = frames[size:]; len(frames) > 0; frames = frames[size:] {
		size, _ = ParseFramePrefix(frames)
		if size > 4096 || !bytes.HasPrefix(frames, []byte{bodyFrameType, 0, 5}) || frames[size-1] != frameEnd {
			t.Fatalf("a body frame is %.200q", frames[:size])
		}
		d.Body = append(d.Body, frames[FramePrefixSize:size-1]...)
	}
	d.Body = append(d.Body, "body"...)
	if binary.BigEndian.Uint64(header[bodySizeOffset:]) != uint64(len(d.Body)) {
		t.Fatalf("the header frame does not give the body's size, %d", len(d.Body))
	}
	return d
}

func TestOnlyFramesThatTheClientCannotReadAreRewritten(t *testing.T) {
	for name, table := range map[string][]byte{
		"no headers": nil, "32 deep": member("h", nestedArrays(32)), "8192 items": member("h", sized('A', bytes.Repeat([]byte{'V'}, 8192))),
	} {
		if frame := headerFrame(table); RewriteHeaderFrame(frame, len(frame)) != nil || RewriteHeaderFrame(frame, 0) != nil {
			t.Errorf("%s: the frame was rewritten", name)
		}
	}
}

func TestRewrittenFramesDecodeToTheWholeMessage(t *testing.T) {
	const frameMax = 16 << 10
	long, unknown := strings.Repeat("x", frameMax), []byte{'?', 1, 2}
	for name, c := range map[string]struct {
		table []byte
		want  *message.Message
	}{
		"33 deep":     {member("h", nestedArrays(33)), withHeader("h", nested(33))},
		"100 deep":    {member("h", nestedArrays(100)), withHeader("h", nested(100))},
		"101 deep":    {member("h", nestedArrays(101)), withHeader("h", message.Encoded(nestedArrays(101)))},
		"too large":   {member("h", sized('S', []byte(long))), withHeader("h", message.Text(long))},
		"type L":      {member("h", []byte{'L', 0, 0, 0, 0, 0, 0, 0, 9}), withHeader("h", message.Integer(int64(9)))},
		"inner type":  {member("h", sized('A', unknown)), withHeader("h", message.Encoded(sized('A', unknown)))},
		"outer type":  {member("h", unknown), withHeader(unreadName, message.Encoded(sized('F', member("h", unknown))))},
		"false claim": {member(movedHeader, []byte{'l', 0, 0, 0, 0, 0, 0, 0, 2}), withHeader(message.OriginalPrefix+movedHeader, message.Integer(int64(2)))},
	} {
		d := receive(t, RewriteHeaderFrame(headerFrame(append(member(PublishID, sized('S', []byte("7"))), c.table...)), frameMax))
		if d.Headers[PublishID] != "7" {
			t.Errorf("%s: a return would not match its publish", name)
		}
		c.want.Body = []byte("body")
		if got, _, _ := Decode(d, "", "me"); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %.300v", name, got)
		}
	}
}

func TestEveryScalarDecodesAsInTheClient(t *testing.T) {
	for field, want := range map[string]any{
		"t\x01": true, "b\xff": int8(-1), "B\xff": uint8(255), "s\xff\xfe": int16(-2), "u\xff\xfe": uint16(65534),
		"I\xff\xff\xff\xfd": int32(-3), "i\x00\x00\x01\x00": uint32(256), "l\xff\xff\xff\xff\xff\xff\xff\xfc": int64(-4),
		"f\x3f\xc0\x00\x00": float32(1.5), "d\x3f\xf8\x00\x00\x00\x00\x00\x00": 1.5, "D\x02\x00\x00\x00\x05": amqp.Decimal{Scale: 2, Value: 5},
		"T\x00\x00\x00\x00\x00\x00\x00\x09": message.Timestamp(9), "x\x00\x00\x00\x01a": []byte("a"), "S\x00\x00\x00\x01a": "a", "V": nil,
	} {
		if got := fromField(decodeHeaders(member("h", []byte(field)))["h"]); !reflect.DeepEqual(got, fromField(want)) {
			t.Errorf("%q: got %s %v", field, got.Kind(), got)
		}
	}
}

func FuzzRewriteHeaderFrame(f *testing.F) {
	f.Add(member("h", nestedArrays(33)))
	f.Add(member(PublishID, sized('F', member("a", []byte{'?'}))))
	f.Fuzz(func(t *testing.T, table []byte) {
		RewriteHeaderFrame(table, 0)
		frames := RewriteHeaderFrame(headerFrame(table), 0)
		if frames == nil {
			return
		}
		m, _, _ := Decode(receive(t, frames), "", "me")
		stored, err := m.MarshalJSON()
		back := &message.Message{Body: []byte("body")}
		if err != nil || back.UnmarshalJSON(stored) != nil || !reflect.DeepEqual(back.Headers, m.Headers) || string(m.Body) != "body" {
			t.Fatalf("the message cannot be parked whole: %s", stored)
		}
	})
}

func BenchmarkCheckOrdinaryFrame(b *testing.B) {
	text := sized('S', []byte("some ordinary value"))
	frame := headerFrame(slices.Concat(member("tenant", text), member("region", text), member("traceparent", text)))
	b.ReportAllocs()
	for b.Loop() {
		if RewriteHeaderFrame(frame, defaultFrameMax) != nil {
			b.Fatal("the frame was rewritten")
		}
	}
}
