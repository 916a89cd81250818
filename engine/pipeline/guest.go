package pipeline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"wasmrouter/engine/message"
)

// Guests are the guests of one route. Any of them may be nil.
type Guests struct {
	Transform  Transformer
	Classifier Classifier
	// OutputTransforms has one for each of Rules.Outputs, or is empty.
	OutputTransforms []Transformer
	Policy           Policy
}

func (g *Guests) outputTransform(index int) Transformer {
	if len(g.OutputTransforms) == 0 {
		return nil
	}
	return g.OutputTransforms[index]
}

// SeeEveryMessage reports whether a guest is called for messages that have not failed.
func (g *Guests) SeeEveryMessage() bool {
	return g.Transform != nil || g.Classifier != nil || slices.ContainsFunc(g.OutputTransforms, func(t Transformer) bool { return t != nil })
}

// Digests returns the digests of the guests that may have had a hand in a failure, by their keys in the routes file.
func (p *Pipeline) Digests(classified, askedPolicy bool) map[string]string {
	digests := map[string]string{}
	if p.guests.Transform != nil {
		digests[string(TransformRole)] = p.guests.Transform.Digest()
	}
	if classified {
		digests[string(ClassifyRole)] = p.guests.Classifier.Digest()
	}
	for i, guest := range p.guests.OutputTransforms {
		if guest != nil {
			digests["to."+p.rules.Outputs[i].Name+"."+string(TransformRole)] = guest.Digest()
		}
	}
	if askedPolicy {
		digests[string(PolicyRole)] = p.guests.Policy.Digest()
	}
	return digests
}

// Classifier is a guest that advises where a message goes. It is safe for
// concurrent use. Unless ctx ended, an error is a *message.Failure,
// or a *broker.OutageError if the guest could not be started.
type Classifier interface {
	Classify(ctx context.Context, m *message.Message) (Verdict, error)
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
	Outputs []string         // with Send
	Headers []message.Header // with Send: set on the outgoing message
	Reason  string           // with Refuse
}

// Transformer is a guest that makes no, one or many messages of one. It is safe for
// concurrent use. Unless ctx ended, an error is a *message.Failure,
// or a *broker.OutageError if the guest could not be started.
type Transformer interface {
	// Transform fails with the reason message.Refused if the guest refuses the message.
	Transform(ctx context.Context, m *message.Message) ([]Transformed, error)
	Digest() string
}

// Transformed is one message of a Transformer's answer. It is the input, with these changes.
type Transformed struct {
	// Body replaces the input's, unless KeepBody is set. It shares no memory with the guest.
	Body     []byte
	KeepBody bool
	message.Change
}

// Policy is a guest that advises what to do about a message's failure. It is
// safe for concurrent use. Unless ctx ended, an error is a *message.Failure,
// or a *broker.OutageError if the guest could not be started.
type Policy interface {
	Decide(ctx context.Context, c FailedMessage) (PolicyDecision, error)
	Digest() string
}

// FailedMessage is what a Policy is asked about.
type FailedMessage struct {
	Message *message.Message
	Failure message.Failure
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

// PolicyDecision is a policy's answer. The engine may overrule it.
type PolicyDecision struct {
	Action Action
	Delay  time.Duration // with Retry; zero follows the route's schedule
	Output string        // with Divert
}

// Role is what a route uses a guest for, named as in the routes file.
type Role string

// The roles.
const (
	ClassifyRole  Role = "classify"
	TransformRole Role = "transform"
	PolicyRole    Role = "dead_letter_policy"
)

// CheckHeader refuses a header that a guest may not set.
func CheckHeader(name string) *message.Failure {
	if message.CheckSettable(name) != nil {
		return message.NewFailure(message.GuestFailed, fmt.Sprintf("the guest set header %q, which is reserved", name))
	}
	return nil
}
