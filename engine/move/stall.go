package move

import (
	"fmt"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
)

// stallWarningInterval is how often the operator is told of a destination that keeps stalling.
const stallWarningInterval = 15 * time.Second

// stalledError ends a move whose destination has taken nothing for too long.
type stalledError struct {
	hold    *delivery.Hold
	maxWait time.Duration
}

func (e *stalledError) Error() string {
	return fmt.Sprintf("gave up after %s: %s; the rest stays at the source", e.maxWait, describeHold(e.hold))
}

func describeHold(hold *delivery.Hold) string {
	return fmt.Sprintf("%s takes no messages (%s: %s)", hold.On, hold.Cause, config.InMoveFlags("to", hold.Detail))
}

// stallWatch is the route's Observer. It gives up once the route has been on hold for maxWait with nothing delivered.
type stallWatch struct {
	maxWait time.Duration
	warn    func(string)
	giveUp  func(error)

	mu        sync.Mutex
	hold      *delivery.Hold
	delivered uint64
	// deadline is nil unless the route is stalled.
	deadline *time.Timer
	warnedAt time.Time
}

func (w *stallWatch) StatusChanged(s *delivery.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delivered := s.Stats.Settled[broker.Delivered]
	if s.Hold == nil || delivered > w.delivered {
		w.clearDeadline()
	}
	w.hold, w.delivered = s.Hold, delivered
	if w.hold == nil || w.deadline != nil {
		return
	}
	w.deadline = time.AfterFunc(w.maxWait, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.hold != nil {
			w.giveUp(&stalledError{w.hold, w.maxWait})
		}
	})
	if time.Since(w.warnedAt) > stallWarningInterval {
		w.warnedAt = time.Now()
		w.warn(fmt.Sprintf("%s: waiting for up to %s", describeHold(w.hold), w.maxWait))
	}
}

// clearDeadline needs mu.
func (w *stallWatch) clearDeadline() {
	if w.deadline != nil {
		w.deadline.Stop()
		w.deadline = nil
	}
}

func (w *stallWatch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clearDeadline()
}

func (*stallWatch) Confirmed(int, *broker.Evidence)          {}
func (*stallWatch) WantsOutcomes() bool                      { return false }
func (*stallWatch) Finished(*delivery.Outcome)               {}
func (*stallWatch) Parked(message.Reason)                    {}
func (*stallWatch) GuestCalled(pipeline.Role, time.Duration) {}
