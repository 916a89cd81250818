package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/internal/wait"
)

// finalCheckTimeout bounds how long a broker that is down can delay the end of a route.
const finalCheckTimeout = 2 * time.Second

// Maintain keeps the consumer from expiring, creates it again if it is deleted,
// saves the route's position, and reports incidents. It does so whether or not
// a session is open, until ctx ends.
func (s *Source) Maintain(ctx context.Context) {
	// A slow store must not let the consumer expire, so this has its own goroutine.
	var keepAlive sync.WaitGroup
	keepAlive.Go(func() { s.keepConsumerActive(ctx) })
	defer keepAlive.Wait()

	for checkedAt := time.Now(); ; {
		select {
		case <-time.After(s.idlePolls.align(pollInterval)):
			if s.idlePolls.skips(checkedAt) {
				continue
			}
		case <-s.tracker.sessionEnded:
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalCheckTimeout)
			defer cancel()
			_ = s.check(last, finalCheck) // the next start goes on from the previous checkpoint
			return
		}
		checkedAt = time.Now()
		// Other errors pass by themselves, or the session reports them.
		err := s.check(ctx, periodicCheck)
		if errors.Is(err, jetstream.ErrConsumerNotFound) && s.conf.Consumer == "" && s.tracker.current.Load() != nil {
			_, _ = s.bind(ctx, bindRestore) // an interest stream keeps nothing until the consumer is back
		}
	}
}

// keepConsumerActive uses a consumer that has an inactive threshold often enough that the server keeps it.
func (s *Source) keepConsumerActive(ctx context.Context) {
	for {
		pause := pollInterval / 4
		if seen := s.tracker.latest.Load(); seen != nil && seen.consumer.Config.InactiveThreshold > 0 {
			pause = min(max(seen.consumer.Config.InactiveThreshold/4, 50*time.Millisecond), pollInterval)
			_ = s.client.Call(ctx, func(_ context.Context, c *natsconn.Conn) error { return markActive(c, seen.consumer) }) // it is tried again soon
		}
		if !wait.SleepUntilTick(ctx, pause) {
			return
		}
	}
}

// markActive restarts a consumer's inactivity timer, and takes no message from it.
func markActive(c *natsconn.Conn, consumer *jetstream.ConsumerInfo) error {
	if consumer.Config.MaxDeliver > 0 {
		// Older servers count a delivery for the pull below, so this sends a progress ack for no message.
		// It is the second choice, because the server ignores acks if the threshold was added by an update.
		return c.Publish("$JS.ACK."+consumer.Stream+"."+consumer.Name+".0.0.0.0.0", inProgress)
	}
	// The pull expires after a nanosecond, and nothing subscribes to its inbox.
	return c.Pull(consumer.Stream, consumer.Name, c.NewInbox(), fmt.Appendf(nil, `{"batch":1,"expires":%d}`, time.Nanosecond))
}
