package natsstore

import (
	"context"
	"sync"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
	"wasmrouter/internal/wait"
)

const (
	// deletionCheckInterval is how often the store's streams are looked up.
	deletionCheckInterval = time.Second
	// cleanupInterval is how often the overflow and the attempts are cleaned up.
	cleanupInterval = 2 * time.Second
)

// Maintain does the store's periodic work until ctx ends: it reports deleted
// streams, moves values back from the overflow, and cleans up the attempts.
// sources returns the source of each route that this replica has.
func (s *Store) Maintain(ctx context.Context, sources func() []broker.Source) {
	var group sync.WaitGroup
	defer group.Wait()
	repeat := func(interval time.Duration, task func() error) {
		group.Go(func() {
			for ctx.Err() == nil {
				_ = task() // the next round tries again, and the supervisor reports a store that is down
				wait.Sleep(ctx, interval)
			}
		})
	}
	repeat(deletionCheckInterval, func() error { return s.checkForDeletions(ctx) })
	for _, name := range []store.BucketName{store.ControlBucket, store.JournalBucket} {
		mover := &overflowMover{bucket: s.newBucket(name)}
		repeat(cleanupInterval, func() error { return mover.moveBack(ctx) })
	}
	cleaner := &attemptsCleaner{store: s}
	repeat(cleanupInterval, func() error { return cleaner.clean(ctx, sources()) })
}
