package broker

// Disposition is how a delivery was settled.
type Disposition uint8

// The dispositions. The zero value is none of them.
const (
	Delivered Disposition = iota + 1
	Parked
	Retried
	// A message is Dropped by the classifier or `unmatched`, Ignored by `ignore_from`, and Discarded by the policy.
	Dropped
	Ignored
	Discarded
	// DeadLettered means rejected to the queue's own dead-letter exchange, under `native_dead_letter`.
	DeadLettered
	// Requeued means copied to the tail of its queue, to keep it from the queue's delivery limit.
	Requeued
	// Deferred means sent back to wait at its source, because its address is on hold.
	Deferred
	// DispositionCount is the length of an array that is indexed by Disposition.
	DispositionCount
)

func (d Disposition) String() string {
	return [DispositionCount]string{"", "delivered", "parked", "retried", "dropped", "ignored", "discarded", "dead_lettered", "requeued", "deferred"}[d]
}
