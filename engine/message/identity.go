package message

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"unsafe"
)

// ContentIdentity identifies a message from a source that gives it no position.
// It covers all that a producer can set, except carried delivery counts.
//
// Duplicate keys come from it, so a change to the encoding lets messages that
// are in flight during an upgrade be stored twice.
func ContentIdentity(source string, m *Message) Identity {
	b := make([]byte, 0, 512)
	for _, s := range [...]string{source, m.ID, m.Subject, m.Route} {
		b = appendSized(b, s)
	}
	for _, s := range m.Properties.Texts() {
		b = appendSized(b, *s)
	}
	b = append(b, m.Properties.Priority)
	b = binary.AppendVarint(b, m.Properties.Timestamp.Unix())
	b = binary.AppendVarint(b, int64(m.Hops))
	for _, header := range m.Headers {
		if !countsDeliveries(header.Name) {
			b = appendHeader(append(b, 1), header)
		}
	}
	b = append(b, 0)
	if mark, _ := ParseMark(m.Mark); mark.source != 0 {
		b = binary.BigEndian.AppendUint64(b, mark.source)
	}

	hash := sha256.New()
	hash.Write(b)
	hash.Write(m.Body)
	var sum [sha256.Size]byte
	return Identity(hash.Sum(sum[:0]))
}

// countsDeliveries strips every OriginalPrefix, because a redelivery's count
// gives an older count one more prefix.
func countsDeliveries(name string) bool {
	for strings.HasPrefix(name, OriginalPrefix) {
		name = name[len(OriginalPrefix):]
	}
	return name == deliveryCount || name == acquiredCount
}

func appendSized(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendHeader(b []byte, h Header) []byte {
	v := h.Value
	b = append(appendSized(b, h.Name), byte(v.kind), v.scale)
	b = appendSized(binary.AppendVarint(b, v.number), v.text)
	b = binary.AppendUvarint(b, uint64(len(v.members)))
	for _, member := range v.members {
		b = appendHeader(b, member)
	}
	return b
}

// Size is about how many bytes of memory the message holds.
func (m *Message) Size() int {
	n := int(unsafe.Sizeof(*m)) + len(m.ID) + len(m.Subject) + len(m.Exchange) + len(m.Route) + len(m.Mark) + m.Headers.size() + len(m.Body)
	for _, s := range m.Properties.Texts() {
		n += len(*s)
	}
	return n
}

func (h Headers) size() int {
	n := len(h) * int(unsafe.Sizeof(Header{}))
	for _, header := range h {
		n += len(header.Name) + len(header.Value.text) + header.Value.members.size()
	}
	return n
}
