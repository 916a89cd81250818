// Package mailbox passes batches between goroutines without blocking the sender.
// It imports nothing of the router.
package mailbox

import "sync"

// Box has any number of senders and one receiver, which takes everything at
// once, so batches form under load and a lone item is never delayed.
//
// A Box has no bound of its own. Whatever passes through one belongs to a
// delivery that is not yet settled, so the route's window bounds it.
type Box[T any] struct {
	mu    sync.Mutex
	items []T
	spare []T
	ready chan struct{}
}

// New returns an empty Box.
func New[T any]() *Box[T] { return &Box[T]{ready: make(chan struct{}, 1)} }

// Put copies items into the box.
func (b *Box[T]) Put(items ...T) {
	if len(items) == 0 {
		return
	}
	b.mu.Lock()
	b.items = append(b.items, items...)
	b.mu.Unlock()
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

// Ready yields a value after Put. The box may have been emptied since.
func (b *Box[T]) Ready() <-chan struct{} { return b.ready }

// Take empties the box. The slice is valid until the next Take.
func (b *Box[T]) Take() []T {
	clear(b.spare)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.items, b.spare = b.spare[:0], b.items
	return b.spare
}
