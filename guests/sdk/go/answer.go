package guest

import (
	"slices"
	"time"
)

// Verdict is a classifier's answer. Make one with Send, Drop or Refuse; the
// zero Verdict fails the call.
type Verdict struct {
	Choice  Choice
	Outputs []string
	Headers []Header
	Reason  string
}

// Choice is the kind of a Verdict or a Result.
type Choice uint32

// The choices, numbered as in the ABI.
const (
	ChoiceSend Choice = iota + 1
	ChoiceDrop
	ChoiceRefuse
)

// Send offers the message to the named outputs of its route.
func Send(outputs ...string) Verdict { return Verdict{Choice: ChoiceSend, Outputs: outputs} }

// Drop acknowledges the message and sends it nowhere.
func Drop() Verdict { return Verdict{Choice: ChoiceDrop} }

// Refuse fails the message for good, with a reason for the operator.
func Refuse(reason string) Verdict { return Verdict{Choice: ChoiceRefuse, Reason: reason} }

// WithHeader returns a Send verdict that also sets a header on the outgoing message.
func (v Verdict) WithHeader(name, value string) Verdict {
	v.Headers = append(slices.Clip(v.Headers), Header{name, value})
	return v
}

// Ruling is a dead-letter policy's answer. Make one with Park, Retry, Divert or
// Discard; the zero Ruling fails the call.
type Ruling struct {
	Action Action
	Delay  time.Duration
	Output string
}

// Action is the kind of a Ruling.
type Action uint32

// The actions, numbered as in the ABI.
const (
	ActionPark Action = iota + 1
	ActionRetry
	ActionDivert
	ActionDiscard
)

// Park keeps the message for an operator.
func Park() Ruling { return Ruling{Action: ActionPark} }

// Retry tries again after delay, or on the route's schedule if delay is zero.
// The router parks the message instead once it has no attempts left.
func Retry(delay time.Duration) Ruling { return Ruling{Action: ActionRetry, Delay: delay} }

// Divert sends the message to the named output of its route.
func Divert(output string) Ruling { return Ruling{Action: ActionDivert, Output: output} }

// Discard acknowledges the message and keeps no copy.
func Discard() Ruling { return Ruling{Action: ActionDiscard} }
