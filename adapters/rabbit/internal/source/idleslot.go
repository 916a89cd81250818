package source

import (
	"context"
	"time"

	"wasmrouter/adapters/rabbit/internal/connection"
)

// maxMessageHeld is how long an idle consumer that holds a message is kept before it is replaced.
const maxMessageHeld = 10 * time.Second

// idleSlot has at most one idle consumer. Its owner's mutex guards it.
type idleSlot struct {
	consumer connection.IdleConsumer
	since    time.Time
}

// state is connection.IdleLost for an empty slot.
func (s *idleSlot) state() connection.IdleState {
	if s.consumer == nil {
		return connection.IdleLost
	}
	return s.consumer.State()
}

func (s *idleSlot) holdsMessage() bool { return s.consumer != nil && s.consumer.HoldsMessage() }

// needsReplacing reports whether the slot lacks a consumer, or has one that has kept a message for long enough.
func (s *idleSlot) needsReplacing() bool {
	return s.state() != connection.IdleAttached || s.holdsMessage() && time.Since(s.since) > maxMessageHeld
}

// replace starts the new consumer before it ends the old, so that the queue is never without one.
func (s *idleSlot) replace(ctx context.Context, client *connection.Client, queue string, purpose connection.IdlePurpose) error {
	next, err := client.StartIdleConsumer(ctx, queue, purpose)
	if err != nil {
		return err
	}
	s.set(next)
	return nil
}

func (s *idleSlot) set(next connection.IdleConsumer) {
	s.clear()
	s.consumer, s.since = next, time.Now()
}

func (s *idleSlot) clear() {
	if s.consumer != nil {
		s.consumer.Close()
		s.consumer = nil
	}
}
