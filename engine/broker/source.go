package broker

import (
	"context"
	"time"
)

// Source is a stream or a queue that a route reads.
type Source interface {
	Endpoint
	// Open prepares the source and starts a session, with a limit of 0.
	Open(ctx context.Context) (Session, error)
	// RetryQueues returns the queues in which the source's retries wait. It is nil for a
	// source that can redeliver after a delay, whose deliveries have a ProgressKey.
	// The caller closes it.
	RetryQueues() RetryQueues
	// Maintain keeps the broker from deleting what the source needs, whether or not a session is open, until ctx ends.
	Maintain(ctx context.Context)
	// Backlog counts the messages that have not been delivered yet.
	Backlog(ctx context.Context) (uint64, error)
	// Retrying counts the messages that wait for a retry.
	Retrying(ctx context.Context) (uint64, error)
}

// Retrier keeps what a message has achieved until its next attempt.
type Retrier interface {
	// Schedule is confirmed once the delivery can be settled, and the message will come back with p after the delay.
	Schedule(ctx context.Context, d *Delivery, p Progress, delay time.Duration) Evidence
}

// RetryQueues is a Retrier that publishes a copy of the message, so that the original can be acked.
type RetryQueues interface {
	Retrier
	// Close releases its channel. Schedule opens another.
	Close()
}

// Session is a period in which deliveries can be settled. When it ends, the broker takes back every delivery that was not.
//
// A session of an ordered route delivers the source's unacked messages in their order, beginning with the
// oldest, and never passes over one, whoever held it before. It may deliver more than its limit to do so.
//
// Adapters get an implementation from [NewSessionQueue].
type Session interface {
	// Receive waits for the next event. It fails only if ctx ends.
	Receive(ctx context.Context) (SessionEvent, error)
	// SetDemand says how much to ask of the broker. It does not block.
	SetDemand(d Demand)
	// Settle does not block, and does not keep the slice.
	Settle(batch []Settlement)
	// Close sends the settlements that it still has, and gives the other deliveries back.
	Close(ctx context.Context)
}

// Demand is how much a session may ask of its broker.
type Demand struct {
	// Limit is how many deliveries may be unsettled at once.
	Limit int
	// Share is what the route may hold in memory. It changes with the load of other routes, so a
	// source need not meet a lower one until it uses more, and must not give deliveries back for it.
	Share Window
	// Stop ends the flow for good. The session passes on what the broker had already sent, and then reports Exhausted.
	Stop bool
	// KeepLock asks an ordered route's source to keep other replicas out even after the session has ended. They would retry a message too soon.
	KeepLock bool
}

// Messages is how many deliveries both the limit and the share allow.
func (d Demand) Messages() int { return min(d.Limit, d.Share.Messages) }

// SessionEvent is one of Received, DeliveredAgain, Interrupted, Recovered, Exhausted and Ended.
type SessionEvent interface{ sessionEvent() }

type (
	// Received has new deliveries, in the broker's order.
	Received struct{ Deliveries []*Delivery }
	// DeliveredAgain says that the broker has redelivered a message that is still unsettled, which used up a delivery.
	DeliveredAgain struct {
		Tag            uint64
		DeliveriesLeft int
	}
	// Interrupted says that the broker is out of reach. The deliveries can still be settled.
	Interrupted struct{ Err error }
	// Recovered follows Interrupted.
	Recovered struct{}
	// Exhausted says that no more deliveries will come, and that the session waits for settlements.
	Exhausted struct{}
	// Ended is the last event. The unsettled deliveries have gone back to the broker.
	Ended struct{ Err error }
)

func (Received) sessionEvent()       {}
func (DeliveredAgain) sessionEvent() {}
func (Interrupted) sessionEvent()    {}
func (Recovered) sessionEvent()      {}
func (Exhausted) sessionEvent()      {}
func (Ended) sessionEvent()          {}

// LostDeliveryError ends a session that may have used up a delivery that never
// reached the router, at a source that redelivers a message only Limit times.
type LostDeliveryError struct {
	Limit int
	Err   error
}

func (e *LostDeliveryError) Error() string { return e.Err.Error() }
func (e *LostDeliveryError) Unwrap() error { return e.Err }
