package engine

import (
	"context"
	"time"
)

// Classifier is a guest that advises where a message goes. It is safe for
// concurrent use. Unless ctx ended, an error is a *Failure, or an *Outage if the guest could not be started.
type Classifier interface {
	Classify(ctx context.Context, m *Envelope) (Verdict, error)
	// Digest is the module's SHA-256, in hexadecimal.
	Digest() string
}

// Choice is what a classifier wants done with a message.
type Choice uint8

// The choices.
const (
	Send Choice = iota
	Drop
	Refuse
)

// Verdict is a classifier's answer. The engine checks the names in it.
type Verdict struct {
	Choice  Choice
	Outputs []string // with Send
	Headers []Header // with Send: set on the outgoing message
	Reason  string   // with Refuse
}

// Policy is a guest that advises what to do about a message's failure. It is
// safe for concurrent use. Unless ctx ended, an error is a *Failure, or an *Outage if the guest could not be started.
type Policy interface {
	Rule(ctx context.Context, c Case) (Ruling, error)
	Digest() string
}

// Case is what a Policy rules on.
type Case struct {
	Message *Envelope
	Failure Failure
	// Attempts counts the message's failures, this one included.
	Attempts    int
	MaxAttempts int
}

// Action is what happens to a message that failed.
type Action uint8

// The actions.
const (
	Park Action = iota
	Retry
	Divert
	Discard
)

// Ruling is a policy's answer. The engine may overrule it.
type Ruling struct {
	Action Action
	Delay  time.Duration // with Retry; zero follows the route's schedule
	Output string        // with Divert
}
