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
	// source stands for one source message and one output. It is 0 if the source could not tell identical messages apart.
	source uint64
	Copy   CopyKind
}

// CopyKind says whether the broker may hold an earlier copy of a message.
type CopyKind uint8

const (
	// FirstCopy has none before it.
	FirstCopy CopyKind = iota
	// ResentCopy may repeat an earlier publish to an output.
	ResentCopy
	// RetryCopy may repeat an earlier copy in a retry queue. The route that made it has given identical messages marks of their own.
	RetryCopy
)

const markSize = 8 + 4 + 4 + 8 + 1

// NewMark returns a mark for m that says nothing of where it is sent.
func NewMark(m *Message) Mark {
	const oddConstant = 0x9e3779b97f4a7c15 // so that an id and a body that are equal do not cancel out
	return Mark{payload: xxhash.Sum64String(m.ID)*oddConstant ^ xxhash.Sum64(m.Body)}
}

func shortHash(s string) uint32 { return uint32(xxhash.Sum64String(s)) }

// SentTo returns the mark of a copy that a deployment publishes to an address.
func (k Mark) SentTo(deployment, address string) Mark {
	k.deployment, k.address = shortHash(deployment), shortHash(address)
	return k
}

// From returns the mark of the copy that one source message gets within one scope.
func (k Mark) From(id Identity, scope string) Mark {
	k.source = xxhash.Sum64(id[:]) ^ xxhash.Sum64String(scope)
	return k
}

// SamePayload reports whether both marks are for one id and one body.
func (k Mark) SamePayload(other Mark) bool { return k.payload == other.payload }

// HasSource reports whether the mark tells the message from others with the same content.
func (k Mark) HasSource() bool { return k.source != 0 }

// MadeBy reports whether that deployment made the mark.
func (k Mark) MadeBy(deployment string) bool { return k.deployment == shortHash(deployment) }

// MatchesAddress reports whether m was read at the address that k was made for.
// A message with an empty routing key has its queue's name as its subject.
func (k Mark) MatchesAddress(m *Message) bool {
	return k.address == shortHash(m.Subject) || m.Subject == m.Origin && k.address == shortHash("")
}

func (k Mark) String() string {
	b := make([]byte, 0, markSize)
	b = binary.BigEndian.AppendUint64(b, k.payload)
	b = binary.BigEndian.AppendUint32(b, k.address)
	b = binary.BigEndian.AppendUint32(b, k.deployment)
	b = binary.BigEndian.AppendUint64(b, k.source)
	b = append(b, byte(k.Copy))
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
		source: binary.BigEndian.Uint64(b[16:]), Copy: CopyKind(b[24]),
	}, true
}

// HasCopiedMark reports whether the message carries the mark of another message.
func (m *Message) HasCopiedMark() bool {
	k, ok := ParseMark(m.Mark)
	return ok && !k.SamePayload(NewMark(m))
}

// MarkedFor returns the message with a mark for subject. It is for a destination
// that stores a message under another subject than the one it is published to.
func (m *Message) MarkedFor(subject string) *Message {
	k := m.OwnMark()
	k.address = shortHash(subject)
	return m.WithMark(k)
}

// OwnMark returns the message's mark, or a new one if it has none.
func (m *Message) OwnMark() Mark {
	if k, ok := ParseMark(m.Mark); ok {
		return k
	}
	return NewMark(m)
}

// WithMark returns a copy of the message that has k as its mark.
func (m *Message) WithMark(k Mark) *Message {
	marked := *m
	marked.Mark = k.String()
	return &marked
}
