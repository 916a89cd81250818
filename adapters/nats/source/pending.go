package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// The bodies of a consumer's replies. An empty one is an ack.
var (
	inProgress = []byte("+WPI")
	nak        = []byte("-NAK")
)

// pendingAcks has a session's unsettled deliveries, and its latest acks.
//
// An ack is a plain publish, and is lost with its connection or its leader. So
// the latest are remembered: they are sent again when they may have been lost, and if their
// messages come again they are acked without being routed twice.
type pendingAcks struct {
	pending map[uint64]pendingAck
	bytes   int
	// highest is the highest sequence that has arrived.
	highest uint64

	// acked is a ring that grows up to its capacity. next is its oldest entry.
	acked    []ackHandle
	capacity int
	next     int

	// A server saves a consumer's state late, so a crash undoes more acks than acked has.
	// recent is consulted only up to recentThrough, the highest sequence at the last reconnection.
	recent        recentAcks
	recentThrough uint64
}

// ackHandle is what is needed to settle one delivery.
type ackHandle struct {
	at natsconn.Position
	// reply is empty if the server has forgotten the delivery and will make it again.
	reply string
}

type pendingAck struct {
	ackHandle
	msg        *natsgo.Msg
	size       int
	arrivedAt  time.Time
	progressAt time.Time
	// delivery is kept up to date under a delivery limit, which redeliveries of a pending message use up too.
	delivery *broker.Delivery
}

func newPendingAcks(window int) *pendingAcks {
	p := &pendingAcks{pending: map[uint64]pendingAck{}}
	p.rememberAcksFor(window)
	return p
}

// rememberAcksFor makes room for a window of acks that may be on the wire when it is cut, and for another window that follows.
func (p *pendingAcks) rememberAcksFor(window int) {
	if capacity := 2*window + 16; capacity > p.capacity {
		p.acked, p.next, p.capacity = slices.Concat(p.acked[p.next:], p.acked[:p.next]), 0, capacity
	}
}

func (p *pendingAcks) empty() bool { return len(p.pending)+len(p.acked) == 0 }

// send ignores errors: each is a lost connection, and resendAcks or ack_wait makes up for it.
func (h ackHandle) send(c *natsconn.Conn, body []byte) {
	if c != nil && h.reply != "" {
		_ = c.Publish(h.reply, body)
	}
}

// track notes a delivery, and reports whether its message is neither pending nor just acked.
func (p *pendingAcks) track(c *natsconn.Conn, at natsconn.Position, msg *natsgo.Msg, now time.Time) (bool, error) {
	got := ackHandle{at, msg.Reply}
	if at.Sequence <= p.highest {
		if pending, ok := p.pending[at.Sequence]; ok {
			if pending.at != at {
				return false, &broker.OutageError{Cause: broker.Missing, Err: errReplaced}
			}
			pending.ackHandle, pending.progressAt = got, now
			p.pending[at.Sequence] = pending
			return false, nil
		}
		for i := range p.acked {
			if p.acked[i].at == at {
				p.acked[i] = got
				got.send(c, nil)
				return false, nil
			}
			if p.acked[i].at.Sequence == at.Sequence {
				p.acked[i].reply = "" // it would ack this other message
			}
		}
		if at.Sequence <= p.recentThrough && p.recent.has(at) {
			p.ack(c, got)
			return false, nil
		}
	}
	p.highest = max(p.highest, at.Sequence)
	p.add(got, msg, now)
	return true, nil
}

func (p *pendingAcks) add(handle ackHandle, msg *natsgo.Msg, now time.Time) {
	p.pending[handle.at.Sequence] = pendingAck{ackHandle: handle, msg: msg, size: msg.Size(), arrivedAt: now, progressAt: now}
	p.bytes += msg.Size()
}

// settle also ends the progress acks, which would cut a delay short.
func (p *pendingAcks) settle(c *natsconn.Conn, s broker.Settlement) {
	pending, ok := p.pending[s.Tag]
	if !ok {
		return
	}
	p.remove(s.Tag)
	if s.Action != broker.Ack {
		pending.send(c, fmt.Appendf(nil, `%s {"delay":%d}`, nak, s.Delay))
		return
	}
	p.ack(c, pending.ackHandle)
}

func (p *pendingAcks) remove(sequence uint64) {
	p.bytes -= p.pending[sequence].size
	delete(p.pending, sequence)
}

func (p *pendingAcks) ack(c *natsconn.Conn, handle ackHandle) {
	handle.send(c, nil)
	p.recent.add(handle.at)
	if len(p.acked) < p.capacity {
		p.acked = append(p.acked, handle)
		return
	}
	p.acked[p.next] = handle
	p.next = (p.next + 1) % p.capacity
}

// sendProgress restarts the ack timer of every delivery that has had no progress ack for an interval.
func (p *pendingAcks) sendProgress(c *natsconn.Conn, now time.Time, interval time.Duration) {
	if c == nil {
		return
	}
	for sequence, pending := range p.pending {
		if now.Sub(pending.progressAt) >= interval {
			pending.send(c, inProgress)
			pending.progressAt = now
			p.pending[sequence] = pending
		}
	}
}

// forgetRepliesAbove forgets the replies for deliveries that a restarted server does not
// remember making. Older servers take an ack for one as an order to skip ahead.
func (p *pendingAcks) forgetRepliesAbove(delivered uint64) {
	p.recentThrough = p.highest
	for sequence, pending := range p.pending {
		if sequence > delivered {
			pending.reply = ""
			p.pending[sequence] = pending
		}
	}
	for i := range p.acked {
		if p.acked[i].at.Sequence > delivered {
			p.acked[i].reply = ""
		}
	}
}

func (p *pendingAcks) resendAcks(c *natsconn.Conn) {
	for _, handle := range p.acked {
		handle.send(c, nil)
	}
}

// nakAll naks every pending delivery, and waits until the server has acted on every
// settlement. It takes them in order, so an answer to the last confirms them all.
func (p *pendingAcks) nakAll(ctx context.Context, c *natsconn.Conn) {
	var last ackHandle
	var body []byte
	for _, handle := range p.acked {
		if handle.reply != "" {
			last = handle
		}
	}
	for _, pending := range p.pending {
		if pending.reply != "" {
			if body != nil {
				last.send(c, body)
			}
			last, body = pending.ackHandle, nak
		}
	}
	if last.reply != "" {
		_, _ = c.RequestWithContext(ctx, last.reply, body) // failing that, ack_wait runs out
	}
}
