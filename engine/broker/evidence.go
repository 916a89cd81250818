package broker

import (
	"time"

	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
)

// Outcome is how a publish ended.
type Outcome string

// The outcomes.
const (
	Confirmed Outcome = "confirmed"
	Rejected  Outcome = "rejected"
	// Ambiguous means that the broker may or may not have the message.
	Ambiguous Outcome = "ambiguous"
)

// Sent says whether the message's bytes left the process.
type Sent string

// The values of Sent.
const (
	NotSent   Sent = "no"
	WasSent   Sent = "yes"
	MaybeSent Sent = "unknown"
)

// Cause is why a publish was not confirmed.
type Cause string

// Causes that are the destination's fault.
const (
	Unreachable Cause = "unreachable" // no connection, or it was lost
	TimedOut    Cause = "timeout"
	Blocked     Cause = "blocked" // a resource alarm
	Nacked      Cause = "nacked"  // refused for now, as by a full queue or stream
	Missing     Cause = "missing" // no such queue, exchange or stream
	Denied      Cause = "denied"
	Unfit       Cause = "unfit"   // the destination would not keep the message as required
	Standby     Cause = "standby" // another replica runs the ordered route
	// ChannelClosed marks the publishes that were unconfirmed when one of them closed their channel.
	ChannelClosed Cause = "channel_closed"
)

// Causes that are the message's fault. Each is also its parked Reason.
const (
	NoRoute        = Cause(message.Unroutable)
	Oversized      = Cause(message.TooLarge)
	InvalidAddress = Cause(message.BadAddress)
	Invalid        = Cause(message.Malformed)
	Panicked       = Cause(message.InternalError)
)

// Evidence is the record of one publish.
type Evidence struct {
	Outcome Outcome      `json:"outcome"`
	Sent    Sent         `json:"sent"`
	Level   config.Level `json:"level,omitempty"`
	// Stream and Sequence are where JetStream put the message.
	Stream   string `json:"stream,omitempty"`
	Sequence uint64 `json:"sequence,omitempty"`
	// Duplicate means that the stream already had the message.
	Duplicate bool `json:"duplicate,omitempty"`
	// Resent means that the adapter itself sent the message more than once.
	Resent bool `json:"-"`
	// Partial means that some queues may have kept a message that was rejected.
	Partial bool `json:"partial,omitempty"`
	// WholeOutput means that what is full or missing serves every address of the output.
	WholeOutput bool `json:"-"`
	// BodyAlone goes with Oversized, and means that the limit does not count the headers.
	BodyAlone bool `json:"-"`
	// MaybeMessageFault is set if the destination's fault may concern this message alone. It
	// becomes the message's Reason if the destination takes others meanwhile.
	MaybeMessageFault message.Reason `json:"-"`
	Cause             Cause          `json:"cause,omitempty"`
	Detail            string         `json:"detail,omitempty"`
	Took              time.Duration  `json:"took_ns"`
}

// Unsent is the evidence for a message that the router did not send.
func Unsent(cause Cause, detail string) Evidence {
	return Evidence{Outcome: Rejected, Sent: NotSent, Cause: cause, Detail: message.ClipDetail(detail)}
}

// Declined is the evidence for a message that the broker refused.
func Declined(cause Cause, detail string) Evidence {
	return Evidence{Outcome: Rejected, Sent: WasSent, Cause: cause, Detail: message.ClipDetail(detail)}
}

// Unknown is the evidence for a message that got no answer.
func Unknown(cause Cause, detail string) Evidence {
	return Evidence{Outcome: Ambiguous, Sent: MaybeSent, Cause: cause, Detail: message.ClipDetail(detail)}
}

// IsMessageFault reports whether the publish provably failed because of its message.
func (e *Evidence) IsMessageFault() bool {
	switch e.Cause {
	case NoRoute, Oversized, InvalidAddress, Invalid, Panicked:
		return e.Outcome == Rejected
	default:
		return false
	}
}
