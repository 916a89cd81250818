package source

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/engine/broker"
)

// orderedFlow is the flow of an ordered route. Its deliveries go back only all together, when the channel closes:
//
//   - It cancels a consumer only when that has no credit left, because a quorum queue takes back what is on its way
//     to a cancelled consumer. The credit is the prefetch less the deliveries that are not acked.
//   - It meets a limit below the prefetch by withholding acks.
//   - While the route has deliveries, the queue counts a consumer, so the next owner can tell when they are back.
type orderedFlow struct {
	*session
	// unacked counts the deliveries that use the present consumer's credit.
	unacked int
	// withheld are the settlements that have not been sent, oldest first. Their tags are still in unsettled.
	withheld []broker.Settlement
	// returned is set until the messages that earlier sessions gave back have all been passed on.
	returned *returnedMessages
	stop     stopState
	// arrivedAt is when the last delivery came.
	arrivedAt time.Time
	// shrinkUntil ends the one try to replace a consumer whose prefetch is above in_flight. It is zero before that try.
	shrinkUntil time.Time
}

// stopState is how far a flow has come with Demand.Stop.
type stopState uint8

const (
	notStopping stopState = iota
	// awaitingLast passes on the deliveries that are on their way.
	awaitingLast
	// stopped has reported Exhausted. A delivery that still comes stays here, and goes back with the channel.
	stopped
)

// idleTime is how long a consumer with credit must get nothing for its queue to count as empty.
const idleTime = time.Second

// shrinkWait is how long a session sends no ack, so that its window empties and a smaller prefetch can follow. A stuck key can outlast that.
const shrinkWait = time.Second

func newOrderedFlow(s *session) *orderedFlow {
	f := &orderedFlow{session: s}
	// A classic queue puts each message back in its place, and a single message has no other to change places with.
	if s.settings.kind == quorumQueue && s.source.rules.InFlight > 1 {
		f.returned = &returnedMessages{}
	}
	return f
}

// credit is the most that the broker can still send without an ack, including what is on its way.
func (f *orderedFlow) credit() int { return f.prefetch - f.unacked }

// inRoute counts the deliveries that the route has yet to settle.
func (f *orderedFlow) inRoute() int { return len(f.unsettled) - len(f.withheld) }

// allowed is how many deliveries the route may have now.
func (f *orderedFlow) allowed() int {
	if f.demand.Stop || f.bytes >= broker.WindowBytes {
		return 0
	}
	return f.window()
}

func (f *orderedFlow) onDelivery(d *amqp.Delivery) error {
	if skipped := f.skippedBefore(d.DeliveryTag); len(skipped) > 0 {
		return fmt.Errorf("%d deliveries from queue %q did not arrive, and later ones must not overtake them", len(skipped), f.source.conf.Queue)
	}
	if f.afterRequeue {
		// This is a classic queue and the prefetch is 1, so the next delivery is the head of the queue.
		f.afterRequeue = false
		return f.requeue(d.DeliveryTag)
	}
	delivery := f.decode(d)
	f.add(d.DeliveryTag, delivery.Message.Size())
	f.unacked++
	f.arrivedAt = time.Now()
	switch {
	case f.stop == stopped:
	case f.returned != nil:
		f.collect(delivery, deliveryCount(d))
	default:
		f.Deliver(delivery)
	}
	return nil
}

func (f *orderedFlow) onSettlement(settlement broker.Settlement) error {
	f.forgetSize(settlement.Tag)
	f.withheld = append(f.withheld, settlement)
	return nil
}

func (f *orderedFlow) adjust(atTick bool) error {
	if f.cancelNow != nil && f.credit() == 0 {
		f.cancelNow()
	}
	switch {
	case f.call != nil:
		return nil // an ack would give credit to a consumer that is being cancelled
	case f.state != consumerActive:
		return f.adjustWithoutConsumer()
	case f.isCollecting():
		f.continueCollecting(atTick)
		return nil
	case f.demand.Stop && f.stop != stopped:
		f.continueStopping()
		if f.call != nil {
			return nil
		}
	}
	switch {
	case f.credit() > 0:
	case f.inRoute() == 0 && f.allowed() < f.prefetch:
		f.cancel()
		return nil
	case f.prefetch > f.source.rules.InFlight && f.mayWaitToShrink():
		return nil
	case f.needsLargerPrefetch(), atTick && f.isStalled():
		f.changePrefetch(f.bestPrefetch())
		return nil
	}
	return f.release(f.dueSettlements(atTick))
}

// mayWaitToShrink starts the try if it is the first call. Collecting returned messages can leave a prefetch
// above in_flight. That many acks would then always be withheld, and a crash would repeat their messages.
func (f *orderedFlow) mayWaitToShrink() bool {
	if f.shrinkUntil.IsZero() {
		f.shrinkUntil = time.Now().Add(shrinkWait)
	}
	return time.Now().Before(f.shrinkUntil)
}

