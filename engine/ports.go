package engine

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"time"

	"wasmrouter/engine/mailbox"
)

// WindowBytes bounds the bytes that one route holds unsettled. A single
// message may be larger; it then travels alone.
const WindowBytes = 16 << 20

// Source is where a route's messages come from.
type Source interface {
	// Prepare creates what is declared and checks what is there. Its error is a
	// *Refusal if waiting will not help.
	Prepare(ctx context.Context) error
	// Open prepares the source and starts a session with a limit of 0.
	Open(ctx context.Context) (Session, error)
}

// Session is a period in which deliveries can be settled. When it ends, the
// broker takes back every delivery that was not.
type Session interface {
	// Receive waits for deliveries. The slice is valid until the next call.
	//
	// An *Interruption leaves the session and its deliveries alive, and a
	// call that returns no error follows when it is over. io.EOF means that
	// everything has been handed over and the session waits for settlements.
	// Any other error ends the session.
	Receive(ctx context.Context) ([]*Delivery, error)
	// Limit sets how many unsettled deliveries the session may ask the broker
	// for, or with Stop ends the flow for good. It does not block.
	Limit(n int)
	// Settle does not block, and does not keep the slice.
	Settle(batch []Settlement)
	// Close sends the settlements that it still has and gives back the rest.
	Close(ctx context.Context)
}

// Stop is the limit after which Receive hands over what the broker had already
// sent and then returns io.EOF.
const Stop = -1

// Interruption reports that a session cannot reach its broker for now.
type Interruption struct{ Err error }

func (e *Interruption) Error() string { return e.Err.Error() }
func (e *Interruption) Unwrap() error { return e.Err }

// ErrUndecodable ends a session whose broker sent something that the client cannot read.
var ErrUndecodable = errors.New("the broker sent a delivery that cannot be decoded")

// CutShort ends a session that may have used up a delivery without handing it
// over, at a source that redelivers a message only Limit times.
type CutShort struct {
	Limit int
	Err   error
}

func (e *CutShort) Error() string { return e.Err.Error() }
func (e *CutShort) Unwrap() error { return e.Err }

// Delivery is one handing-over of a message by its source.
type Delivery struct {
	Message  *Envelope
	Identity Identity
	// IdentityIsContent means that a separate message with the same content has the same Identity.
	IdentityIsContent bool
	// Tag is the session's own name for the delivery.
	Tag uint64
	// Sequence is the message's place in its stream, or 0 on RabbitMQ.
	Sequence    uint64
	Redelivered bool
	// Limited means that the broker gives up on the message after Left more
	// deliveries. Left is negative once that limit has proved to be wrong.
	Limited bool
	Left    int
	// LimitUnknown means that the broker has counted an earlier delivery, and that its limit may be lower than Left says.
	LimitUnknown bool
	// Repeat means that the broker has delivered the held message with this Tag
	// again. Only Left is news.
	Repeat bool
	// Expires is when the source will discard the message, if it is known to.
	Expires time.Time
	// Progress is what earlier attempts achieved.
	Progress Progress
	// LedgerKey is set if a retry cannot carry Progress in the message. The
	// Ledger keeps it then, and the retry is a settlement with Later.
	LedgerKey Identity
	// Failure is set if the source already found the message at fault.
	Failure *Failure
	// Death is set on another application's dead letter, and Redriven if an operator sends that again.
	Death    *Death
	Redriven bool

	// progressUnknown means that the Ledger could not be read.
	progressUnknown bool
}

func (d *Delivery) ledgered() bool { return d.LedgerKey != Identity{} }

// worn reports whether this delivery is the one before the broker's last, or later.
func (d *Delivery) worn() bool {
	return d.Limited && (d.Left < 1 || d.Left == 1 && d.Redelivered)
}

// last reports whether the broker will not deliver the message again.
func (d *Delivery) last() bool { return d.Limited && d.Left < 1 }

// Progress outlasts a delivery.
type Progress struct {
	// Attempts counts the message's own failures.
	Attempts int
	// Confirmed names the outputs that have the message.
	Confirmed []string
}

