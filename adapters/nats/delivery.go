package nats

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine"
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

func (o origin) delivery(msg *natsgo.Msg, at position) *engine.Delivery {
	m := natswire.Decode(msg.Subject, msg.Header, msg.Data)
	m.Origin = o.stream
	if m.ID == "" {
		m.ID = o.idPrefix + strconv.FormatUint(at.sequence, 10)
	}
	d := &engine.Delivery{Message: m, Identity: o.identity(at), Tag: at.sequence, Sequence: at.sequence}
	// The client hands over a message without the headers that it could not parse.
	if msg.Header == nil && msg.Size() > len(msg.Subject)+len(msg.Reply)+len(msg.Data) {
		d.Failure = engine.Fail(engine.Malformed, "its NATS headers cannot be parsed, and could not be fetched from the stream")
	}
	return d
}

// salvageTries is on how many deliveries unparsable headers are asked for, before the message is parked without them.
const salvageTries = 5

// salvage adds a message's unparsable headers as bytes, since the ack may delete them.
func (o origin) salvage(c *conn, d *engine.Delivery) error {
	const name = engine.OriginalPrefix + "Headers"
	raw, err := o.rawHeaders(c, d.Sequence)
	if err == nil {
		d.Message.Headers = engine.Headers{{Name: name, Value: engine.Text(string(raw))}}
		d.Failure = engine.Fail(engine.Malformed, "its NATS headers cannot be parsed, and are kept in "+name)
	}
	return err
}

func (o origin) rawHeaders(c *conn, sequence uint64) ([]byte, error) {
	if c == nil {
		return nil, errLost
	}
	reply, err := c.Request("$JS.API.STREAM.MSG.GET."+o.stream, fmt.Appendf(nil, `{"seq":%d}`, sequence), time.Second)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Headers []byte `json:"hdrs"`
		} `json:"message"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == nil {
		return answer.Message.Headers, err
	}
	return nil, answer.Error
}

func (o origin) identity(at position) engine.Identity {
	var buf [128]byte
	text := binary.BigEndian.AppendUint64(buf[:0], at.sequence)
	text = binary.BigEndian.AppendUint64(text, uint64(at.stored))
	sum := sha256.Sum256(append(text, o.stream...))
	return engine.Identity(sum[:])
}
