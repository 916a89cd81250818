package sandbox

import (
	"encoding/binary"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// encoder lays out one input. It runs twice: first to measure, then to write
// straight into guest memory.
type encoder func(frame) frame

// frame is an input being laid out. With no destination it only counts. It is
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

// prefix fills in the length that was left open at start.
func (f frame) prefix(start frame) frame {
	start.u32(uint32(f.size - start.size - 4))
	return f
}

func (f frame) headers(headers message.Headers) frame {
	list := f.u32(0)
	for _, h := range headers {
		list = list.text(h.Name).text(h.Value.String())
	}
	return list.prefix(f)
}

// message puts first what most guests want, so that they can stop reading early.
func (f frame) message(m *message.Message) frame {
	p := &m.Properties
	const texts, numbers = 11, 16
	if f.to == nil {
		// Adding up is several times as quick as walking the fields.
		f = f.headers(m.Headers)
		f.size += 4 + len(m.Body) + 4*texts + numbers + len(m.Subject) + len(m.ID) + len(m.Origin) + len(m.Route) +
			len(p.ContentType) + len(p.ContentEncoding) + len(p.Type) + len(p.CorrelationID) + len(p.ReplyTo) + len(p.AppID) + len(p.Expiration)
		return f
	}
	var seconds int64
	if !p.Timestamp.IsZero() {
		seconds = p.Timestamp.Unix()
	}
	b := append(binary.LittleEndian.AppendUint32(f.to[:f.size], uint32(len(m.Body))), m.Body...)
	b = appendText(appendText(appendText(b, m.Subject), m.ID), m.Origin)
	b = f.to[:frame{f.to, len(b)}.headers(m.Headers).size]
	b = appendText(appendText(appendText(appendText(b, m.Route), p.ContentType), p.ContentEncoding), p.Type)
	b = appendText(appendText(appendText(appendText(b, p.CorrelationID), p.ReplyTo), p.AppID), p.Expiration)
	b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, uint32(m.Hops)), uint32(p.Priority))
	return frame{f.to, len(binary.LittleEndian.AppendUint64(b, uint64(seconds)))}
}

func appendText(b []byte, s string) []byte {
	if b = binary.LittleEndian.AppendUint32(b, uint32(len(s))); s == "" {
		return b
	}
	return append(b, s...)
}

// failure nests the message, so that either frame can gain fields.
func (f frame) failure(c pipeline.FailedMessage) frame {
	return f.u32(0).message(c.Message).prefix(f).
		text(string(c.Failure.Reason)).text(c.Failure.Detail).text(c.Failure.Output).
		u32(uint32(c.Attempts)).u32(uint32(c.MaxAttempts))
}
