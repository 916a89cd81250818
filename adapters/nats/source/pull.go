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
	maxPullBytes        = broker.WindowBytes
	quickPullRoundTrips = 4
	// farRoundTrip is the least round trip at which pulls overlap.
	farRoundTrip = 5 * time.Millisecond
)

// pull is a session's requests for messages. The session pulls for itself because the client's Consume buffers
// messages while their ack timers run, and takes an empty message with a Status header for a signal.
type pull struct {
	// pullRequest is the latest request.
	pullRequest
	// earlier is open while the messages of the request before it are still arriving. See mayOverlap.
	earlier  pullRequest
	deadline time.Time
	// roundTrip is the quickest that a pull has brought its first message on this connection, or 0.
	roundTrip time.Duration
	// byteLimit is the next pull's bound, where that is above pullBytes.
	byteLimit int
	// foundNothing means that the latest pull expired without a message. The next pull clears it.
	foundNothing bool
	// nothingSinceExpiry is set with foundNothing, and lasts until a message comes.
	nothingSinceExpiry bool
	// lastSize is that of the last message, and backlog how many the consumer had yet to deliver after it.
	lastSize int
	backlog  uint64

	// endedEmpty means that the last pull ended at once with nothing, perhaps because
	// the next message is larger than its bound. notBefore spaces such pulls out.
	endedEmpty bool
	notBefore  time.Time
}

type pullRequest struct {
	open   bool
	serial uint64
	// messages and bytes are what it may still bring. bytes is 0 for no bound.
	messages, bytes int
	gotMessage      bool
	// overlapped means that it was opened before the last had ended.
	overlapped bool
	openedAt   time.Time
}

// end stops waiting for both requests. A message that the earlier one still brings is taken like any other.
func (p *pull) end() { p.open, p.earlier.open = false, false }

func (p *pull) overdue(now time.Time) bool { return p.open && now.After(p.deadline) }

// adjustByteLimit is called at a request's end. filled means that it brought messages, and ended before its count and its time.
func (p *pull) adjustByteLimit(r *pullRequest, filled bool, now time.Time) {
	switch took := now.Sub(r.openedAt); {
	case filled && took <= quickPullRoundTrips*p.roundTrip:
		p.byteLimit = min(2*max(p.byteLimit, pullBytes), maxPullBytes)
	case took > 2*quickPullRoundTrips*p.roundTrip:
		p.byteLimit /= 2
	}
}

// count charges a message to the oldest open request.
func (p *pull) count(size int, backlog uint64, now time.Time) {
	r := &p.pullRequest
	if p.earlier.open {
		r = &p.earlier
	}
	if r.open && !r.gotMessage && !r.overlapped {
		p.roundTrip = broker.Quickest(p.roundTrip, now.Sub(r.openedAt))
	}
	p.endedEmpty, p.deadline, p.lastSize, p.backlog = false, now.Add(pullExpiry+pullGrace), size, backlog
	r.gotMessage, p.nothingSinceExpiry = true, false
	r.messages--
	if r.open && (r.messages <= 0 || r.bytes == size) {
		p.adjustByteLimit(r, r.bytes == size, now)
		r.open = false
	}
	r.bytes -= size
}

// onStatus handles the status message by which the server ends a request.
func (s *session) onStatus(msg *natsgo.Msg) {
	p := &s.pull
	isFor := func(r *pullRequest) bool { return r.open && msg.Subject == s.inbox+strconv.FormatUint(r.serial, 36) }
	expired := msg.Header.Get("Status") == "408"
	if isFor(&p.earlier) {
		p.earlier.open = false
		p.adjustByteLimit(&p.earlier, !expired, time.Now())
	}
	if !isFor(&p.pullRequest) {
		return
	}
	p.end()
	p.adjustByteLimit(&p.pullRequest, p.gotMessage && !expired, time.Now())
	p.foundNothing = expired && !p.gotMessage
	p.nothingSinceExpiry = p.foundNothing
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
	return s.conn != nil && (!s.pull.open || s.mayOverlap()) && !time.Now().Before(s.pull.notBefore) && s.denied.Load() == nil
}

// mayOverlap reports whether the next request may go while the open one's messages still arrive, so that a far link does
// not idle for a round trip between the two. The server must have enough for the open one, and so finish it first.
// If it does not, a pull can bring messages after it is taken to have ended, and a stop must then nak them.
// So pulls never overlap on an ordered route, or on a consumer that counts deliveries.
func (s *session) mayOverlap() bool {
	p := &s.pull
	return p.gotMessage && !p.earlier.open && p.roundTrip >= farRoundTrip && p.backlog > uint64(max(p.messages, 0)) &&
		s.order == nil && s.consumer.MaxDeliver <= 0
}

// expected is about what the open request has yet to bring.
func (p *pull) expected() broker.Window {
	if !p.open {
		return broker.Window{}
	}
	return broker.Window{Messages: p.messages, Bytes: min(p.bytes, p.messages*p.lastSize)}
}

// room is how many more deliveries the route's window takes.
func (s *session) room() int {
	if s.bytes >= s.demand.Share.Bytes {
		return 0
	}
	return s.demand.Messages() - len(s.pending)
}

// unrequested is the room in the window that the open pull will not fill.
func (s *session) unrequested() broker.Window {
	return broker.Window{Messages: s.room(), Bytes: s.demand.Share.Bytes - s.bytes}.Minus(s.pull.expected())
}

// fetch opens a pull if there is room. Under load it waits until a quarter of
// the window is free, so that pulls are few; when idle any room will do.
func (s *session) fetch(idle bool) {
	if !s.canPull() {
		return
	}
	switch free := s.unrequested(); {
	case free.Messages <= 0:
	case s.pull.open && free.Bytes < s.demand.Share.Bytes/4:
	case idle && !s.pull.open, free.Messages >= s.movingWindow()/4:
		s.openPull(free.Messages, max(s.source.idlePolls.align(pullExpiry), pullExpiry/4))
	}
}

// nextPullBytes is the next pull's max_bytes: the free bytes of the window, up to the larger of pullBytes and byteLimit.
// Even a nearly full window asks for enough to bring a message like the last.
func (s *session) nextPullBytes() int {
	p := &s.pull
	if s.order != nil {
		return pullBytes
	}
	least := min(pullBytes, max(s.demand.Share.Bytes/4, 2*p.lastSize))
	return max(least, min(s.unrequested().Bytes, max(pullBytes, p.byteLimit)))
}

func (s *session) openPull(messages int, expires time.Duration) {
	p, now, bytes := &s.pull, time.Now(), s.nextPullBytes()
	if p.open {
		p.earlier = p.pullRequest
	}
	p.messages, p.bytes, p.overlapped = messages, bytes, p.open
	if s.order == nil && p.roundTrip >= farRoundTrip {
		p.messages = min(messages, 2*bytes/p.lastSize+1) // it must not take up the room of the next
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
