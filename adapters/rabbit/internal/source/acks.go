package source

import (
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// While a quorum queue has 32 of a channel's commands to write, the broker keeps further
// acks back, and drops them if the channel is closed. AMQP cannot ask whether it has any.
const (
	// ackGrace is how long a channel stays open after an ack.
	ackGrace = 500 * time.Millisecond
	// burstGrace is how long it stays open after burstSize single acks at once.
	burstGrace = 2 * time.Second
	burstSize  = 16
)

// pendingAcks tracks a channel's deliveries, so that settled ones can be acked together.
type pendingAcks struct {
	// unsettled has the deliveries that may not be acked yet, by tag, and bytes is the sum of their sizes.
	unsettled map[uint64]unsettledDelivery
	bytes     int
	// lastTag is the highest tag that has arrived. No tag below lowestUnsettled is unsettled.
	lastTag, lowestUnsettled uint64
	// toAck are settled, and their ack has not been sent.
	toAck []uint64
	// sentAt is when the last ack or reject was sent, and burstAt when the last burst was.
	sentAt, burstAt time.Time
}

type unsettledDelivery struct {
	size    int
	arrived time.Time
}

func newPendingAcks() *pendingAcks {
	return &pendingAcks{unsettled: map[uint64]unsettledDelivery{}, lowestUnsettled: 1}
}

// skippedBefore notes the arrival of a tag, and returns those before it that never
// arrived. They must be requeued, or a multiple ack would cover them.
func (p *pendingAcks) skippedBefore(tag uint64) []uint64 {
	var skipped []uint64
	for missing := p.lastTag + 1; missing < tag; missing++ {
		skipped = append(skipped, missing)
	}
	p.lastTag = tag
	return skipped
}

func (p *pendingAcks) add(tag uint64, size int) {
	p.unsettled[tag] = unsettledDelivery{size: size, arrived: time.Now()}
	p.bytes += size
}

func (p *pendingAcks) remove(tag uint64) {
	p.bytes -= p.unsettled[tag].size
	delete(p.unsettled, tag)
}

// forgetSize takes a delivery out of bytes, though its tag stays unsettled.
func (p *pendingAcks) forgetSize(tag uint64) {
	d := p.unsettled[tag]
	p.bytes -= d.size
	p.unsettled[tag] = unsettledDelivery{arrived: d.arrived}
}

func (p *pendingAcks) queueAck(tag uint64) {
	p.remove(tag)
	p.toAck = append(p.toAck, tag)
}

func (p *pendingAcks) reject(ch *amqp.Channel, tag uint64) error {
	p.remove(tag)
	p.sentAt = time.Now()
	return ch.Reject(tag, false)
}

// hasUnacked reports whether the broker waits for the acks of at least n deliveries after a tag.
func (p *pendingAcks) hasUnacked(n int, after uint64) bool {
	if len(p.unsettled)+len(p.toAck) < n {
		return false
	}
	for _, tag := range slices.AppendSeq(slices.Clip(p.toAck), maps.Keys(p.unsettled)) {
		if tag > after {
			n--
		}
	}
	return n <= 0
}

func (p *pendingAcks) advanceLowest() {
	for ; p.lowestUnsettled <= p.lastTag; p.lowestUnsettled++ {
		if _, ok := p.unsettled[p.lowestUnsettled]; ok {
			return
		}
	}
}

// oldestAge returns how long the oldest delivery has been unsettled, or 0 if there is none.
func (p *pendingAcks) oldestAge() time.Duration {
	p.advanceLowest()
	if d, ok := p.unsettled[p.lowestUnsettled]; ok {
		return time.Since(d.arrived)
	}
	return 0
}

// sendAcks sends one multiple ack for the tags below the first unsettled delivery, and single acks for those above it.
func (p *pendingAcks) sendAcks(ch *amqp.Channel) error {
	if len(p.toAck) == 0 {
		return nil
	}
	p.advanceLowest()
	p.sentAt = time.Now()
	var multiple, singles uint64
	for _, tag := range p.toAck {
		if tag < p.lowestUnsettled {
			multiple = max(multiple, tag)
			continue
		}
		if err := ch.Ack(tag, false); err != nil {
			return err
		}
		singles++
	}
	if singles >= burstSize {
		p.burstAt = p.sentAt
	}
	p.toAck = p.toAck[:0]
	if multiple == 0 {
		return nil
	}
	return ch.Ack(multiple, true)
}

// graceLeft is how long the channel must stay open for the broker to write the acks that were sent.
func (p *pendingAcks) graceLeft() time.Duration {
	return max(ackGrace-time.Since(p.sentAt), burstGrace-time.Since(p.burstAt))
}
