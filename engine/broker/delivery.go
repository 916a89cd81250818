package broker

import (
	"cmp"
	"time"

	"wasmrouter/engine/message"
)

// Delivery is a message as its source delivered it once.
type Delivery struct {
	Message  *message.Message
	Identity message.Identity
	// IdentityIsContent means that a separate message with the same content has the same Identity.
	IdentityIsContent bool
	// IdentityWithoutID is set if the source generated the message's id, which differs at each delivery. It computes the Identity from before that.
	IdentityWithoutID func() message.Identity
	// Tag is the session's own number for the delivery.
	Tag uint64
	// Sequence is the message's place in its stream, or 0 on RabbitMQ.
	Sequence    uint64
	Redelivered bool
	// RoundTrip is the quickest that the source's broker has answered the session, or 0 if that is not known.
	RoundTrip time.Duration

	// Limited means that the broker gives up on the message after DeliveriesLeft more
	// deliveries. DeliveriesLeft is negative once that limit has proved to be wrong.
	Limited        bool
	DeliveriesLeft int
	// LimitUnknown means that the broker has counted an earlier delivery, and that its limit may be lower than DeliveriesLeft says.
	LimitUnknown bool
	// Expires is when the source will discard the message, if it is known to.
	Expires time.Time

	// Progress is what earlier attempts achieved.
	Progress Progress
	// ProgressKey is set if the message waits at its source for a retry, and so cannot
	// carry its Progress. The store keeps that under this key, and the retry is a NakWithDelay.
	ProgressKey message.Identity
	// ProgressUnknown means that the store could not be read.
	ProgressUnknown bool

	// Failure is set if the source could not read the message properly.
	Failure *message.Failure
	// Death is set on another application's dead letter. It says where and why that application gave up.
	Death *message.Death
	// Deferred means that the message is kept apart from its source queue, whose length may be limited: it has come from
	// the router's queue for deferred messages, or [RetryQueues] is to return it there. Such a delivery cannot be rejected.
	Deferred bool
	// Redriven means that an operator is sending a parked message again.
	Redriven bool
	// Repair is set if the operator also edits it, or sends it another way.
	Repair *Repair
}

// RetriesAtSource reports whether the message stays at its source while it waits for a retry.
func (d *Delivery) RetriesAtSource() bool { return d.ProgressKey != message.Identity{} }

// NearDeliveryLimit reports whether this delivery is the one before the broker's last, or later.
func (d *Delivery) NearDeliveryLimit() bool {
	return d.Limited && (d.DeliveriesLeft < 1 || d.DeliveriesLeft == 1 && d.Redelivered)
}

// IsFinal reports whether the broker will not deliver the message again.
func (d *Delivery) IsFinal() bool { return d.Limited && d.DeliveriesLeft < 1 }

// Progress is what is kept from one attempt at a message to the next.
type Progress struct {
	// Attempts counts the message's own failures.
	Attempts int
	// Confirmed names the outputs that have the whole message.
	Confirmed []string
	// ConfirmedParts has the parts that outputs have. An output that has all its parts is
	// still not among Confirmed, since a later attempt may choose it for other parts.
	ConfirmedParts PartKeys
}

// IsZero reports whether there is nothing to keep.
func (p *Progress) IsZero() bool {
	return p.Attempts == 0 && len(p.Confirmed) == 0 && len(p.ConfirmedParts) == 0
}

// AckAction is what a settlement asks of the source.
type AckAction uint8

const (
	// Ack lets the source forget the message.
	Ack AckAction = iota
	// NakWithDelay asks for the message again after a delay.
	NakWithDelay
	// Reject sends the message to its queue's own dead-letter exchange.
	Reject
)

// Settlement ends one delivery.
type Settlement struct {
	Tag         uint64
	Action      AckAction
	Delay       time.Duration
	Disposition Disposition
}

// Quickest returns the shorter of two round trips. It ignores one of 0, which has not been measured.
func Quickest(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }
