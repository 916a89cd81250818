package engine

import (
	"encoding/base64"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// mark is the content of the Router-Mark header. A service that publishes a new
// message often copies the headers of the one that it is handling. The mark holds
// hashes of the message that a route published, so that the next route can tell
// that message from a new one with its headers. It is no defence against forgery.
type mark struct {
	// payload is a hash of the id and the body.
	payload uint64
	// address and deployment are hashes of where the route published the message, and of its store's name.
	address, deployment uint32
	// source stands for one source message and one output. It is 0 if the source could not tell identical messages apart.
	source uint64
	// resent means that the broker may hold an earlier copy of this message.
	resent bool
}

const markSize = 8 + 4 + 4 + 8 + 1

func (k mark) String() string {
	b := make([]byte, 0, markSize)
	b = binary.BigEndian.AppendUint64(b, k.payload)
	b = binary.BigEndian.AppendUint32(b, k.address)
	b = binary.BigEndian.AppendUint32(b, k.deployment)
	b = binary.BigEndian.AppendUint64(b, k.source)
	b = append(b, 0)
	if k.resent {
		b[markSize-1] = 1
	}
	var text [2 * markSize]byte
	return string(base64.RawURLEncoding.AppendEncode(text[:0], b))
}

func parseMark(text string) (mark, bool) {
	var b [markSize]byte
	if len(text) != base64.RawURLEncoding.EncodedLen(markSize) {
		return mark{}, false
	}
	if _, err := base64.RawURLEncoding.Decode(b[:], []byte(text)); err != nil {
		return mark{}, false
	}
	return mark{
		payload: binary.BigEndian.Uint64(b[0:]), address: binary.BigEndian.Uint32(b[8:]), deployment: binary.BigEndian.Uint32(b[12:]),
		source: binary.BigEndian.Uint64(b[16:]), resent: b[24] == 1,
	}, true
}

func payloadHash(m *Envelope) uint64 {
	const oddConstant = 0x9e3779b97f4a7c15 // so that an id and a body that are equal do not cancel out
	return xxhash.Sum64String(m.ID)*oddConstant ^ xxhash.Sum64(m.Body)
}

func shortHash(s string) uint32 { return uint32(xxhash.Sum64String(s)) }

// HasCopiedMark reports whether the message carries the mark of another message.
func (m *Envelope) HasCopiedMark() bool {
	k, ok := parseMark(m.Mark)
	return ok && k.payload != payloadHash(m)
}

// MarkedFor returns the message with a mark for subject. It is for a destination
// that stores a message under another subject than the one it is published to.
func (m *Envelope) MarkedFor(subject string) *Envelope {
	k, _ := parseMark(m.Mark)
	k.address = shortHash(subject)
	marked := *m
	marked.Mark = k.String()
	return &marked
}

// isAt reports whether m was read at the address that k was made for.
// A message with an empty routing key has its queue's name as its subject.
func (k mark) isAt(m *Envelope) bool {
	return k.address == shortHash(m.Subject) || m.Subject == m.Origin && k.address == shortHash("")
}

// readMark takes in what earlier routes said about f's message, and removes what they said about another.
// It reports whether the message is an echo: this deployment's own copy, from a route in ignore_from.
func (r *Rules) readMark(f *flight) (echo bool) {
	m := f.Message
	f.payload = payloadHash(m)
	f.maybeSent = f.Redelivered
	k, ok := parseMark(m.Mark)
	switch {
	case f.Redriven:
		return false // its mark was read before it was parked
	case ok && k.payload == f.payload:
	case m.Route != "" || m.Hops > 0 || m.Mark != "":
		fresh := *m
		fresh.Route, fresh.Hops, fresh.Mark = "", 0, ""
		f.Message = &fresh
		return false
	default:
		return false
	}
	// The hops of a message that only changed its address still count, or a loop through a subject transform would never end.
	f.maybeSent = f.maybeSent || k.resent
	if !k.isAt(m) {
		return false
	}
	if k.source != 0 {
		f.IdentityIsContent = false // the mark is part of it
	}
	return f.Death == nil && k.deployment == shortHash(r.Deployment) && slices.Contains(r.IgnoreFrom, m.Route)
}

// markFor returns the mark of the message that g publishes.
func (r *Rules) markFor(g *leg) mark {
	f := g.flight
	k := mark{payload: f.payload, address: shortHash(g.job.Address), deployment: shortHash(r.Deployment), resent: g.maybeSent}
	if !f.IdentityIsContent {
		k.source = xxhash.Sum64(f.Identity[:]) ^ xxhash.Sum64String(g.job.Scope)
	}
	return k
}

// copyFor returns the delivery that g puts in a retry queue. Its mark says if an earlier copy may be there.
func copyFor(g *leg) *Delivery {
	f := g.flight
	if !g.maybeSent {
		return f.Delivery
	}
	k, _ := parseMark(f.Message.Mark)
	k.payload, k.resent = f.payload, true
	d, m := *f.Delivery, *f.Message
	d.Message, m.Mark = &m, k.String()
	return &d
}
