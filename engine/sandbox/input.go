package sandbox

import (
	"encoding/binary"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// encoder lays out one input. It runs twice: first to measure, then to write
// straight into guest memory.
type encoder func(frame) frame

// frame is an input being laid out. If to is nil, it only counts the bytes. It is
// passed by value so that it stays off the heap.
type frame struct {
	to   []byte
	size int
}

func (f frame) u32(v uint32) frame {
	if f.to != nil {
		binary.LittleEndian.PutUint32(f.to[f.size:], v)
	}
	f.size += 4
	return f
}

func (f frame) u64(v uint64) frame { return f.u32(uint32(v)).u32(uint32(v >> 32)) }

func (f frame) raw(b []byte) frame {
	if f.to != nil {
		copy(f.to[f.size:], b)
	}
	f.size += len(b)
	return f
}

func (f frame) text(s string) frame {
	f = f.u32(uint32(len(s)))
	if f.to != nil {
		copy(f.to[f.size:], s)
	}
	f.size += len(s)
	return f
}

// fillLength writes, at start, the number of bytes that follow that length field.
func (f frame) fillLength(start frame) frame {
	start.u32(uint32(f.size - start.size - 4))
	return f
}

func (f frame) headers(headers message.Headers) frame {
	list := f.u32(0)
	for _, h := range headers {
		list = list.text(h.Name).text(h.Value.String())
	}
	return list.fillLength(f)
}

// message puts first what most guests want, so that they can stop reading early.
func (f frame) message(m *message.Message) frame {
	p := &m.Properties
	var seconds int64
	if !p.Timestamp.IsZero() {
		seconds = p.Timestamp.Unix()
	}
	return f.u32(uint32(len(m.Body))).raw(m.Body).text(m.Subject).text(m.ID).text(m.Origin).headers(m.Headers).
		text(m.Route).text(p.ContentType).text(p.ContentEncoding).text(p.Type).
		text(p.CorrelationID).text(p.ReplyTo).text(p.AppID).text(p.Expiration).
		u32(uint32(m.Hops)).u32(uint32(p.Priority)).u64(uint64(seconds))
}

// failure nests the message, so that either frame can gain fields.
func (f frame) failure(c pipeline.FailedMessage) frame {
	return f.u32(0).message(c.Message).fillLength(f).
		text(string(c.Failure.Reason)).text(c.Failure.Detail).text(c.Failure.Output).
		u32(uint32(c.Attempts)).u32(uint32(c.MaxAttempts))
}
