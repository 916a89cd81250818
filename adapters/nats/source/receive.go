package source

import (
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
)

// onMessages handles msg and whatever else has arrived.
func (s *session) onMessages(msg *natsgo.Msg) error {
	now := time.Now()
	defer s.deliverBatch()
	for more := len(s.messages); ; more-- {
		d, err := s.toDelivery(msg, now)
		if err != nil {
			return err
		}
		if d != nil {
			s.batch = append(s.batch, d)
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

// toDelivery returns nil for anything but a message that the route has yet to see.
func (s *session) toDelivery(msg *natsgo.Msg, now time.Time) (*broker.Delivery, error) {
	// Only the reply subject tells a status from a message: a stored message may have a Status header too.
	if msg.Reply == "" {
		s.onStatus(msg)
		return nil, nil
	}
	meta, err := msg.Metadata()
	if err != nil {
		return nil, fmt.Errorf("reading the position of a delivery: %w", err)
	}
	s.pull.count(msg.Size(), now)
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
	left := s.consumer.MaxDeliver - int(meta.NumDelivered)
	if !fresh {
		pending.delivery.DeliveriesLeft, pending.delivery.Redelivered = left, true
		s.deliverBatch() // it may have the first delivery
		s.Report(broker.DeliveredAgain{Tag: at.Sequence, DeliveriesLeft: left})
		return nil, nil
	}
	d := s.origin.Delivery(msg, at)
	d.ProgressKey, d.Redelivered = d.Identity, redelivered
	d.Expires = Expiry(s.latest.stream, s.latest.askedAt, meta.Timestamp, msg.Header)
	if s.consumer.MaxDeliver > 0 {
		d.Limited, d.DeliveriesLeft = true, left
	}
	if d.Failure != nil {
		err := s.origin.FetchRawHeaders(s.conn, d)
		s.sendProgress(s.conn, time.Now(), s.ackWait()/4)
		if err != nil && meta.NumDelivered < rawHeaderTries && (!d.Limited || left > 1) {
			s.remove(at.Sequence) // it comes again after ack_wait
			s.noteWaiting(at, now.Add(s.ackWait()), nil)
			return nil, nil
		}
	}
	if d.Limited {
		pending.delivery = new(*d)
		s.pending[at.Sequence] = pending
	}
	return d, nil
}
