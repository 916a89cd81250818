package broker

import (
	"context"
	"crypto/sha256"
	"encoding/base64"

	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

// Output is a subject, an exchange or a queue that a route publishes to.
type Output interface {
	Endpoint
	// Publish sends jobs, in order and without waiting for answers, until ctx ends. It reports
	// each job once, and within the output's timeout unless the broker has blocked publishing.
	Publish(ctx context.Context, jobs *mailbox.Box[*Job], to Reporter)
}

// Reporter receives what a broker says to an output. Its methods do not block.
type Reporter interface {
	// Results does not keep the slice.
	Results(results []Result)
	// Blocked says that the broker has stopped taking publishes. Those in flight are still to be reported.
	Blocked(cause Evidence)
}

// Job is one message for one output.
type Job struct {
	// ID is the route's own number for the job.
	ID      uint64
	Message *message.Message
	Address string
	// Exchange is set if the output's exchange is a template. Otherwise the output uses its fixed one.
	// It is also set at a queue output for a dead letter that returns through its exchange. Address is then the routing key.
	Exchange string
	// Returning is set on a dead letter that goes back to where it failed on RabbitMQ.
	Returning *message.Death
	// Identity and Scope make the duplicate key.
	Identity message.Identity
	Scope    string
}

// Key returns the job's duplicate key.
func (j *Job) Key() string { return DuplicateKey(j.Scope, j.Identity) }

// DuplicateKey is the same for every sending of one message within one scope,
// and different for any other message or scope.
func DuplicateKey(scope string, id message.Identity) string {
	var buf [256]byte
	sum := sha256.Sum256(append(append(buf[:0], id[:]...), scope...))
	return string(base64.RawURLEncoding.AppendEncode(append(buf[:0], "router-"...), sum[:16]))
}

// Result is the evidence for a job.
type Result struct {
	Job      *Job
	Evidence Evidence
}
