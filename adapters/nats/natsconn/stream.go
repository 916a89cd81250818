package natsconn

import (
	"context"
	"errors"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

// Stream is a stream as it was looked up on one connection.
type Stream struct {
	jetstream.Stream
	Conn *Conn
	Conf jetstream.StreamConfig
}

// NewStream joins a stream and the connection on which it was looked up.
func NewStream(c *Conn, stream jetstream.Stream) *Stream {
	return &Stream{Stream: stream, Conn: c, Conf: stream.CachedInfo().Config}
}

// Publish stores one message and waits for the answer.
func (s *Stream) Publish(ctx context.Context, msg *natsgo.Msg) (*jetstream.PubAck, error) {
	msg = &natsgo.Msg{Subject: s.Conn.PublishSubject(msg.Subject), Header: msg.Header, Data: msg.Data}
	return s.Conn.JS.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
}

// DeleteIfPresent deletes a message. One that is already gone is no error.
func (s *Stream) DeleteIfPresent(ctx context.Context, sequence uint64) error {
	err := s.DeleteMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
		// The server has no code of its own for a message that is already gone.
		if _, missing := s.GetMsg(ctx, sequence); errors.Is(missing, jetstream.ErrMsgNotFound) {
			return nil
		}
	}
	return err
}

// Confirmed returns the evidence for a stream's ack.
func Confirmed(ack *jetstream.PubAck, level config.Level) broker.Evidence {
	return broker.Evidence{Outcome: broker.Confirmed, Sent: broker.WasSent, Level: level,
		Stream: ack.Stream, Sequence: ack.Sequence, Duplicate: ack.Duplicate}
}

// Position is where a message is in its stream. The time is part of it, because
// a stream that was recreated, or lost its last messages, uses sequences again.
type Position struct {
	Sequence uint64
	// Stored is in Unix nanoseconds.
	Stored int64
}

// PositionOf returns the position of a message that a consumer delivered.
func PositionOf(meta *natsgo.MsgMetadata) Position {
	return Position{Sequence: meta.Sequence.Stream, Stored: meta.Timestamp.UnixNano()}
}
