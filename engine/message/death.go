package message

import (
	"cmp"
	"fmt"
	"math"
	"strings"
)

// maxError bounds the error that a Death copies, so that a failure's detail has room for it.
const maxError = MaxDetail / 2

// NoOriginAdvice is what to do about a dead letter from RabbitMQ whose queue is not known.
const NoOriginAdvice = "set from.origin to an expression that gives its queue"

// Death describes a dead letter of another application, from its headers on RabbitMQ or from an advisory on NATS.
type Death struct {
	// Consumer is set on NATS, and the next six on RabbitMQ.
	Consumer string `json:"consumer,omitempty"`
	// By is who recorded the death: x-death, a framework or from.origin. Records of earlier releases have none.
	By       string `json:"by,omitempty"`
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Key      string `json:"key,omitempty"`
	// CC has the message's further routing keys.
	CC []string `json:"cc,omitempty"`
	// QueueOnly means that an empty Exchange or Key was not recorded, and is not the default exchange or an empty key.
	QueueOnly bool `json:"queue_only,omitempty"`
	// Reason is the broker's own term, such as max_deliveries, terminated or rejected, or else failed or unknown.
	// Note is the reason that the application gave when it terminated the message.
	Reason string `json:"reason"`
	Note   string `json:"note,omitempty"`
	// Error is what the application recorded of its failure. Its first line says what failed.
	Error string `json:"error,omitempty"`
	// Count is the deliveries on NATS. On RabbitMQ it is how often that queue dead-lettered the message, or a framework's attempts.
	Count uint64 `json:"count"`
	// Gone means that the stream no longer had the message.
	Gone bool `json:"gone,omitempty"`
}

// The values of Death.By that are no framework's name.
const (
	byBroker     = "x-death"
	byExpression = "from.origin"
)

// The values of Death.Reason that are no broker's term.
const (
	reasonFailed  = "failed"
	reasonUnknown = "unknown"
)

// HasOrigin reports whether a dead letter from RabbitMQ can be sent back: its queue is known, or else its exchange and key.
func (d *Death) HasOrigin() bool { return d.Queue != "" || d.Exchange != "" }

// Keys returns the routing key with which the message failed and then its further keys, or nil if they are not known.
func (d *Death) Keys() []string {
	if !d.isRecorded(d.Key) {
		return nil
	}
	return append([]string{d.Key}, d.CC...)
}

func (d *Death) isRecorded(exchangeOrKey string) bool {
	return exchangeOrKey != "" || d.HasOrigin() && !d.QueueOnly
}

// SetQueue names the queue in which the message failed, in place of what its headers say.
func (d *Death) SetQueue(name string) {
	if !d.HasOrigin() {
		d.QueueOnly, d.Reason, d.Count = true, reasonFailed, max(d.Count, 1)
	}
	if name != d.Queue {
		d.By = byExpression
	}
	d.Queue = clipName(name)
}

// SetError keeps the start of an application's text as the error.
func (d *Death) SetError(text string) {
	d.Error = strings.Clone(strings.ReplaceAll(Clip(strings.TrimSpace(text), maxError), "\r\n", "\n"))
}

// clipName bounds a name from a header. One that is too long for AMQP stays so, and cannot become another's name.
func clipName(name string) string { return name[:min(len(name), 256)] }

// DeathFieldNames lists the names that Field takes.
func DeathFieldNames() []string {
	return []string{"queue", "exchange", "key", "consumer", "reason", "count", "error"}
}

// Field returns a field by the name that users write, or false if the death has none. The default exchange and an empty key are not missing.
func (d *Death) Field(name string) (Value, bool) {
	switch name {
	case "queue":
		return Text(d.Queue), d.Queue != ""
	case "exchange":
		return Text(d.Exchange), d.isRecorded(d.Exchange)
	case "key":
		return Text(d.Key), d.isRecorded(d.Key)
	case "consumer":
		return Text(d.Consumer), d.Consumer != ""
	case "reason":
		return Text(d.Reason), true
	case "count":
		return Integer(int64(min(d.Count, math.MaxInt64))), true
	case "error":
		text := cmp.Or(d.Error, d.Note)
		return Text(text), text != ""
	default:
		return Value{}, false
	}
}

// String says where and why the message died. The error starts on its first line.
func (d *Death) String() string { return d.withError(d.place(), cmp.Or(d.Error, d.Note)) }

// Summary is String without what an application wrote, which the log must not show.
func (d *Death) Summary() string {
	if d.By == "" || d.By == byBroker || !d.HasOrigin() {
		return d.withError(d.place(), "")
	}
	return "the application gave up on it, according to " + d.By
}

func (d *Death) place() string {
	switch {
	case d.Consumer != "":
		return fmt.Sprintf("consumer %q gave up after %d deliveries: %s", d.Consumer, d.Count, d.Reason)
	case !d.HasOrigin():
		return "no x-death or framework's header says where it failed (" + NoOriginAdvice + ")"
	case d.Queue == "":
		return fmt.Sprintf("failed in some queue of exchange %q with key %q (%s names none, so it returns to each; from.origin can name one)", d.Exchange, d.Key, d.By)
	case d.By == "", d.By == byBroker:
		return fmt.Sprintf("died in queue %q, from exchange %q with key %q, count %d: %s", d.Queue, d.Exchange, d.Key, d.Count, d.Reason)
	default:
		return fmt.Sprintf("failed in queue %q (%s)", d.Queue, d.By)
	}
}

func (d *Death) withError(text, errorText string) string {
	if errorText != "" {
		text += ": " + Clip(errorText, maxError+len("…"))
	}
	if d.Gone {
		text += "; the stream no longer had the message, so its body is gone"
	}
	return text
}
