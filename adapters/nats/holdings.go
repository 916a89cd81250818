package nats

import (
	"context"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/engine/broker"
)

// The bodies of a consumer's replies. An empty one is an ack.
var (
	inProgress = []byte("+WPI")
	nak        = []byte("-NAK")
)

// recentAcks is how many acks a crashed server may forget without their messages being routed twice.
const recentAcks = 1 << 15

// holdings are a session's unsettled deliveries, and its latest acks.
//
// An ack is a plain publish, and is lost with its connection or its leader. So
// the latest are remembered: they are sent again after trouble, and if their
// messages come again they are acked without being routed twice.
type holdings struct {
	held  map[uint64]holding
	bytes int
	// highest is the highest sequence that has arrived.
	highest uint64

	// acked is a ring that grows up to its capacity. next is its oldest entry.
	acked    []receipt
	capacity int
	next     int

	// recent has acked positions, each at its sequence modulo the length. A server
	// saves a consumer's state late, so a crash undoes more acks than acked holds.
	// It is believed up to doubtful, the highest sequence at the last reconnection.
	recent   [recentAcks]position
	doubtful uint64
}

// receipt is the means to settle one delivery.
type receipt struct {
	at position
	// reply is empty if the server has forgotten the delivery and will make it again.
	reply string
}

type holding struct {
	receipt
	msg     *natsgo.Msg
	size    int
	touched time.Time
	// delivery is kept up to date under a delivery limit, which redeliveries of a held message use up too.
	delivery *broker.Delivery
}

func newHoldings(window int) *holdings {
	// A window of acks may be on the wire when it is cut, and another window follows.
	return &holdings{held: map[uint64]holding{}, capacity: 2*window + 16}
}

func (h *holdings) empty() bool { return len(h.held)+len(h.acked) == 0 }

// send ignores errors: each is a lost connection, and ackAgain or ack_wait makes up for it.
func (r receipt) send(c *conn, body []byte) {
	if c != nil && r.reply != "" {
		_ = c.Publish(r.reply, body)
	}
}

// admit notes a delivery, and reports whether its message is neither held nor just acked.
func (h *holdings) admit(c *conn, at position, msg *natsgo.Msg, now time.Time) (bool, error) {
	got := receipt{at, msg.Reply}
	if at.sequence <= h.highest {
		if held, ok := h.held[at.sequence]; ok {
			if held.at != at {
				return false, &broker.OutageError{Cause: broker.Missing, Err: errReplaced}
			}
			held.receipt, held.touched = got, now
			h.held[at.sequence] = held
			return false, nil
		}
		for i := range h.acked {
			if h.acked[i].at == at {
				h.acked[i] = got
				got.send(c, nil)
				return false, nil
			} else if h.acked[i].at.sequence == at.sequence {
				h.acked[i].reply = "" // it would ack this other message
			}
		}
		if at.sequence <= h.doubtful && h.recent[at.sequence%recentAcks] == at {
			h.ack(c, got)
			return false, nil
		}
	}
	h.highest = max(h.highest, at.sequence)
	h.hold(got, msg, now)
	return true, nil
}

func (h *holdings) hold(r receipt, msg *natsgo.Msg, now time.Time) {
	h.held[r.at.sequence] = holding{receipt: r, msg: msg, size: msg.Size(), touched: now}
	h.bytes += msg.Size()
}

// settle also ends the progress acks, which would cut a delay short.
func (h *holdings) settle(c *conn, s broker.Settlement) {
	held, ok := h.held[s.Tag]
	if !ok {
		return
	}
	h.release(s.Tag)
	if s.Action != broker.Ack {
		held.send(c, fmt.Appendf(nil, `%s {"delay":%d}`, nak, s.Delay))
		return
	}
	h.ack(c, held.receipt)
}

func (h *holdings) release(sequence uint64) {
	h.bytes -= h.held[sequence].size
	delete(h.held, sequence)
}

func (h *holdings) ack(c *conn, r receipt) {
	r.send(c, nil)
	h.recent[r.at.sequence%recentAcks] = r.at
	if len(h.acked) < h.capacity {
		h.acked = append(h.acked, r)
		return
	}
	h.acked[h.next] = r
	h.next = (h.next + 1) % h.capacity
}

// keepAlive restarts the ack timer of every delivery that has been quiet for a while.
func (h *holdings) keepAlive(c *conn, now time.Time, quiet time.Duration) {
	if c == nil {
		return
	}
	for sequence, held := range h.held {
		if now.Sub(held.touched) >= quiet {
			held.send(c, inProgress)
			held.touched = now
			h.held[sequence] = held
		}
	}
}

// rewind forgets the replies for deliveries that a restarted server does not
// remember making. Older servers take an ack for one as an order to skip ahead.
func (h *holdings) rewind(delivered uint64) {
	h.doubtful = h.highest
	for sequence, held := range h.held {
		if sequence > delivered {
			held.reply = ""
			h.held[sequence] = held
		}
	}
	for i := range h.acked {
		if h.acked[i].at.sequence > delivered {
			h.acked[i].reply = ""
		}
	}
}

func (h *holdings) ackAgain(c *conn) {
	for _, r := range h.acked {
		r.send(c, nil)
	}
}

// nakAll gives back what is held, and waits until the server has acted on every
// settlement. It takes them in order, so an answer to the last vouches for all.
func (h *holdings) nakAll(ctx context.Context, c *conn) {
	var last receipt
	var body []byte
	for _, r := range h.acked {
		if r.reply != "" {
			last = r
		}
	}
	for _, held := range h.held {
		if held.reply != "" {
			if body != nil {
				last.send(c, body)
			}
			last, body = held.receipt, nak
		}
	}
	if last.reply != "" {
		_, _ = c.RequestWithContext(ctx, last.reply, body) // failing that, ack_wait runs out
	}
}
