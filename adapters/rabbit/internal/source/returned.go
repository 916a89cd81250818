package source

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
)

// A quorum queue delivers the messages that it has taken back before all others, but in the order in which they came
// back. If it has 1 to 5 back, and a session takes 1 and 2 and then ends, the next gets 3, 4, 5, 1, 2.
//
// As long as each session takes from the front and gives all back at once, an older message has either been delivered more
// often than a younger one, or as often and comes before it. So an ordered session collects all the returned messages,
// whatever its limit, and a stable sort by their delivery counts restores the order.

const (
	// maxReturned and maxReturnedBytes end the collecting, the second only once in_flight is passed too.
	// More than that was not left by an ordered route, and so has no order to restore.
	maxReturned      = math.MaxUint16 // the largest prefetch
	maxReturnedBytes = 4 * broker.WindowBytes
	// returnedWait is how long a message that the queue has counted may take to arrive. It may have expired instead.
	returnedWait = 5 * time.Second
)

// returnedMessages has what a session has collected.
type returnedMessages struct {
	held []returnedMessage
	// counts yields the answer to the count of the queue that was asked for last, and is nil once that is read.
	counts chan amqp.Queue
}

type returnedMessage struct {
	*broker.Delivery
	count int
}

// isCollecting reports whether a returned message has arrived, and more may follow.
func (f *orderedFlow) isCollecting() bool {
	return f.returned != nil && f.unacked > 0 && f.stop != stopped
}

func (f *orderedFlow) collect(d *broker.Delivery, count int) {
	if d.IsFinal() && f.settings.limitOrigin == limitSeen {
		f.Deliver(d) // no message can have a higher count, and a crash would lose this one
	} else {
		f.returned.held = append(f.returned.held, returnedMessage{d, count})
	}
	if !d.Redelivered {
		f.passReturned(func(*broker.Delivery) bool { return true })
	}
}

// continueCollecting counts the queue when the credit is used up, and then asks for more or finishes.
func (f *orderedFlow) continueCollecting(atTick bool) {
	r := f.returned
	if r.counts == nil {
		if f.credit() == 0 || atTick && time.Since(f.arrivedAt) > returnedWait {
			f.countQueue()
		}
		return
	}
	queue := <-r.counts
	r.counts = nil
	switch {
	case queue.Consumers == 0: // a queue that is slow to answer is reported as empty and unused, so the next tick asks again
	case queue.Messages == 0, f.unacked == maxReturned, f.unacked > f.source.rules.InFlight && f.bytes > maxReturnedBytes:
		f.passReturned(func(*broker.Delivery) bool { return true })
	case f.credit() == 0:
		f.changePrefetch(f.prefetch + min(f.nextStep(), queue.Messages, maxReturned-f.prefetch))
	}
}

func (f *orderedFlow) countQueue() {
	counts := make(chan amqp.Queue, 1)
	f.returned.counts = counts
	f.call = f.conn.Start(func() error {
		queue, err := f.source.client.QueueCounts(context.Background(), f.source.conf.Queue)
		counts <- queue
		return err
	})
}

// nextStep is how many more messages to ask for. Those that turn out to be new are returned
// messages too after another crash, so the steps are small beyond in_flight and the byte window.
func (f *orderedFlow) nextStep() int {
	inFlight := f.source.rules.InFlight
	step := min(f.unacked, inFlight-f.unacked)
	if step <= 0 {
		step = (f.unacked - inFlight) / 4
	}
	return max(1, min(step, (broker.WindowBytes-f.bytes)/int(max(f.source.typicalSize.Load(), 1))))
}

// passReturned ends the collecting, and gives the route the chosen messages, oldest first.
func (f *orderedFlow) passReturned(chosen func(*broker.Delivery) bool) {
	held := f.returned.held
	f.returned = nil
	slices.SortStableFunc(held, func(a, b returnedMessage) int { return cmp.Compare(b.count, a.count) })
	for _, m := range held {
		if chosen(m.Delivery) {
			f.Deliver(m.Delivery)
		}
	}
}

// end passes on the collected messages that the queue will not deliver again, so that the route parks them.
func (f *orderedFlow) end() (unseen bool) {
	if !f.isCollecting() {
		return false
	}
	f.passReturned((*broker.Delivery).IsFinal)
	return f.settings.limited
}
