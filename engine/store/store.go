// Package store declares what the engine needs of the place where the router keeps its
// own state: key-value buckets and a log of parked records. It also has the
// versioning that every stored format shares. docs/reference/formats.md specifies those formats.
//
// It may import message and broker.
package store

import (
	"context"
	"time"

	"wasmrouter/engine/broker"
)

// Store is one deployment's own state.
type Store interface {
	broker.Endpoint
	RecordLog
	// Bucket returns a key-value bucket, which is created when it is first written to.
	Bucket(name BucketName) KV
	// Attempts returns the bucket that has the attempts of messages that wait at their source for a retry.
	Attempts() KV
	// Full names the limit that the store has reached, or is empty.
	Full(ctx context.Context) string
	// Maintain does the store's periodic work until ctx ends. sources returns the source of each route that this replica has.
	Maintain(ctx context.Context, sources func() []broker.Source)
}

// BucketName names one of the store's buckets.
type BucketName string

const (
	// ControlBucket has the pauses, the list of replicas and the positions of routes.
	ControlBucket BucketName = "control"
	// JournalBucket has the operations.
	JournalBucket BucketName = "journal"
	// StatusBucket has the replicas' reports, which expire after StatusLife.
	StatusBucket BucketName = "status"
)

// ReportPrefix begins the key of each replica's report in the status bucket.
const ReportPrefix = "replica."

// StatusLife is how long the status bucket keeps a value.
const StatusLife = 15 * time.Second
