package broker

// Disposition is how a delivery was settled.
type Disposition uint8

// The dispositions. The zero value is none of them.
const (
	Delivered Disposition = iota + 1
	Parked
	Retried
	// Dropped is by the classifier or `unmatched`, Ignored by `ignore_from`, Discarded by the policy.
	Dropped
	Ignored
	Discarded
	// DeadLettered is by `native_dead_letter`.
	DeadLettered
	// Requeued is copied to the tail of its queue, to keep it from the queue's delivery limit.
	Requeued
	// DispositionCount is the length of an array that is indexed by Disposition.
	DispositionCount
)

func (f Disposition) String() string {
	return [DispositionCount]string{"", "delivered", "parked", "retried", "dropped", "ignored", "discarded", "dead_lettered", "requeued"}[f]
}
