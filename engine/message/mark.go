package message

import (
	"encoding/base64"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// Mark is the content of the Router-Mark header. A service that publishes a new
// message often copies the headers of the one that it is handling. The mark holds
// hashes of the message that a route published, so that the next route can tell
// that message from a new one with its headers. It is no defence against forgery.
type Mark struct {
	// payload is a hash of the id and the body.
	payload uint64
	// address and deployment are hashes of where the route published the message, and of its store's name.
	address, deployment uint32
	// source is a hash of one source message and one output. It is 0 if the source could not tell identical messages apart.
	source uint64
	// Resent means that the broker may hold an earlier copy of this message.
	Resent bool
}

const markSize = 8 + 4 + 4 + 8 + 1

// NewMark returns a mark for m without an address or a source.
func NewMark(m *Message) Mark {
	const oddConstant = 0x9e3779b97f4a7c15 // so that an id and a body that are equal do not cancel out
	return Mark{payload: xxhash.Sum64String(m.ID)*oddConstant ^ xxhash.Sum64(m.Body)}
}

func shortHash(s string) uint32 { return uint32(xxhash.Sum64String(s)) }

// SentTo returns the mark of a copy that a deployment publishes to an address.
func (mark Mark) SentTo(deployment, address string) Mark {
	mark.deployment, mark.address = shortHash(deployment), shortHash(address)
	return mark
}

// From returns the mark of the copy that one source message gets within one scope.
func (mark Mark) From(id Identity, scope string) Mark {
	mark.source = xxhash.Sum64(id[:]) ^ xxhash.Sum64String(scope)
	return mark
}

// SamePayload reports whether both marks are for one id and one body.
func (mark Mark) SamePayload(other Mark) bool { return mark.payload == other.payload }

// HasSource reports whether the mark tells the message from others with the same content.
func (mark Mark) HasSource() bool { return mark.source != 0 }

// MadeBy reports whether that deployment made the mark.
func (mark Mark) MadeBy(deployment string) bool { return mark.deployment == shortHash(deployment) }

// MatchesAddress reports whether m was read at the address that mark was made for.
// A message with an empty routing key has its queue's name as its subject.
func (mark Mark) MatchesAddress(m *Message) bool {
	return mark.address == shortHash(m.Subject) || m.Subject == m.Origin && mark.address == shortHash("")
}

func (mark Mark) String() string {
	b := make([]byte, 0, markSize)
	b = binary.BigEndian.AppendUint64(b, mark.payload)
	b = binary.BigEndian.AppendUint32(b, mark.address)
	b = binary.BigEndian.AppendUint32(b, mark.deployment)
	b = binary.BigEndian.AppendUint64(b, mark.source)
	b = append(b, 0)
	if mark.Resent {
		b[markSize-1] = 1
	}
	var text [2 * markSize]byte
	return string(base64.RawURLEncoding.AppendEncode(text[:0], b))
}

// ParseMark reads what String wrote.
func ParseMark(text string) (Mark, bool) {
	var b [markSize]byte
	if len(text) != base64.RawURLEncoding.EncodedLen(markSize) {
		return Mark{}, false
	}
	if _, err := base64.RawURLEncoding.Decode(b[:], []byte(text)); err != nil {
		return Mark{}, false
	}
	return Mark{
		payload: binary.BigEndian.Uint64(b[0:]), address: binary.BigEndian.Uint32(b[8:]), deployment: binary.BigEndian.Uint32(b[12:]),
		source: binary.BigEndian.Uint64(b[16:]), Resent: b[24] == 1,
	}, true
}

// HasCopiedMark reports whether the message carries the mark of another message.
func (m *Message) HasCopiedMark() bool {
	mark, ok := ParseMark(m.Mark)
	return ok && !mark.SamePayload(NewMark(m))
}

// MarkedFor returns the message with a mark for subject. It is for a destination
// that stores a message under another subject than the one it is published to.
func (m *Message) MarkedFor(subject string) *Message {
	mark := m.ownMark()
	mark.address = shortHash(subject)
	return m.withMark(mark)
}

// MarkedResent returns the message with a mark that says that an earlier copy may be at the broker.
func (m *Message) MarkedResent() *Message {
	mark := m.ownMark()
	mark.Resent = true
	return m.withMark(mark)
}

// ownMark returns the message's mark, or a new one if it has none.
func (m *Message) ownMark() Mark {
	if mark, ok := ParseMark(m.Mark); ok {
		return mark
	}
	return NewMark(m)
}

// withMark returns a copy of the message that has mark as its mark.
func (m *Message) withMark(mark Mark) *Message {
	marked := *m
	marked.Mark = mark.String()
	return &marked
}
