// Package operation runs redrives, replays and purges. A [Journal] records each in the store, so that it
// can be resumed or cancelled, and gives it to one process at a time under a [Lease]. A [Job] does the
// work: it sends the operation's messages through the same route.Route as live traffic.
//
// It may import message, expr, config, broker, store, delivery, route and parking.
package operation

import (
	"fmt"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/parking"
)

// Verb is what an operation does.
type Verb string

// The verbs.
const (
	Redrive Verb = "redrive"
	Replay  Verb = "replay"
	Purge   Verb = "purge"
)

// State says whether an operation runs, and how it ended.
type State string

// The states. Completed and Cancelled are final.
const (
	// Started means that a process has taken the lease. That process may have died since.
	Started     State = "started"
	Interrupted State = "interrupted"
	Completed   State = "completed"
	Cancelled   State = "cancelled"
)

func (s State) isFinal() bool { return s == Completed || s == Cancelled }
func (s State) isKnown() bool { return s == Started || s == Interrupted || s.isFinal() }

// Operation is one entry of the journal.
type Operation struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Verb    Verb   `json:"verb"`
	// Arguments are the selectors as they were typed, and Selection what they meant at the start.
	Arguments string            `json:"arguments"`
	Selection parking.Selection `json:"selection"`
	// Routes are in ascending order.
	Routes []string `json:"routes"`
	Total  uint64   `json:"total"`

	State    State    `json:"state"`
	Progress Progress `json:"progress"`
	// Token is the fencing token. It rises whenever a process gets the lease or has it revoked.
	Token uint64 `json:"token"`
	// Owner is the process that had the lease last.
	Owner string `json:"owner"`

	StartedBy   string    `json:"started_by"`
	StartedAt   time.Time `json:"started_at"`
	UpdatedAt   time.Time `json:"updated_at"`
	CancelledBy string    `json:"cancelled_by,omitempty"`
}

// stoppedState is the state of an operation that ends before its selection does.
func (op *Operation) stoppedState() State {
	if op.CancelledBy != "" {
		return Cancelled
	}
	return Interrupted
}

// sameLease compares more than the token, which begins again at 1 if someone deletes the entry.
func (op *Operation) sameLease(other *Operation) bool {
	return op.Token == other.Token && op.Owner == other.Owner && op.StartedAt.Equal(other.StartedAt)
}

// Progress counts what an operation has done. No count ever falls.
type Progress struct {
	// Done counts the messages that need no more work. Of those, Parked failed
	// and Dropped were dropped by a rule.
	Done    uint64 `json:"done"`
	Parked  uint64 `json:"parked"`
	Dropped uint64 `json:"dropped"`
	// Cursor is, in a replay, the sequence up to which every message is done.
	Cursor uint64 `json:"cursor,omitempty"`
}

func (p *Progress) add(d broker.Disposition) {
	p.Done++
	switch d {
	case broker.Delivered:
	case broker.Parked:
		p.Parked++
	default:
		p.Dropped++
	}
}

func (p *Progress) raise(to Progress) {
	*p = Progress{max(p.Done, to.Done), max(p.Parked, to.Parked), max(p.Dropped, to.Dropped), max(p.Cursor, to.Cursor)}
}

// LeasedError says that a live process has the lease on the operation, or on another operation that uses Route.
type LeasedError struct {
	Operation Operation
	Route     string
}

func (e *LeasedError) Error() string {
	op := e.Operation
	if e.Route != "" {
		return fmt.Sprintf("route %q has a live operation, %s %s, whose lease is held by %s: wait, or run router ops cancel %s",
			e.Route, op.Verb, op.ID, op.Owner, op.ID)
	}
	return fmt.Sprintf("the lease of operation %s is held by %s, at %d of %d", op.ID, op.Owner, op.Progress.Done, op.Total)
}

// FinishedError says that an operation is completed or cancelled, and so cannot run again.
type FinishedError struct{ Operation Operation }

func (e *FinishedError) Error() string {
	op := e.Operation
	return fmt.Sprintf("operation %s was already %s, at %d of %d, by %s; it does not run again", op.ID, op.State, op.Progress.Done, op.Total, op.endedBy())
}

func (op *Operation) endedBy() string {
	if op.State == Cancelled {
		return op.CancelledBy
	}
	return op.Owner
}

// MismatchError says that an operation's id was given with other arguments.
type MismatchError struct{ Operation Operation }

func (e *MismatchError) Error() string {
	op := e.Operation
	return fmt.Sprintf("operation %s is `%s %s`: give the same arguments to resume it, or use another --op", op.ID, op.Verb, op.Arguments)
}
