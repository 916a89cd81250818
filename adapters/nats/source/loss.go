package source

import (
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/engine/broker"
)

// loss is a count of discarded messages.
type loss struct {
	Count uint64 `json:"count"`
	// UpTo means that Count may be too high, and AtLeast that it may be too low.
	UpTo    bool `json:"up_to,omitempty"`
	AtLeast bool `json:"at_least,omitempty"`
}

func exactly(count uint64) loss { return loss{Count: count} }
func upTo(count uint64) loss    { return loss{Count: count, UpTo: count > 0} }

func (l loss) plus(other loss) loss {
	return loss{l.Count + other.Count, l.UpTo || other.UpTo, l.AtLeast || other.AtLeast}
}

func (l loss) String() string {
	text := fmt.Sprintf("%d messages", l.Count)
	if l.Count == 1 {
		text = "1 message"
	}
	switch {
	case l.UpTo && l.AtLeast:
		return "about " + text
	case l.UpTo:
		return "up to " + text
	case l.AtLeast:
		return "at least " + text
	}
	return text
}

// reportLoss reports a first loss at once, and adds up those that follow it.
func (c *comparison) reportLoss(lost loss) {
	next := &c.next.Discards
	next.Unreported = next.Unreported.plus(lost)
	interval := longReportInterval
	if lost.Count == 0 {
		interval = shortReportInterval
	}
	if next.Unreported.Count == 0 || c.kind != finalCheck && c.next.SeenAt.Sub(next.ReportedAt) < interval {
		return
	}
	incident := broker.Incident{
		Kind: broker.SourceDiscarded, Messages: next.Unreported.Count,
		Detail: fmt.Sprintf("stream %q removed %s that the route had not finished", c.source.conf.Stream, next.Unreported),
	}
	switch {
	case c.previous != nil && !c.sameConsumer && c.retention() == jetstream.InterestPolicy:
		incident.Detail += ", because an interest stream keeps nothing for a consumer that is deleted"
	case natsconn.MayEvict(&c.snapshot.stream.Config):
		incident.Detail += ", by its limits or by a purge"
		incident.Fix = "raise the stream's limits so that they outlast a hold, a pause or a stop; router check --live lists them"
	default:
		incident.Detail += ", by a purge or a delete"
	}
	c.incidents = append(c.incidents, incident)
	next.Unreported, next.ReportedAt = loss{}, c.next.SeenAt
}
