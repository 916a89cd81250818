package nats

import (
	"fmt"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/engine/broker"
)

const (
	// pullLife is how long a pull waits on an empty stream. It is short because a
	// drain waits for the last pull to end, and its end shows that the server is there.
	pullLife = time.Second
	// pullGrace is how much longer a pull may stay silent before it counts as lost.
	pullGrace = 2 * time.Second
	// pullBytes keeps many routes on one connection from making it a slow consumer.
	pullBytes = 1 << 20
)

// pull is the one request for messages that a session has open. The session
// pulls for itself because the client's Consume buffers messages while their
// ack timers run, and takes an empty message with a Status header for a signal.
type pull struct {
	open   bool
	serial uint64
	// messages and bytes are what it may still bring. bytes is 0 for no bound.
	messages, bytes int
	got             bool
	deadline        time.Time

	// refused means that the last pull ended at once with nothing, perhaps because
	// the next message is larger than its bound. notBefore spaces such pulls out.
	refused   bool
	notBefore time.Time
}

func (p *pull) end() { p.open = false }

func (p *pull) overdue(now time.Time) bool { return p.open && now.After(p.deadline) }

func (p *pull) count(size int, now time.Time) {
	p.got, p.refused, p.deadline = true, false, now.Add(pullLife+pullGrace)
	p.messages--
	if p.messages <= 0 || p.bytes == size {
		p.end()
	}
	p.bytes -= size
}

// status handles the server's word that a pull is over.
func (s *session) status(msg *natsgo.Msg) {
	p := &s.pull
	if !p.open || msg.Subject != s.inbox+strconv.FormatUint(p.serial, 36) {
		return
	}
	p.end()
	if p.got || msg.Header.Get("Status") == "408" {
		p.refused = false
		return
	}
	if p.refused {
		p.notBefore = time.Now().Add(250 * time.Millisecond)
		s.shake()
	}
	p.refused = true
}

// fetch opens a pull if there is room. Under load it waits until a quarter of
// the window is free, so that pulls are few; when idle any room will do.
func (s *session) fetch(idle bool) {
	p, now := &s.pull, time.Now()
	room, roomBytes := s.demand.Limit-len(s.held), broker.WindowBytes-s.bytes
	if s.conn == nil || p.open || room <= 0 || roomBytes <= 0 || !idle && room < s.demand.Limit/4 || now.Before(p.notBefore) {
		return
	}
	life := pullLife
	p.messages, p.bytes = room, pullBytes
	if most := s.consumer.MaxRequestBatch; most > 0 {
		p.messages = min(p.messages, most)
	}
	if most := s.consumer.MaxRequestMaxBytes; most > 0 {
		p.bytes = min(p.bytes, most)
	}
	if most := s.consumer.MaxRequestExpires; most > 0 {
		life = min(life, most)
	}
	if p.refused {
		p.messages, p.bytes = 1, 0
	}
	p.serial++
	p.open, p.got, p.deadline = true, false, now.Add(life+pullGrace)
	// An error here is a lost connection, which serve learns of by itself.
	_ = s.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+s.bound.consumer.Stream+"."+s.bound.consumer.Name,
		s.inbox+strconv.FormatUint(p.serial, 36),
		fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, p.messages, p.bytes, life))
}
