package nats

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// position is where a message is in its stream. The time is part of it, because
// a stream that was recreated, or lost its tail, uses sequences again.
type position struct {
	sequence uint64
	stored   int64
}

// origin turns one stream's messages into deliveries.
type origin struct {
	stream   string
	idPrefix string
}

func newOrigin(stream *jetstream.StreamInfo) origin {
	name := stream.Config.Name
	return origin{stream: name, idPrefix: name + "-" + strconv.FormatInt(stream.Created.UnixNano()/int64(time.Millisecond), 36) + "-"}
}

func (o origin) delivery(msg *natsgo.Msg, at position) *broker.Delivery {
	var m *message.Message
	panicked := message.CatchPanic(func() { m = natswire.Decode(msg.Subject, msg.Header, msg.Data) })
	if panicked != nil {
		m = message.Undecoded(msg.Subject, fmt.Sprintf("%q", msg.Header), msg.Data)
	}
	m.Origin = o.stream
	if m.ID == "" {
		m.ID = o.idPrefix + strconv.FormatUint(at.sequence, 10)
	}
	d := &broker.Delivery{Message: m, Identity: o.identity(at), Tag: at.sequence, Sequence: at.sequence, Failure: panicked}
	// The client hands over a message without the headers that it could not parse.
	if msg.Header == nil && msg.Size() > len(msg.Subject)+len(msg.Reply)+len(msg.Data) {
		d.Failure = message.NewFailure(message.Malformed, "its NATS headers cannot be parsed, and could not be fetched from the stream")
	}
	return d
}

// salvageTries is on how many deliveries unparsable headers are asked for, before the message is parked without them.
const salvageTries = 5

// salvage adds a message's unparsable headers as bytes, since the ack may delete them.
func (o origin) salvage(c *conn, d *broker.Delivery) error {
	if c == nil {
		return errLost
	}
	ctx, cancel := context.WithTimeout(c.life, time.Second)
	defer cancel()
	stored, err := c.stored(ctx, o.stream, lookup{Sequence: d.Sequence})
	if err == nil {
		keepRawHeaders(d, stored.Headers)
	}
	return err
}

func keepRawHeaders(d *broker.Delivery, raw []byte) {
	const name = message.OriginalPrefix + "Headers"
	d.Message.Headers = message.Headers{{Name: name, Value: message.Text(string(raw))}}
	d.Failure = message.NewFailure(message.Malformed, "its NATS headers cannot be parsed, and are kept in "+name)
}

func (o origin) identity(at position) message.Identity {
	var buf [128]byte
	text := binary.BigEndian.AppendUint64(buf[:0], at.sequence)
	text = binary.BigEndian.AppendUint64(text, uint64(at.stored))
	sum := sha256.Sum256(append(text, o.stream...))
	return message.Identity(sum[:])
}
