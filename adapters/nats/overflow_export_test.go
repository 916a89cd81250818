package nats

import "context"

// MoveBack is one round of what Store.Maintain does for a bucket.
func (r *Register) MoveBack(ctx context.Context) error {
	return (&overflowMover{register: r}).moveBack(ctx)
}
