package rabbit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"wasmrouter/internal/wait"
)

const (
	// upkeepInterval is short enough for an `expires` of a few seconds.
	upkeepInterval = time.Second
	upkeepTimeout  = 10 * time.Second
	// upkeepTurns bounds how many sources of one broker do their upkeep at once.
	upkeepTurns = 16
	// policyInterval is how often the management API is asked about a queue that no session consumes from.
	policyInterval = 10 * time.Second
	// successorWait is how long an idle consumer outlasts its route. A reload stops a route just before it starts the next.
	successorWait = 500 * time.Millisecond
)

// sharedQueues has the state of each source queue by its name. It outlasts reloads.
type sharedQueues struct {
	mu     sync.Mutex
	byName map[string]*sharedQueue
}

func (q *sharedQueues) get(name string) *sharedQueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byName[name] == nil {
		q.byName[name] = &sharedQueue{
			guard:   autoDeleteGuard{consuming: map[*session]bool{}},
			retries: retryQueues{byID: map[retryQueueID]*retryQueue{}},
		}
	}
	return q.byName[name]
}

// sharedQueue is common to every Source of one queue: those of several routes, and of a route before and after a reload.
type sharedQueue struct {
	guard   autoDeleteGuard
	retries retryQueues
	lock    orderLock
	// existed is set once a running route has seen the queue.
	existed atomic.Bool
	// consumerEnded is set when a session gives up its consumer, which starts the queue's expiry.
	consumerEnded atomic.Bool
	probed        atomic.Pointer[probedKind]

	mu sync.Mutex
	// maintainers are the sources whose Maintain is running. The newest does the work, with mu held.
	maintainers []*Source
}

// upkeep is the state of one call of Maintain.
type upkeep struct {
	*Source
	// listAt is when to list the retry queues, and zero once that is done.
	listAt time.Time
	// policyAt is when the queue's policy was last read, and mayExpire what that showed.
	policyAt  time.Time
	mayExpire bool
}

// Maintain keeps RabbitMQ from deleting the source queue, its retry queues and
// its lock for being unused, whether or not a session is open, until ctx ends.
func (s *Source) Maintain(ctx context.Context) {
	s.addOwnDelays()
	s.shared.join(s)
	defer s.shared.leave(s)
	u := upkeep{Source: s, listAt: time.Now()}
	for {
		select {
		case s.broker.upkeepTurns <- struct{}{}:
			u.step(ctx)
			<-s.broker.upkeepTurns
		case <-ctx.Done():
		}
		if !wait.Sleep(ctx, upkeepInterval) {
			return
		}
	}
}

func (u *upkeep) step(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	shared := u.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.maintainers[len(shared.maintainers)-1] != u.Source {
		return
	}
	shared.lock.renew(ctx, u.Source)
	if sessions, _ := shared.guard.consumers(); sessions > 0 {
		shared.guard.checkStalled(ctx, u.Source)
	} else {
		u.readPolicy(ctx)
		u.checkUnconsumed(ctx, u.mayExpire)
	}
	u.listRetryQueues(ctx)
	shared.retries.keepInUse(ctx, u.Source, u.broker.replicas.poll(ctx, u.broker, u.rules.Deployment))
	shared.retries.keepHomeBound(ctx, u.Source)
}

// readPolicy spares a queue that is seen to have no expiry. On RabbitMQ 4, a policy that
// is set later starts no timer on a quorum queue until that has had a consumer again. On 3.13 it does.
func (u *upkeep) readPolicy(ctx context.Context) {
	c, err := u.broker.connect(ctx, u.broker.admin)
	if err != nil || c.major < 4 {
		u.mayExpire = true
		return
	}
	if !u.shared.consumerEnded.Swap(false) && time.Since(u.policyAt) < policyInterval {
		return
	}
	// Waiting long for the answer could itself let the queue expire.
	ctx, cancel := context.WithTimeout(ctx, upkeepInterval)
	defer cancel()
	info, err := u.broker.management.queue(ctx, u.conf.Queue)
	u.policyAt, u.mayExpire = time.Now(), err != nil || info.has("expires")
}

func (u *upkeep) listRetryQueues(ctx context.Context) {
	if u.listAt.IsZero() || time.Now().Before(u.listAt) {
		return
	}
	u.listAt = time.Time{}
	if err := u.addListedDelays(ctx); err != nil && !errors.Is(err, errNoManagement) && !errors.Is(err, errForbidden) {
		u.listAt = time.Now().Add(policyInterval)
	}
}

func (q *sharedQueue) join(s *Source) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.guard.enable()
	if len(q.maintainers) > 0 && !q.maintainers[len(q.maintainers)-1].broker.sharesConnections(s.broker) {
		// The new connections may lead to another server.
		q.retries.reset()
		q.existed.Store(false)
		q.probed.Store(nil)
	}
	q.maintainers = append(q.maintainers, s)
}

func (q *sharedQueue) leave(s *Source) {
	if _, idle := q.guard.consumers(); idle > 0 {
		time.Sleep(successorWait)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.maintainers = slices.DeleteFunc(q.maintainers, func(other *Source) bool { return other == s })
	if len(q.maintainers) > 0 {
		// A reload closes the connections that only the old routes use.
		if next := q.maintainers[len(q.maintainers)-1]; !next.broker.sharesConnections(s.broker) {
			ctx, cancel := context.WithTimeout(context.Background(), upkeepTimeout)
			defer cancel()
			q.guard.moveTo(ctx, next)
		}
		return
	}
	q.guard.disable()
	q.retries.reset()
	q.lock.release()
	q.existed.Store(false)
}
