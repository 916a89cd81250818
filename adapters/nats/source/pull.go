package source

import (
	"fmt"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/engine/broker"
)

const (
	// pullExpiry is how long a pull waits on an empty stream. It is short because a
	// drain waits for the last pull to end, and its end shows that the server is there.
	pullExpiry = time.Second
	// pullGrace is how much longer a pull may stay silent before it counts as lost.
	pullGrace = 2 * time.Second
	// pullBytes keeps many routes on one connection from making it a slow consumer.
	pullBytes = 1 << 20
	// A full pull may bring twice as much next time, up to maxPullBytes, if it took at most quickPullRoundTrips.
	// So only a link that is both far and fast gets large pulls.
	maxPullBytes        = broker.WindowBytes / 2
	quickPullRoundTrips = 4
)

// pull is the one request for messages that a session has open. The session
// pulls for itself because the client's Consume buffers messages while their
// ack timers run, and takes an empty message with a Status header for a signal.
type pull struct {
	open   bool
	serial uint64
	// messages and bytes are what it may still bring. bytes is 0 for no bound.
	messages, bytes    int
	gotMessage         bool
	openedAt, deadline time.Time
	// roundTrip is the quickest that a pull has brought its first message on this connection, or 0.
	roundTrip time.Duration
	// byteLimit is the next pull's bound, where that is above pullBytes.
	byteLimit int
	// foundNothing means that the last pull expired without a message.
	foundNothing bool

	// endedEmpty means that the last pull ended at once with nothing, perhaps because
	// the next message is larger than its bound. notBefore spaces such pulls out.
	endedEmpty bool
	notBefore  time.Time
}

func (p *pull) end() { p.open = false }

func (p *pull) overdue(now time.Time) bool { return p.open && now.After(p.deadline) }

// adjustByteLimit is called at a pull's end. filled means that it brought messages, and ended before its count and its time.
func (p *pull) adjustByteLimit(filled bool, now time.Time) {
	switch took := now.Sub(p.openedAt); {
	case filled && took <= quickPullRoundTrips*p.roundTrip:
		p.byteLimit = min(2*max(p.byteLimit, pullBytes), maxPullBytes)
	case took > 2*quickPullRoundTrips*p.roundTrip:
		p.byteLimit /= 2
	}
}

func (p *pull) count(size int, now time.Time) {
	if p.open && !p.gotMessage {
		p.roundTrip = broker.Quickest(p.roundTrip, now.Sub(p.openedAt))
	}
	p.gotMessage, p.endedEmpty, p.deadline = true, false, now.Add(pullExpiry+pullGrace)
	p.messages--
	if p.open && (p.messages <= 0 || p.bytes == size) {
		p.adjustByteLimit(p.bytes == size, now)
		p.end()
	}
	p.bytes -= size
}

// onStatus handles the status message by which the server ends a pull.
func (s *session) onStatus(msg *natsgo.Msg) {
	p := &s.pull
	if !p.open || msg.Subject != s.inbox+strconv.FormatUint(p.serial, 36) {
		return
	}
	p.end()
	expired := msg.Header.Get("Status") == "408"
	p.adjustByteLimit(p.gotMessage && !expired, time.Now())
	p.foundNothing = expired && !p.gotMessage
	if p.gotMessage || expired {
		p.endedEmpty = false
		return
	}
	if p.endedEmpty {
		p.notBefore = time.Now().Add(250 * time.Millisecond)
		s.refresh()
	}
	p.endedEmpty = true
}

// canPull is false while NATS denies acks, because a message that cannot be acked would be routed again.
func (s *session) canPull() bool {
	return s.conn != nil && !s.pull.open && !time.Now().Before(s.pull.notBefore) && s.denied.Load() == nil
}

// room is how many more deliveries the route's window takes.
func (s *session) room() int {
	if s.bytes >= broker.WindowBytes {
		return 0
	}
	return s.demand.Limit - len(s.pending)
}

// fetch opens a pull if there is room. Under load it waits until a quarter of
// the window is free, so that pulls are few; when idle any room will do.
func (s *session) fetch(idle bool) {
	if room := s.room(); s.canPull() && room > 0 && (idle || room >= s.movingWindow()/4) {
		s.openPull(room, pullExpiry)
	}
}

func (s *session) openPull(messages int, expires time.Duration) {
	p, now := &s.pull, time.Now()
	p.messages, p.bytes = messages, pullBytes
	if s.order == nil {
		p.bytes = max(pullBytes, min(p.byteLimit, broker.WindowBytes-s.bytes))
	}
	if limit := s.consumer.MaxRequestBatch; limit > 0 {
		p.messages = min(p.messages, limit)
	}
	if limit := s.consumer.MaxRequestMaxBytes; limit > 0 {
		p.bytes = min(p.bytes, limit)
	}
	if limit := s.consumer.MaxRequestExpires; limit > 0 {
		expires = min(expires, limit)
	}
	if p.endedEmpty {
		p.messages, p.bytes = 1, 0
	}
	p.serial++
	p.openedAt = now
	p.open, p.gotMessage, p.foundNothing, p.deadline = true, false, false, now.Add(expires+pullGrace)
	// An error here is a lost connection, which serve learns of by itself.
	_ = s.conn.Pull(s.initial.consumer.Stream, s.initial.consumer.Name,
		s.inbox+strconv.FormatUint(p.serial, 36),
		fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, p.messages, p.bytes, expires))
}
