package connection

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/config"
)

// claimGrace is how long a set must be unclaimed before it is removed. A route has no claim while it starts or a reload restarts it.
const claimGrace = 2 * time.Second

// Claim keeps other replicas from removing the set for as long as the consumer lasts.
// It then binds the set again, which another replica may have removed just before.
func (s *BindingSet) Claim(ctx context.Context) (IdleConsumer, error) {
	if err := s.client.WithChannel(ctx, func(ch *amqp.Channel) error {
		// The expiry removes a queue that never got its consumer.
		_, err := ch.QueueDeclare(s.id(), true, true, false, false, amqp.Table{
			amqp.QueueTypeArg: amqp.QueueTypeClassic, amqp.QueueTTLArg: CallTimeout.Milliseconds(),
		})
		return err
	}); err != nil {
		return nil, err
	}
	consumer, err := s.client.StartIdleConsumer(ctx, s.id(), ForBindingClaim)
	if err != nil {
		return nil, err
	}
	if err := s.bindAll(ctx); err != nil {
		consumer.Close()
		return nil, err
	}
	return consumer, nil
}

// mayBeClaimed is false only if the broker shows that no replica claims the set.
func (s *BindingSet) mayBeClaimed(ctx context.Context) bool {
	queue, err := s.client.QueueCounts(ctx, s.id())
	return ReplyCode(err) != amqp.NotFound && (err != nil || queue.Consumers > 0)
}

// isAbandoned reports whether another set has been unclaimed for claimGrace.
func (s *BindingSet) isAbandoned(ctx context.Context, other *BindingSet) bool {
	id := other.id()
	if other.mayBeClaimed(ctx) {
		delete(s.unclaimedSince, id)
		return false
	}
	since, seen := s.unclaimedSince[id]
	if !seen {
		s.unclaimedSince[id] = time.Now()
	}
	return seen && time.Since(since) >= claimGrace
}

// RemoveEarlier removes the sets of files that were read before this set's, unless a replica claims them, and reports whether
// any is left. It never removes a later file's set, whose replica may be restarting. It restores this set's record if that is missing.
func (s *BindingSet) RemoveEarlier(ctx context.Context) (waiting bool, err error) {
	err = s.client.topology.locked(ctx, describeQueue(s.Queue), func() error {
		records, err := s.keepRecorded(ctx)
		if err != nil {
			return err
		}
		var unclaimed []*BindingSet
		var kept []bindingRecord
		for _, r := range records {
			switch other := s.setOf(r); {
			case other.id() == s.id(), !r.Loaded.Before(s.client.loaded):
				kept = append(kept, r)
			case !s.isAbandoned(ctx, other):
				kept, waiting = append(kept, r), true
			default:
				unclaimed = append(unclaimed, other)
			}
		}
		if len(unclaimed) == 0 {
			return nil
		}
		return s.remove(ctx, unclaimed, append(kept, bindingRecord{Bindings: s.Bindings}))
	})
	return waiting, err
}

// keepRecorded returns the records, and adds this set's if a policy or a person has deleted it.
func (s *BindingSet) keepRecorded(ctx context.Context) ([]bindingRecord, error) {
	records, err := s.records(ctx, nil)
	if len(s.Bindings) == 0 {
		return records, err
	}
	if ReplyCode(err) == amqp.NotFound {
		err = s.declareRecordQueue(ctx)
		if err == nil {
			s.client.Changes.Created(describeQueue(s.recordQueue()))
		}
	}
	if err != nil {
		return nil, err
	}
	return records, s.addRecord(ctx, records)
}

// remove unbinds sets and deletes their records. It logs the keys that no record in kept has.
func (s *BindingSet) remove(ctx context.Context, sets []*BindingSet, kept []bindingRecord) error {
	// A key that stays is bound for this set before it is unbound for another, so none of its messages is lost.
	if err := s.bindAll(ctx); err != nil {
		return err
	}
	var removed []string
	for _, set := range sets {
		err := set.unbindAll(ctx)
		if set.mayBeClaimed(ctx) { // a replica has started with it meanwhile
			return set.bindAll(ctx)
		}
		if err != nil {
			return err
		}
		removed = append(removed, set.id())
		delete(s.unclaimedSince, set.id())
		for _, b := range set.Bindings {
			if !anyHas(kept, b) && !mayBeHashWeight(b.RoutingKey) {
				s.client.Changes.Removed(describeBinding(s.Queue, b))
			}
		}
		kept = append(kept, bindingRecord{Bindings: set.Bindings})
	}
	_, err := s.records(ctx, removed)
	return err
}

func (s *BindingSet) unbindAll(ctx context.Context) error {
	arguments := amqp.Table{OwnerArgument: s.id()}
	for _, b := range slices.DeleteFunc(slices.Clone(s.Bindings), func(b config.Binding) bool { return mayBeHashWeight(b.RoutingKey) }) {
		err := s.client.WithChannel(ctx, func(ch *amqp.Channel) error { return ch.QueueUnbind(s.Queue, b.RoutingKey, b.Exchange, arguments) })
		if err != nil && ReplyCode(err) != amqp.NotFound {
			return err
		}
	}
	return nil
}
