package message

import (
	"cmp"
	"fmt"
	"math"
)

// Death describes a dead letter of another application, from RabbitMQ's x-death header or a NATS advisory.
type Death struct {
	// Consumer is set on NATS, and the next three on RabbitMQ.
	Consumer string `json:"consumer,omitempty"`
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Key      string `json:"key,omitempty"`
	// Reason is the broker's own term, such as max_deliveries, terminated or rejected.
	// Note is the reason that the application gave when it terminated the message.
	Reason string `json:"reason"`
	Note   string `json:"note,omitempty"`
	// Error is what the application recorded of its failure. Its first line says what failed.
	Error string `json:"error,omitempty"`
	// Count is the deliveries on NATS, and how often that queue dead-lettered the message on RabbitMQ.
	Count uint64 `json:"count"`
	// Gone means that the stream no longer had the message.
	Gone bool `json:"gone,omitempty"`
}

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
		return Text(d.Exchange), d.Queue != ""
	case "key":
		return Text(d.Key), d.Queue != ""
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

func (d *Death) String() string {
	text := fmt.Sprintf("consumer %q gave up after %d deliveries: %s", d.Consumer, d.Count, d.Reason)
	if d.Consumer == "" {
		text = fmt.Sprintf("died in queue %q, from exchange %q with key %q, count %d: %s", d.Queue, d.Exchange, d.Key, d.Count, d.Reason)
	}
	if d.Note != "" {
		text += ": " + Clip(d.Note, MaxDetail/2)
	}
	if d.Gone {
		text += "; the stream no longer had the message, so its body is gone"
	}
	return text
}
