package route

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/internal/wait"
)

const (
	// maxForgetQueue bounds a forgetQueue at 4 MiB. Entries beyond it are left to the store's own cleanup.
	maxForgetQueue = 1 << 18
	// forgetBatch is how many keys are tried again together after a failure.
	forgetBatch = 256
	// forgetRetryWait is the pause after the store has failed.
	forgetRetryWait = time.Second
)

// forgetQueue deletes the stored attempts of one route's settled messages. It
// never makes the route wait, and it keeps its keys while the store is down.
type forgetQueue struct {
	attempts AttemptStore
	rules    *config.Rules
	added    chan struct{}

	mu   sync.Mutex
	keys []message.Identity
}

func newForgetQueue(attempts AttemptStore, rules *config.Rules) *forgetQueue {
	return &forgetQueue{attempts: attempts, rules: rules, added: make(chan struct{}, 1)}
}

// add does not block, and does not keep the slice.
func (q *forgetQueue) add(keys []message.Identity) {
	if len(keys) == 0 {
		return
	}
	q.mu.Lock()
	q.keys = append(q.keys, keys[:min(len(keys), maxForgetQueue-len(q.keys))]...)
	q.mu.Unlock()
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// run deletes entries until ctx ends, and then those that are still queued.
func (q *forgetQueue) run(ctx context.Context) {
	for ctx.Err() == nil {
		switch remaining, err := q.forgetOldest(ctx); {
		case err != nil:
			wait.Sleep(ctx, forgetRetryWait)
		case remaining == 0:
			select {
			case <-q.added:
			case <-ctx.Done():
			}
		}
	}
	q.flush(context.WithoutCancel(ctx))
}

// flush gives up at the first failure, so that a store that is down does not delay a stop for long.
func (q *forgetQueue) flush(ctx context.Context) {
	for deadline := time.Now().Add(max(q.rules.DrainTimeout, closeTimeout)); time.Now().Before(deadline); {
		batch, cancel := context.WithTimeout(ctx, closeTimeout)
		remaining, err := q.forgetOldest(batch)
		cancel()
		if err != nil || remaining == 0 {
			return
		}
	}
}

// forgetOldest deletes one batch of entries. After an error the whole batch stays in the queue.
func (q *forgetQueue) forgetOldest(ctx context.Context) (remaining int, err error) {
	q.mu.Lock()
	batch := slices.Clone(q.keys[:min(len(q.keys), forgetBatch)])
	q.mu.Unlock()

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(delivery.MaxTasks)
	for _, key := range batch {
		group.Go(func() error { return q.attempts.Forget(ctx, key) })
	}
	err = group.Wait()

	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		q.keys = q.keys[len(batch):]
	}
	if len(q.keys) == 0 {
		q.keys = nil // frees the memory of a burst
	}
	return len(q.keys), err
}
