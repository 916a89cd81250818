package source

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit/internal/connection"
	"wasmrouter/adapters/rabbit/internal/management"
	"wasmrouter/internal/wait"
)

const (
	// maintainInterval is short enough for an `expires` of a few seconds.
	maintainInterval = time.Second
	maintainTimeout  = 10 * time.Second
	// maxMaintaining bounds how many sources of one broker do their maintenance at once.
	maxMaintaining = 16
	// apiInterval is how long maintenance waits before it asks the management API the same question again.
	apiInterval = 10 * time.Second
)

type semaphore chan struct{}

// do runs fn once a slot is free, unless ctx ends first.
func (s semaphore) do(ctx context.Context, fn func()) {
	select {
	case s <- struct{}{}:
		fn()
		<-s
	case <-ctx.Done():
	}
}

// maintainer is the state of one call of Maintain.
type maintainer struct {
	*Source
	// policyAt is when the queue's policy was last read, and mayExpire what that showed.
	policyAt  time.Time
	mayExpire bool
}

// Maintain keeps RabbitMQ from deleting the source queue, its retry queues and
// its lock for being unused, whether or not a session is open, until ctx ends.
func (s *Source) Maintain(ctx context.Context) {
	s.addOwnDelays()
	s.shared.addMaintainer(s)
	defer s.shared.removeMaintainer(s)
	// These have their own goroutines, so that a slow management API or a long list of keys delays no renewal.
	var others sync.WaitGroup
	defer others.Wait()
	others.Go(func() { s.listRetryQueues(ctx) })
	others.Go(func() { s.maintainBindings(ctx) })
	m := maintainer{Source: s}
	for ctx.Err() == nil {
		s.maintainSlots.do(ctx, func() { m.step(ctx) })
		wait.SleepUntilTick(ctx, maintainInterval)
	}
}

// listRetryQueues tries until the management API has listed the retry queues, or has shown that it never will.
func (s *Source) listRetryQueues(ctx context.Context) {
	for {
		var err error
		s.listSlots.do(ctx, func() { err = s.addListedDelays(ctx) })
		if err == nil || errors.Is(err, management.ErrNoAPI) || errors.Is(err, management.ErrForbidden) || !wait.Sleep(ctx, apiInterval) {
			return
		}
	}
}

func (m *maintainer) step(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maintainTimeout)
	defer cancel()
	shared := m.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.newestMaintainer() != m.Source {
		return
	}
	m.renewLock(ctx)
	if sessions, _ := shared.guard.consumers(); sessions > 0 {
		shared.guard.checkStalled(ctx, m.Source)
	} else {
		m.readPolicy(ctx)
		m.keepUnconsumedQueue(ctx)
	}
	m.addOwnDelays() // the last step may have found the deferred queue
	shared.retries.keepInUse(ctx, m.Source, m.replicas.poll(ctx, m.client, m.rules.Deployment))
	shared.retries.keepReturnBound(ctx, m.Source)
}

// readPolicy sets mayExpire, so that a queue that is seen to have no expiry is not renewed. On RabbitMQ 4, a policy
// that is set later starts no timer on a quorum queue until that has had a consumer again. On 3.13 it does.
func (m *maintainer) readPolicy(ctx context.Context) {
	c, err := m.client.Admin(ctx)
	if err != nil || c.Major < 4 {
		m.mayExpire = true
		return
	}
	consumerEnded := m.shared.consumerEnded.Swap(false)
	if !consumerEnded && time.Since(m.policyAt) < apiInterval {
		return
	}
	// Waiting long for the answer could itself let the queue expire.
	ctx, cancel := context.WithTimeout(ctx, maintainInterval)
	defer cancel()
	info, err := m.api.Queue(ctx, m.conf.Queue)
	m.policyAt, m.mayExpire = time.Now(), err != nil || info.Has("expires")
}

// keepUnconsumedQueue keeps the source queue from being deleted while no session consumes from it.
func (m *maintainer) keepUnconsumedQueue(ctx context.Context) {
	queue, err := m.client.QueueCounts(ctx, m.conf.Queue) // this renews a classic queue's expiry
	if connection.ReplyCode(err) == amqp.NotFound {
		m.reportDeleted()
	}
	if err != nil && connection.ReplyCode(err) != amqp.AccessRefused {
		m.shared.retries.returnBound.Store(false)
		return
	}
	m.shared.guard.renewIdle(ctx, m.Source, queue.Consumers)
	if !m.mayExpire || queue.Consumers > 0 {
		return
	}
	// A quorum queue's expiry starts anew when a consumer leaves. One that stayed could be
	// the single active consumer, or keep another replica from running an ordered route.
	if kind, err := m.kind(ctx, anyAge); err == nil && kind == quorumQueue {
		if consumer, err := m.client.StartZeroCreditConsumer(ctx, m.conf.Queue, connection.ForQuorumSource); err == nil {
			consumer.Close()
		}
	}
}