// isStalled reports whether stuck deliveries have all the credit of a prefetch that leaves room in the window.
func (f *orderedFlow) isStalled() bool {
	return len(f.withheld) == 0 && f.inRoute() < f.allowed() && time.Since(f.arrivedAt) > connection.PollInterval
}

// dueSettlements returns how many of the withheld settlements to send now.
func (f *orderedFlow) dueSettlements(atTick bool) int {
	free := 0 // those for an earlier consumer give no credit
	for free < len(f.withheld) && f.withheld[free].Tag <= f.startTag {
		free++
	}
	switch {
	case atTick && f.credit() > 0 && time.Since(f.arrivedAt) > idleTime:
		return len(f.withheld) // nothing is coming that would use up the credit
	case f.needsLargerPrefetch():
		return free // the credit must run out first
	case atTick, len(f.withheld) >= f.credit():
		// Acks wait for each other only while the broker has more credit than they would give it, however little room stuck keys leave.
		return min(len(f.withheld), free+max(0, f.allowed()-f.inRoute()-f.credit()))
	default:
		return 0
	}
}

// adjustWithoutConsumer starts a consumer with a prefetch of 1, which its first delivery uses up, so that it can be changed at once.
func (f *orderedFlow) adjustWithoutConsumer() error {
	if f.endErr != nil && f.isCollecting() {
		return f.endErr
	}
	if err := f.release(len(f.withheld)); err != nil {
		return err
	}
	switch {
	case f.endErr != nil:
	case f.demand.Stop:
		f.stop = stopped
		f.Report(broker.Exhausted{})
	case f.allowed() > 0:
		f.consume(1)
	}
	return nil
}

// continueStopping reports Exhausted once the credit is used up, or the queue has nothing more to send.
func (f *orderedFlow) continueStopping() {
	if f.stop != notStopping || f.credit() == 0 {
		f.stop = stopped
		f.Report(broker.Exhausted{})
		return
	}
	delay, cancelNow := context.WithTimeout(context.Background(), maxCancelDelay)
	f.stop, f.cancelNow = awaitingLast, cancelNow
	f.call = f.conn.Start(func() error {
		defer cancelNow()
		f.source.awaitEmpty(delay)
		f.awaitQuietPeriod(delay)
		return nil
	})
}

// bestPrefetch is the prefetch with which the next consumer would fill the window.
func (f *orderedFlow) bestPrefetch() int {
	if f.settings.kind == quorumQueue {
		return f.allowed()
	}
	return f.allowed() - f.inRoute()
}

func (f *orderedFlow) needsLargerPrefetch() bool { return f.bestPrefetch() > f.prefetch+f.prefetch/8 }

// changePrefetch replaces a consumer that has no credit.
//
// A quorum queue returns each consumer's deliveries in order, but takes the consumers in any order. So the next
// has the same tag, which makes it the same consumer, and its prefetch includes the deliveries that it already has.
// A classic queue does not count a cancelled consumer, so there the next one starts first.
func (f *orderedFlow) changePrefetch(prefetch int) {
	tag := f.consumerTag()
	cancel := func() error { return f.ch.Cancel(tag, false) }
	var first, second func() error
	if f.settings.kind == quorumQueue {
		first, second = cancel, f.prepareConsume(prefetch)
	} else {
		f.consumersStarted++
		f.startTag, f.unacked = f.lastTag, 0
		first, second = f.prepareConsume(prefetch), cancel
	}
	f.call = f.conn.Start(func() error {
		if err := first(); err != nil {
			return err
		}
		return second()
	})
}

// cancel ends a consumer that has no credit, and whose deliveries the route has all settled.
func (f *orderedFlow) cancel() {
	tag := f.consumerTag()
	f.state, f.deliveries = consumerCancelling, nil
	f.call = f.conn.Start(func() error {
		f.beforeConsumerEnds(context.Background())
		return f.ch.Cancel(tag, false)
	})
}

// release sends the n oldest settlements.
func (f *orderedFlow) release(n int) error {
	if n <= 0 {
		return nil
	}
	for _, settlement := range f.withheld[:n] {
		if settlement.Tag > f.startTag {
			f.unacked--
		}
		if err := f.settle(settlement); err != nil {
			return err
		}
	}
	f.withheld = f.withheld[n:]
	return f.sendAcks(f.ch)
}

// beforeLastAcks cancels the consumer if that is safe, so that the acks bring no more deliveries.
func (f *orderedFlow) beforeLastAcks() error {
	if f.state == consumerActive && f.credit() == 0 && f.inRoute() == 0 {
		if err := f.ch.Cancel(f.consumerTag(), false); err != nil {
			return err
		}
	}
	return f.release(len(f.withheld))
}
