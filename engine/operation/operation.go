// Package operation runs redrives, replays and purges. A [Journal] records each in the store, so that it
// can be resumed or cancelled, and gives it to one process at a time under a [Lease]. A [Job] does the
// work: it sends the operation's messages through the same route.Route as live traffic.
//
// It may import message, expr, config, broker, store, delivery, route and parking.
package operation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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
	// Edit is the redrive of one message with a new body.
	Edit Verb = "edit"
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
	// Arguments are the selectors and edits as they were typed, and Selection what the selectors meant at the start.
	Arguments string            `json:"arguments"`
	Selection parking.Selection `json:"selection"`
	// Repair is zero for an operation that sends its messages as they are, through their own routes.
	Repair Repair `json:"repair,omitzero"`
	// Routes are those of the selected messages, in ascending order.
	Routes []string `json:"routes"`
	Total  uint64   `json:"total"`

	// Note says why. It has a further line for each other note that a resume gave.
	Note string `json:"note,omitempty"`
	// Reports are the files that its owners have written reports to, each on its own machine. The latest is last.
	Reports []string `json:"reports,omitempty"`
	// IDs has the records that were purged, or sent with a Repair.
	IDs IDSet `json:"ids,omitzero"`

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

// leasedRoutes returns every route that the operation reads or sends through, in ascending order.
func (op *Operation) leasedRoutes() []string {
	routes := slices.Clone(op.Routes)
	if op.Repair.Through != "" {
		routes = append(routes, op.Repair.Through)
	}
	slices.Sort(routes)
	return slices.Compact(routes)
}

// keepsIDs reports whether the operation destroys or changes records, so that the journal must say which.
func (op *Operation) keepsIDs() bool { return op.Verb == Purge || !op.Repair.IsZero() }

// addProof takes in the note and the report of a request to start or resume the operation.
func (op *Operation) addProof(request *Operation) {
	if !strings.Contains("\n"+op.Note+"\n", "\n"+request.Note+"\n") {
		op.Note = strings.Trim(op.Note+"\n"+request.Note, "\n")
	}
	for _, report := range request.Reports {
		op.Reports = append(slices.DeleteFunc(slices.Clone(op.Reports), func(r string) bool { return r == report }), report)
	}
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
	// Partial counts those that were delivered to one output, and stay parked for others.
	Partial uint64 `json:"partial,omitempty"`
	// Cursor is, in a replay, the sequence up to which every message is done.
	Cursor uint64 `json:"cursor,omitempty"`
	// LastKept is the latest record that is done and still parked under its id. A resume begins after it.
	LastKept Position `json:"last_kept,omitzero"`
}

// Position is a record's place in the order in which an operation works.
type Position struct {
	Route string `json:"route"`
	ID    uint64 `json:"id"`
}

func (p Position) isAfter(other Position) bool {
	return cmp.Or(cmp.Compare(p.Route, other.Route), cmp.Compare(p.ID, other.ID)) > 0
}

func (p *Progress) add(r *Result) {
	p.Done++
	switch {
	case r.Outcome == Parked:
		p.Parked++
	case r.Outcome == Dropped:
		p.Dropped++
	case len(r.Lacking) > 0:
		p.Partial++
	}
}

func (p *Progress) raise(to Progress) {
	p.Done, p.Parked, p.Dropped = max(p.Done, to.Done), max(p.Parked, to.Parked), max(p.Dropped, to.Dropped)
	p.Partial, p.Cursor = max(p.Partial, to.Partial), max(p.Cursor, to.Cursor)
	if to.LastKept.isAfter(p.LastKept) {
		p.LastKept = to.LastKept
	}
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
	if op.lostFields() {
		return fmt.Sprintf("an older router has rewritten operation %s without some of its edits or selectors, so it cannot be resumed: "+
			"start another for the rest, with %s", op.ID, op.Arguments)
	}
	return fmt.Sprintf("operation %s is `%s %s`: give the same arguments to resume it, or use another --op", op.ID, op.Verb, op.Arguments)
}
