package operation

import (
	"fmt"
	"time"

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

// State is how far an operation is.
type State string

// The states. Completed and Cancelled are final.
const (
	// Started has an owner, who may have died.
	Started     State = "started"
	Interrupted State = "interrupted"
	Completed   State = "completed"
	Cancelled   State = "cancelled"
)

func (s State) final() bool { return s == Completed || s == Cancelled }
func (s State) known() bool { return s == Started || s == Interrupted || s.final() }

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
	// Token is the fencing token. It rises whenever the operation is given to an owner or taken from one.
	Token uint64 `json:"token"`
	// Owner is the latest.
	Owner string `json:"owner"`

	StartedBy   string    `json:"started_by"`
	StartedAt   time.Time `json:"started_at"`
	UpdatedAt   time.Time `json:"updated_at"`
	CancelledBy string    `json:"cancelled_by,omitempty"`
}

// stopped is the state of an operation that ends before its selection does.
func (op *Operation) stopped() State {
	if op.CancelledBy != "" {
		return Cancelled
	}
	return Interrupted
}

// sameLease compares more than the token, which begins again at 1 if someone deletes the entry.
func (op *Operation) sameLease(other *Operation) bool {
	return op.Token == other.Token && op.Owner == other.Owner && op.StartedAt.Equal(other.StartedAt)
}

// Progress only grows.
type Progress struct {
	// Done counts the messages that are finished with. Of those, Parked failed
	// and Dropped were dropped by a rule.
	Done    uint64 `json:"done"`
	Parked  uint64 `json:"parked"`
	Dropped uint64 `json:"dropped"`
	// Cursor is, in a replay, the sequence up to which all is done.
	Cursor uint64 `json:"cursor,omitempty"`
}

func (p *Progress) grow(to Progress) {
	*p = Progress{max(p.Done, to.Done), max(p.Parked, to.Parked), max(p.Dropped, to.Dropped), max(p.Cursor, to.Cursor)}
}

// LeasedError says that a live owner has the operation, or another that has one of its routes.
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

// FinishedError says that an operation does not run again.
type FinishedError struct{ Operation Operation }

func (e *FinishedError) Error() string {
	op := e.Operation
	return fmt.Sprintf("operation %s was already %s, at %d of %d, by %s; it does not run again", op.ID, op.State, op.Progress.Done, op.Total, op.finisher())
}

func (op *Operation) finisher() string {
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
