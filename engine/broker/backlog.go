package broker

import (
	"context"
	"fmt"

	"wasmrouter/engine/config"
)

// BacklogBroker is a Broker whose queues or streams `router move` can read.
type BacklogBroker interface {
	// Backlog returns what the route's source holds.
	Backlog(route *config.Route) Backlog
}

// Backlog is the messages that a queue, a stream or a file holds at one moment. Unlike a Source it is
// read once, needs no store and keeps nothing on the broker. One goroutine may Fetch while another Settles.
type Backlog interface {
	// Open counts the messages, and takes none. With checkCopies, it fails if its Keeping is ByCopy and the queue would take no copy.
	Open(ctx context.Context, checkCopies bool) (BacklogInfo, error)
	// Fetch returns the next messages, at most so many, even with an error. That is io.EOF after the last.
	Fetch(ctx context.Context, most int) ([]*Delivery, error)
	// Settle takes the tags of fetched messages. A queue forgets the moved ones, and still has the kept ones after Close.
	Settle(ctx context.Context, moved, kept []uint64) error
	// Close follows the settling of all that was fetched. Its error may hold an *AtRiskError.
	Close(ctx context.Context) error
}

// BacklogInfo describes a Backlog that is open.
type BacklogInfo struct {
	Messages uint64
	Keeping  Keeping
	// DeliveryLimit says why Keeping is not InPlace, as a sentence for the operator.
	DeliveryLimit string
	// Warnings are for the operator.
	Warnings []string
}

// Keeping is what happens to a message that was fetched, and stays in its backlog.
type Keeping uint8

const (
	// InPlace costs the message nothing.
	InPlace Keeping = iota
	// AtCostOfDelivery uses up one of its deliveries. A message that has none to spare is kept by a copy.
	AtCostOfDelivery
	// ByCopy replaces it with a copy at the tail of its queue, so that the order stays only if all are fetched.
	ByCopy
)

// QueueBroker is a Broker that has queues.
type QueueBroker interface {
	// LengthOf returns nil if the broker may not report the queue's length as it is at that moment.
	LengthOf(ctx context.Context, queue string) MeasureQueue
}

// MeasureQueue asks the broker about one queue.
type MeasureQueue func(ctx context.Context) (QueueLength, error)

// QueueLength counts a queue's messages that no consumer holds, and its consumers.
type QueueLength struct{ Ready, Consumers int }

// AtRiskError has kept messages that their queue may have dropped when it got them back.
type AtRiskError struct{ Deliveries []*Delivery }

func (e *AtRiskError) Error() string {
	return fmt.Sprintf("the queue took no copy of %d of the messages that stay in it, and its delivery limit may have dropped them", len(e.Deliveries))
}
