package amqpwire

import (
	"encoding/binary"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// FramePrefixSize is the size of a frame's type, channel and length.
const FramePrefixSize = 7

const (
	headerFrameType = 2
	bodyFrameType   = 3
	frameEnd        = 0xCE
	// maxBodyPayload fits the smallest frame_max that AMQP allows.
	maxBodyPayload = 4096 - FramePrefixSize - 1

	// Offsets in a header frame, and the flags of the properties up to the header table.
	bodySizeOffset      = FramePrefixSize + 4
	flagsOffset         = bodySizeOffset + 8
	propertiesOffset    = flagsOffset + 2
	contentTypeFlag     = 0x8000
	contentEncodingFlag = 0x4000
	headersFlag         = 0x2000

	// movedHeader says how many bytes at the start of the body are the message's
	// header table. It exists only between the socket and Decode.
	movedHeader = "Router-Headers-In-Body"
	// maxKeptField is more than a publish id or a count takes.
	maxKeptField = 32
)

// keptHeaders are read from a delivery or a return without Decode, so a rewritten frame keeps them.
var keptHeaders = []string{PublishID, "x-delivery-count", "x-acquired-count"}

// ParseFramePrefix returns the size of the whole frame, and whether it is a content header.
func ParseFramePrefix(prefix []byte) (size int64, isHeader bool) {
	return FramePrefixSize + int64(binary.BigEndian.Uint32(prefix[3:])) + 1, prefix[0] == headerFrameType
}

// RewriteHeaderFrame returns nil for a content header frame that amqp091-go can
// read. For any other, at which the library would close the connection, it returns
// frames in which the header table has moved to the start of the body. The library
// does not look into a body, and Decode moves the table back.
//
// A frameMax of zero means that the connection has no limit.
func RewriteHeaderFrame(frame []byte, frameMax int) []byte {
	before, table, after, ok := cutHeaderTable(frame)
	if !ok || (frameMax == 0 || len(frame) <= frameMax) && libraryReads(table, true, 0) {
		return nil
	}
	order, short := binary.BigEndian, keptTable(table)
	out := slices.Concat(before, order.AppendUint32(nil, uint32(len(short))), short, after)
	order.PutUint32(out[3:], uint32(len(out)-FramePrefixSize-1))
	order.PutUint64(out[bodySizeOffset:], order.Uint64(frame[bodySizeOffset:])+uint64(len(table)))
	for payload := range slices.Chunk(table, maxBodyPayload) {
		out = append(out, bodyFrameType, frame[1], frame[2]) // on the same channel
		out = append(append(order.AppendUint32(out, uint32(len(payload))), payload...), frameEnd)
	}
	return out
}

// cutHeaderTable splits a header frame around its table, and leaves out the table's length.
func cutHeaderTable(frame []byte) (before, table, after []byte, ok bool) {
	if len(frame) < propertiesOffset {
		return nil, nil, nil, false
	}
	flags, rest := binary.BigEndian.Uint16(frame[flagsOffset:]), frame[propertiesOffset:]
	for _, flag := range [...]uint16{contentTypeFlag, contentEncodingFlag} {
		if flags&flag != 0 {
			_, rest, _ = cutShortString(rest) // rest is empty after a failure
		}
	}
	if flags&headersFlag == 0 || len(rest) < 4 {
		return nil, nil, nil, false
	}
	end := 4 + uint64(binary.BigEndian.Uint32(rest))
	if end >= uint64(len(rest)) {
		return nil, nil, nil, false
	}
	return frame[:len(frame)-len(rest)], rest[4:end], rest[end:], true
}

// keptTable returns the table that takes the place of one that moves to the body.
func keptTable(table []byte) []byte {
	out := append([]byte{byte(len(movedHeader))}, movedHeader...)
	out = binary.BigEndian.AppendUint64(append(out, 'l'), uint64(len(table)))
	for room := len(keptHeaders); room > 0; {
		name, field, rest, ok := cutMember(table, true)
		if !ok {
			break
		}
		member := table[:len(table)-len(rest)]
		if slices.Contains(keptHeaders, string(name)) && len(field) <= maxKeptField && libraryReads(member, true, 0) {
			out = append(out, member...)
			room--
		}
		table = rest
	}
	return out
}

// withMovedHeaders undoes RewriteHeaderFrame. It returns d itself if its frame was not rewritten.
func withMovedHeaders(d *amqp.Delivery) *amqp.Delivery {
	size, moved := d.Headers[movedHeader].(int64)
	if !moved || size < 0 || size > int64(len(d.Body)) {
		return d
	}
	restored := *d
	restored.Headers, restored.Body = decodeHeaders(d.Body[:size]), d.Body[size:]
	return &restored
}
