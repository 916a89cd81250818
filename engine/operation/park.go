package operation

import (
	"context"
	"fmt"
	"maps"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
)

// Park implements route.Parker for the messages that fail in an operation.
func (s *source) Park(ctx context.Context, u *delivery.Undelivered) broker.Evidence {
	s.mu.Lock()
	slot := s.window[u.Delivery.Tag-s.firstTag]
	s.mu.Unlock()
	if repair := u.Delivery.Repair; repair != nil && repair.Edit != nil {
		u = new(*u)
		u.Failure.Detail = message.ClipDetail("with edits: " + u.Failure.Detail)
	}
	e := s.replaceRecord(ctx, slot, u)
	if e.Outcome == broker.Confirmed {
		s.mu.Lock()
		slot.failure, slot.parkedAs = &u.Failure, e.Sequence
		s.mu.Unlock()
	}
	return e
}

// replaceRecord parks a message, or confirms with the id of its old record if it is to keep that.
//
// A repair that got nothing confirmed leaves the record as it is, so that the same selectors find it for another try. A message also
// keeps its record if the store refuses a new one. Waiting could be endless, since a full store may depend on this redrive for room.
func (s *source) replaceRecord(ctx context.Context, slot *windowSlot, u *delivery.Undelivered) broker.Evidence {
	kept := broker.Evidence{Outcome: broker.Confirmed, Sent: broker.NotSent, Sequence: slot.Entry.ID}
	before := slot.Delivery.Progress
	if slot.Delivery.Repair != nil && len(u.Progress.Confirmed) == len(before.Confirmed) && len(u.Progress.ConfirmedParts) == len(before.ConfirmedParts) {
		return kept
	}
	e := s.route.Parker.Park(ctx, u)
	if slot.Record != nil && e.Outcome == broker.Rejected && e.Cause == broker.Nacked {
		return kept
	}
	return e
}

// lacking names the outputs that may still need a message that was delivered to one.
func (w *windowSlot) lacking() []string {
	if w.disposition != broker.Delivered || w.Delivery == nil || w.Delivery.Repair == nil {
		return nil
	}
	return w.Delivery.Repair.Lacking
}

// parkForOtherOutputs keeps those messages parked that one output has confirmed and others lack.
func (s *source) parkForOtherOutputs(ctx context.Context, settled []*windowSlot) error {
	var group errgroup.Group
	group.SetLimit(delivery.MaxTasks)
	for _, slot := range settled {
		if len(slot.lacking()) == 0 {
			continue
		}
		group.Go(func() error {
			return s.job.retryWrite(ctx, func() error {
				e := s.replaceRecord(ctx, slot, s.withConfirm(slot))
				if e.Outcome != broker.Confirmed {
					return fmt.Errorf("record %d cannot be parked again for its other outputs: %s: %s", slot.Entry.ID, e.Cause, e.Detail)
				}
				slot.parkedAs = e.Sequence
				return nil
			})
		})
	}
	return group.Wait()
}

// withConfirm returns a slot's record as it was, except that the output of its repair has the message.
func (s *source) withConfirm(slot *windowSlot) *delivery.Undelivered {
	record, d, rules := slot.Record, slot.Delivery, s.route.Rules
	u := &delivery.Undelivered{
		Route: rules.Name, Delivery: d, Key: broker.DuplicateKey(rules.Scope("park", ""), d.Identity),
		Failure: message.Failure{Reason: record.Reason, Detail: record.Detail}, Progress: d.Repair.After,
	}
	u.Progress.Attempts = record.Attempts
	if record.Route == rules.Name {
		u.Failure.Output, u.Guests, u.Evidence = record.Output, record.Guests, maps.Clone(record.Evidence)
		delete(u.Evidence, d.Repair.Output)
	}
	return u
}
