package source

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// Origin turns one stream's messages into deliveries.
type Origin struct {
	stream   string
	idPrefix string
}

// NewOrigin returns the Origin of a stream.
func NewOrigin(stream *jetstream.StreamInfo) Origin {
	name := stream.Config.Name
	return Origin{stream: name, idPrefix: name + "-" + strconv.FormatInt(stream.Created.UnixNano()/int64(time.Millisecond), 36) + "-"}
}

// Delivery decodes a message. The delivery has a Failure if its headers cannot be read.
func (o Origin) Delivery(msg *natsgo.Msg, at natsconn.Position) *broker.Delivery {
	var m *message.Message
	panicked := message.CatchPanic(func() { m = natswire.Decode(msg.Subject, msg.Header, msg.Data) })
	if panicked != nil {
		m = message.Undecoded(msg.Subject, fmt.Sprintf("%q", msg.Header), msg.Data)
	}
	m.Origin = o.stream
	if m.ID == "" {
		m.ID = o.idPrefix + strconv.FormatUint(at.Sequence, 10)
	}
	d := &broker.Delivery{Message: m, Identity: o.identity(at), Tag: at.Sequence, Sequence: at.Sequence, Failure: panicked}
	// The client hands over a message without the headers that it could not parse.
	if msg.Header == nil && msg.Size() > len(msg.Subject)+len(msg.Reply)+len(msg.Data) {
		d.Failure = message.NewFailure(message.Malformed, "its NATS headers cannot be parsed, and could not be fetched from the stream")
	}
	return d
}

// rawHeaderTries is on how many deliveries unparsable headers are asked for, before the message is parked without them.
const rawHeaderTries = 5

// FetchRawHeaders adds a message's unparsable headers as bytes, since the ack may delete them.
func (o Origin) FetchRawHeaders(c *natsconn.Conn, d *broker.Delivery) error {
	if c == nil {
		return natsconn.ErrConnectionLost
	}
	ctx, cancel := context.WithTimeout(c.Lifetime, time.Second)
	defer cancel()
	stored, err := c.GetStored(ctx, o.stream, natsconn.Lookup{Sequence: d.Sequence})
	if err == nil {
		KeepRawHeaders(d, stored.Headers)
	}
	return err
}

// KeepRawHeaders puts unparsable headers into one header of the message, and fails the delivery.
func KeepRawHeaders(d *broker.Delivery, raw []byte) {
	const name = message.OriginalPrefix + "Headers"
	d.Message.Headers = message.Headers{{Name: name, Value: message.Text(string(raw))}}
	d.Failure = message.NewFailure(message.Malformed, "its NATS headers cannot be parsed, and are kept in "+name)
}

func (o Origin) identity(at natsconn.Position) message.Identity {
	var buf [128]byte
	text := binary.BigEndian.AppendUint64(buf[:0], at.Sequence)
	text = binary.BigEndian.AppendUint64(text, uint64(at.Stored))
	sum := sha256.Sum256(append(text, o.stream...))
	return message.Identity(sum[:])
}

// Expiry returns when a stream will delete a message for its age, by the router's
// clock, or the zero time if it never will. askedAt is when the router asked for
// the stream's info. Only the server's own times are compared with each other, so
// the two clocks may differ by any amount.
func Expiry(stream *jetstream.StreamInfo, askedAt, stored time.Time, header natsgo.Header) time.Time {
	maxAge := stream.Config.MaxAge
	if stream.Config.AllowMsgTTL {
		text := header.Get(jetstream.MsgTTLHeader)
		if strings.EqualFold(text, "never") {
			return time.Time{} // this overrides max_age
		}
		if ttl := parseTTL(text); ttl > 0 && (maxAge == 0 || ttl < maxAge) {
			maxAge = ttl
		}
	}
	if maxAge == 0 {
		return time.Time{}
	}
	return askedAt.Add(stored.Sub(stream.TimeStamp)).Add(maxAge)
}

// parseTTL reads a duration or a number of seconds, as the server does. It returns 0 for anything else.
func parseTTL(text string) time.Duration {
	if text == "" {
		return 0
	}
	if ttl, err := time.ParseDuration(text); err == nil {
		return ttl.Truncate(time.Second)
	}
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0
	}
	return time.Duration(seconds) * time.Second
}
