package source

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// successorWait is how long an idle consumer outlasts its route. A reload stops a route just before it starts the next.
const successorWait = 500 * time.Millisecond

// sharedQueues has the state of each source queue by its name. It outlasts reloads.
type sharedQueues struct {
	mu     sync.Mutex
	byName map[string]*sharedQueue
}

func (q *sharedQueues) get(name string) *sharedQueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byName[name] == nil {
		q.byName[name] = newSharedQueue()
	}
	return q.byName[name]
}

// sharedQueue is common to every Source of one queue: those of several routes, and of a route before and after a reload.
type sharedQueue struct {
	guard   autoDeleteGuard
	retries retryQueues
	lock    queueLock
	// existed is set once a running route has seen the queue.
	existed atomic.Bool
	// consumerEnded is set when a session gives up its consumer, which starts the queue's expiry.
	consumerEnded atomic.Bool
	probed        atomic.Pointer[probedKind]

	mu sync.Mutex
	// maintainers are the sources whose Maintain is running. The newest does the work, with mu held.
	maintainers []*Source
}

func newSharedQueue() *sharedQueue {
	return &sharedQueue{
		guard:   autoDeleteGuard{consuming: map[*session]bool{}},
		retries: retryQueues{byID: map[retryQueueID]*retryQueue{deferredQueueID: {}}},
	}
}

// newestMaintainer returns nil if there is none. The caller holds mu.
func (q *sharedQueue) newestMaintainer() *Source {
	if len(q.maintainers) == 0 {
		return nil
	}
	return q.maintainers[len(q.maintainers)-1]
}

func (q *sharedQueue) addMaintainer(s *Source) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.guard.setEnabled(true)
	if previous := q.newestMaintainer(); previous != nil && !previous.client.SharesConnections(s.client) {
		// The new connections may lead to another server.
		q.retries.reset()
		q.existed.Store(false)
		q.probed.Store(nil)
	}
	q.maintainers = append(q.maintainers, s)
}

func (q *sharedQueue) removeMaintainer(s *Source) {
	if _, idle := q.guard.consumers(); idle > 0 {
		time.Sleep(successorWait)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.maintainers = slices.DeleteFunc(q.maintainers, func(other *Source) bool { return other == s })
	switch next := q.newestMaintainer(); {
	case next == nil:
		q.guard.setEnabled(false)
		q.guard.release()
		q.retries.reset()
		q.lock.keep(nil)
		q.existed.Store(false)
	case !next.client.SharesConnections(s.client):
		// A reload closes the connections that only the old routes use.
		ctx, cancel := context.WithTimeout(context.Background(), maintainTimeout)
		defer cancel()
		q.guard.moveTo(ctx, next)
	}
}
