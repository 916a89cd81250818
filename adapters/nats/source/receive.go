package source

import (
	"cmp"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// onMessages handles msg and whatever else has arrived.
func (s *session) onMessages(msg *natsgo.Msg) error {
	now := time.Now()
	defer s.deliverBatch()
	for more := len(s.messages); ; more-- {
		if err := s.receive(msg, now); err != nil {
			return err
		}
		if more == 0 {
			return nil
		}
		msg = <-s.messages
	}
}

func (s *session) deliverBatch() {
	s.Deliver(s.batch...)
	clear(s.batch)
	s.batch = s.batch[:0]
}

func (s *session) receive(msg *natsgo.Msg, now time.Time) error {
	// Only the reply subject tells a status from a message: a stored message may have a Status header too.
	if msg.Reply == "" {
		s.onStatus(msg)
		return nil
	}
	meta, err := msg.Metadata()
	if err != nil {
		return fmt.Errorf("reading the position of a delivery: %w", err)
	}
	s.pull.count(msg.Size(), meta.NumPending, now)
	if s.order != nil {
		return s.receiveInOrder(received{msg, meta}, now)
	}
	return s.passOn(received{msg, meta}, now, nil)
}

// received is a message as the consumer delivered it.
type received struct {
	msg  *natsgo.Msg
	meta *natsgo.MsgMetadata
}

// passOn adds a message to the batch, if the route has yet to see it. With a failure, the route parks it.
func (s *session) passOn(m received, now time.Time, failure *message.Failure) error {
	d, err := s.toDelivery(m.msg, m.meta, now)
	if d != nil {
		d.Failure = cmp.Or(d.Failure, failure)
		s.batch = append(s.batch, d)
	}
	return err
}

// toDelivery returns nil for anything but a message that the route has yet to see.
func (s *session) toDelivery(msg *natsgo.Msg, meta *natsgo.MsgMetadata, now time.Time) (*broker.Delivery, error) {
	at := natsconn.PositionOf(meta)
	s.noteDelivery(meta, at, &s.retries)
	// Another replica may have widened the filter, and the ranges say nothing about the subjects that are new.
	if s.wasFinished(at) && natsconn.AnyCovers(s.initial.filters(), msg.Subject) {
		s.ack(s.conn, ackHandle{at, msg.Reply})
		return nil, nil
	}
	redelivered := meta.NumDelivered > 1 || at.Sequence <= s.highest
	fresh, err := s.track(s.conn, at, msg, now)
	if err != nil {
		s.dropRanges() // they have this message, which is neither pending nor finished
		return nil, err
	}
	pending, isPending := s.pending[at.Sequence]
	if !isPending || !fresh && pending.delivery == nil {
		return nil, nil
	}
	if natswire.IsDeleteMarker(msg) {
		s.settle(s.conn, broker.Settlement{Tag: at.Sequence, Action: broker.Ack})
		return nil, nil
	}
	if fresh && s.leaveToOtherReplica(at.Sequence, now) {
		return nil, nil
	}
	left := s.consumer.MaxDeliver - int(meta.NumDelivered)
	if !fresh {
		pending.delivery.DeliveriesLeft, pending.delivery.Redelivered = left, true
		s.deliverBatch() // it may have the first delivery
		s.Report(broker.DeliveredAgain{Tag: at.Sequence, DeliveriesLeft: left})
		return nil, nil
	}
	d := s.origin.Delivery(msg, at)
	d.ProgressKey, d.Redelivered, d.RoundTrip = d.Identity, redelivered, s.pull.roundTrip
	d.Expires = Expiry(s.latest.stream, s.latest.askedAt, meta.Timestamp, msg.Header)
	if s.consumer.MaxDeliver > 0 {
		d.Limited, d.DeliveriesLeft = true, left
	}
	if d.Failure != nil {
		err := s.origin.FetchRawHeaders(s.conn, d)
		s.sendProgress(s.conn, time.Now(), s.ackWait()/4)
		if err != nil && meta.NumDelivered < rawHeaderTries && (!d.Limited || left > 1) {
			s.remove(at.Sequence)
			s.noteMissed(at, now)
			return nil, nil
		}
	}
	if d.Limited {
		pending.delivery = new(*d)
		s.pending[at.Sequence] = pending
	}
	return d, nil
}
