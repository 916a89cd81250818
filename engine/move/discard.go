package move

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/internal/display"
)

// A destination may confirm a message and discard it, or an older one. Once a source queue has been acked, that is a loss.

const discardAdvice = "add --allow-discard to move all the same"

// mustKeep reports whether the destination gets the only copy of each message, and may not discard it.
func (m *Move) mustKeep() bool { return m.Plan.Route().From.Queue != "" && !m.AllowDiscard }

// checkRisks refuses a destination that is seen to discard if it must keep, and otherwise warns of it.
func (m *Move) checkRisks(found broker.Capabilities) error {
	if !m.mustKeep() {
		for _, risk := range found.Risks {
			m.Watcher.Warn(risk.What)
		}
		return nil
	}
	if found.Unverified {
		m.Watcher.Warn("the router cannot see whether the destination has a length limit or a time to live, " +
			"under which it would confirm messages and discard them; --to-management-url shows that for a fixed queue or exchange")
	}
	if len(found.Risks) == 0 {
		return nil
	}
	risks := make([]string, len(found.Risks))
	for i, risk := range found.Risks {
		risks[i] = risk.What
	}
	return errors.New(strings.Join(risks, "; ") + ". The source would keep no copy: change the destination, or " + discardAdvice)
}

// lengthCheck finds out that a destination queue discards, from its growing by less than it has confirmed. That shows only while it has no consumer.
type lengthCheck struct {
	queue string
	// measure is nil if the length shows nothing.
	measure broker.MeasureQueue
	// expected is the queue's length at the start, and what it has confirmed since.
	expected int
	// shortfall is set once the queue has been found too short.
	shortfall error
}

// newLengthCheck returns a check that always passes, unless the destination is one queue that must keep and could not be inspected.
func (m *Move) newLengthCheck(ctx context.Context, destination broker.Broker, found broker.Capabilities) *lengthCheck {
	to := m.Plan.Route().To[0]
	queues, hasQueues := destination.(broker.QueueBroker)
	if !hasQueues || !m.mustKeep() || m.DryRun || !found.Unverified || to.Exchange != "" || !to.Address.Fixed() {
		return &lengthCheck{}
	}
	queue := to.Address.String()
	measure := queues.LengthOf(ctx, queue)
	if measure == nil {
		return &lengthCheck{}
	}
	length, err := measure(ctx)
	if err != nil || length.Consumers > 0 {
		return &lengthCheck{}
	}
	return &lengthCheck{queue: queue, measure: measure, expected: length.Ready}
}

// afterConfirms takes the number of messages that the queue has confirmed since the last call. After an error, the source must keep them.
func (c *lengthCheck) afterConfirms(ctx context.Context, confirmed int) error {
	if c.measure == nil || c.shortfall != nil || confirmed == 0 {
		return c.shortfall
	}
	c.expected += confirmed
	length, err := c.measure(ctx)
	switch {
	case err != nil, length.Consumers > 0:
		c.measure = nil
	case length.Ready == 0: // a queue that is slow to answer is reported as empty and unused
	case length.Ready < c.expected:
		c.shortfall = fmt.Errorf("queue %s has %s and no consumer, but should have %d or more, so it probably discards messages under a length limit or a time to live. "+
			"The rest stays at the source: change the queue, or %s", c.queue, display.Plural(length.Ready, "message"), c.expected, discardAdvice)
	}
	return c.shortfall
}
