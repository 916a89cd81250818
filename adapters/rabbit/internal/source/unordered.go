package source

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// maxResizeWait bounds how long acks are withheld for a change of share.
const maxResizeWait = time.Second

// unorderedFlow is the flow of a route that keeps no order. It is free to cancel its consumer and to requeue a delivery.
type unorderedFlow struct{ *session }

func (s unorderedFlow) adjust(atTick bool) error {
	s.adjustConsumer(atTick)
	if !s.acksDue(atTick) {
		return nil
	}
	return s.sendAcks(s.ch)
}

func (s unorderedFlow) onSettlement(settlement broker.Settlement) error { return s.settle(settlement) }
func (s unorderedFlow) beforeLastAcks() error                           { return nil }
func (s unorderedFlow) end() bool                                       { return false }

func (s unorderedFlow) onDelivery(d *amqp.Delivery) error {
	// The library drops a delivery that comes just after its consumer's end.
	for _, tag := range s.skippedBefore(d.DeliveryTag) {
		if err := s.requeue(tag); err != nil {
			return err
		}
	}
	delivery := s.decode(d)
	delivery.RoundTrip = s.roundTrip
	size := delivery.Message.Size()
	// Prefetch counts messages, so a run of large ones overruns the byte window
	// before the cancel takes effect. Those with deliveries to spare go back.
	if s.state != consumerActive && s.bytes > 2*s.byteWindow() && (!delivery.Limited || delivery.DeliveriesLeft > 2 && !delivery.LimitUnknown) {
		return s.requeue(d.DeliveryTag)
	}
	s.add(d.DeliveryTag, size)
	s.Deliver(delivery)
	return nil
}

// adjustConsumer starts or cancels the consumer to match the demand. Until the tick
// it waits for deliveries to be settled, so that the next consumer gets the whole window.
func (s unorderedFlow) adjustConsumer(atTick bool) {
	switch {
	case s.state == consumerCancelling:
		s.cancelIfReady()
	case s.state == consumerActive && s.shouldCancel():
		s.cancel()
	case s.state == consumerActive:
		s.fitToShare()
	case s.state != consumerNone, s.endErr != nil:
	case s.demand.Stop:
		s.Report(broker.Exhausted{})
	case s.window() > len(s.unsettled) && s.bytes < s.demand.Share.Bytes && (len(s.unsettled) == 0 || atTick):
		s.consume(s.window() - len(s.unsettled))
	}
}

// shouldCancel reports whether the prefetch is too large or much too small. It leaves to fitToShare whatever a share has caused.
func (s unorderedFlow) shouldCancel() bool {
	switch {
	case s.prefetch > s.demand.Limit:
		return true
	case s.overByteWindow():
		return len(s.unsettled) > 1
	default:
		return !s.resizedForShare && s.gainsByRestart(min(s.window(), s.windowWithin(s.startShare)))
	}
}

// gainsByRestart wants half as much again as the prefetch, and that earlier consumers' deliveries do not take that room.
func (s unorderedFlow) gainsByRestart(window int) bool {
	return window > s.prefetch+s.prefetch/2 && (s.lowestUnsettled > s.startTag || window-len(s.unsettled) > 2*s.prefetch)
}

// fitToShare replaces a consumer whose prefetch does not suit the route's share. Shares change often, so it never risks
// a message's delivery count for one: it withholds acks, and cancels only if the prefetch then runs out within maxResizeWait.
func (s unorderedFlow) fitToShare() {
	window := s.window()
	tooLarge := s.prefetch > window+window/2 && (s.demand.Share != s.startShare || s.bytes > 2*s.demand.Share.Bytes)
	switch {
	case !tooLarge && !s.gainsByRestart(window):
		s.resizingSince = time.Time{}
	case s.resizingSince.IsZero() && tooLarge && len(s.unsettled) <= window:
		// The route does not use more than its share.
	case s.hasUnacked(s.prefetch, s.startTag):
		s.resizedForShare = true
		s.cancel()
	case s.resizingSince.IsZero():
		// Light traffic would not use up the prefetch, and its acks need not wait.
		if tooLarge || len(s.unsettled)+len(s.toAck) >= s.prefetch/4 {
			s.resizingSince = time.Now()
		}
	case time.Since(s.resizingSince) > maxResizeWait:
		s.resizingSince = time.Time{} // the acks go now, and the next event may begin another try
	}
}

// byteWindow is never less than broker.WindowBytes, however small the share. A session that is far above it cancels at once, which can cost deliveries.
func (s unorderedFlow) byteWindow() int {
	return max(broker.WindowBytes, s.startShare.Bytes, s.demand.Share.Bytes)
}

func (s unorderedFlow) overByteWindow() bool { return s.bytes > s.byteWindow()+s.byteWindow()/2 }

// cancel ends the consumer in the background, and the session sends no ack meanwhile.
//
// A quorum queue takes back what is on its way to a cancelled consumer, and counts
// that as a delivery. So the cancel waits until nothing is on its way: the prefetch
// is used up, or the queue is empty. The last cancel also waits for a pause in the deliveries.
func (s unorderedFlow) cancel() {
	delay, cancelNow := context.WithTimeout(context.Background(), maxCancelDelay)
	s.state, s.cancelNow, s.resizingSince = consumerCancelling, cancelNow, time.Time{}
	s.cancelIfReady()
	tag, last := s.consumerTag(), s.demand.Stop
	s.call = s.conn.Start(func() error {
		defer cancelNow()
		if last {
			s.awaitQuietPeriod(delay)
		}
		s.source.awaitEmpty(delay)
		s.beforeConsumerEnds(context.Background())
		return s.ch.Cancel(tag, false)
	})
}

// cancelIfReady ends the wait before a cancel if the prefetch is used up, or if waiting would take too much memory.
func (s unorderedFlow) cancelIfReady() {
	if s.hasUnacked(s.prefetch, s.startTag) || s.overByteWindow() {
		s.cancelNow()
	}
}

// acksDue batches acks while the window is busy, since each costs a quorum
// queue a write and a delivery of its own. They wait no longer than the next tick.
func (s unorderedFlow) acksDue(atTick bool) bool {
	switch {
	case s.state == consumerCancelling, s.state == consumerActive && !s.resizingSince.IsZero():
		return false // the broker would use the room to send more
	case s.demand.Stop:
		return atTick || len(s.unsettled) == 0 // few ack frames, so that the broker has none waiting when the channel closes
	default:
		return atTick || len(s.unsettled) <= s.prefetch/8 || len(s.toAck) >= s.prefetch/4
	}
}