// Disposal is what a settlement asks of the source.
type Disposal uint8

// The disposals.
const (
	// Ack lets the source forget the message.
	Ack Disposal = iota
	// Later asks for the message again after a delay.
	Later
	// Reject sends the message to its queue's own dead-letter exchange.
	Reject
)

// Settlement ends one delivery.
type Settlement struct {
	Tag      uint64
	Disposal Disposal
	Delay    time.Duration
	Fate     Fate
}

// Output is where a route sends messages.
type Output interface {
	// Prepare creates what is declared and checks what is there. Its error is a
	// *Refusal if waiting will not help.
	Prepare(ctx context.Context) error
	// Publish sends jobs, in order and without waiting for answers, until ctx
	// ends. It reports each job once, within the output's timeout unless the
	// broker has blocked it. report does not block, and does not keep the slice.
	Publish(ctx context.Context, jobs *mailbox.Box[*Job], report func(...Result))
}

// Job is one message for one output.
type Job struct {
	Message *Envelope
	Address string
	// Identity and Scope make the duplicate key.
	Identity Identity
	Scope    string

	leg *leg
}

// Key returns the job's duplicate key.
func (j *Job) Key() string { return DuplicateKey(j.Scope, j.Identity) }

// DuplicateKey is the same for every sending of one message within one scope,
// and different for any other message or scope.
func DuplicateKey(scope string, id Identity) string {
	var buf [256]byte
	sum := sha256.Sum256(append(append(buf[:0], id[:]...), scope...))
	return string(base64.RawURLEncoding.AppendEncode(append(buf[:0], "router-"...), sum[:16]))
}

// Result is the evidence for a job. With no Job it says that the broker has
// stalled the publishes in flight, which are still to be reported.
type Result struct {
	Job      *Job
	Evidence Evidence
}

// Delayer keeps a copy of a delivery, with its progress, and returns it to the
// source after a delay. Sources whose deliveries have no LedgerKey need one.
type Delayer interface {
	Delay(ctx context.Context, d *Delivery, p Progress, delay time.Duration) Evidence
}

// Ledger keeps the progress of messages that wait at their source for a retry.
type Ledger interface {
	// Load returns zero progress for a message that has no entry, and a *Failure
	// for an entry that cannot be read.
	Load(ctx context.Context, route string, d *Delivery) (Progress, error)
	Save(ctx context.Context, route string, d *Delivery, p Progress) Evidence
	// Forget deletes an entry. One that is already gone is no error.
	Forget(ctx context.Context, route string, key Identity) error
}

// Parker stores messages that cannot be delivered. A confirm means that the
// record is there now.
type Parker interface {
	Park(ctx context.Context, u *Undelivered) Evidence
}

// Undelivered is a message to park, and all that is known about why.
type Undelivered struct {
	Route    string
	Delivery *Delivery
	// Key is the duplicate key for the record.
	Key      string
	Failure  Failure
	Progress Progress
	// Evidence has the last publish to each output that this delivery tried.
	Evidence map[string]Evidence
	// Guests has the digest of each guest that saw the message, by its role.
	Guests map[string]string
}

// Refusal is a mistake in the routes file that only a broker could reveal.
type Refusal struct {
	// Key is the key path, and Text says what is wrong and how to mend it.
	Key  string
	Text string
}

func (r *Refusal) Error() string { return r.Key + ": " + r.Text }

// Outage is an error that knows its Cause.
type Outage struct {
	Cause Cause
	Err   error
}

func (e *Outage) Error() string { return e.Err.Error() }
func (e *Outage) Unwrap() error { return e.Err }

// Unavailable is the evidence for a message that was not sent because its
// destination could not be prepared. Once a route runs, even a Refusal is only
// a reason to hold.
func Unavailable(err error) Evidence {
	if outage, ok := errors.AsType[*Outage](err); ok {
		return Unsent(outage.Cause, err.Error())
	}
	if _, ok := errors.AsType[*Refusal](err); ok {
		return Unsent(Unfit, err.Error())
	}
	return Unsent(Unreachable, err.Error())
}
