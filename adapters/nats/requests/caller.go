package requests

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats/natsconn"
	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// noStream is a name that no stream can have. Every stream refuses a message that expects it, so a caller cannot
// make the router write to a stream by naming its subject for the reply, whether or not the router can see that stream.
const noStream = "*"

// caller is the way back for one request.
type caller struct {
	listener *listener
	// reply is empty if the request has no reply subject that may be used.
	reply string
}

// Answer implements broker.Caller.
func (c *caller) Answer(m *message.Message) *broker.RequestFailure {
	header, failure := natswire.EncodeAnswer(m)
	if failure != nil {
		return headersTooLarge(broker.AnswerTooLarge)
	}
	if !isInbox(c.reply) {
		expectNoStream(header)
	}
	c.listener.lastCaller.Store(c)
	return publish(c.listener.conn, &natsgo.Msg{Subject: c.reply, Header: header, Data: m.Body}, broker.AnswerTooLarge)
}

// expectNoStream adds the header that every stream refuses. Older servers read only
// the first place where its name appears, so it removes any header that has the name within it.
func expectNoStream(header natsgo.Header) {
	hides := func(text string) bool { return strings.Contains(text, jetstream.ExpectedStreamHeader) }
	maps.DeleteFunc(header, func(name string, values []string) bool { return hides(name) || slices.ContainsFunc(values, hides) })
	header.Set(jetstream.ExpectedStreamHeader, noStream)
}

// Fail implements broker.Caller.
func (c *caller) Fail(reply *message.Message) {
	if c.reply == "" || reply != nil && c.Answer(reply) == nil {
		return
	}
	var headerLines string
	if !isInbox(c.reply) {
		headerLines = jetstream.ExpectedStreamHeader + ": " + noStream + "\r\n"
	}
	c.listener.lastCaller.Store(c)
	_ = c.listener.conn.PublishNoResponders(c.reply, headerLines) // with no connection, the caller can only time out
}

// publish sends a request or an answer. tooLarge is the outcome for one that the server would not take.
func publish(conn *natsconn.Conn, msg *natsgo.Msg, tooLarge broker.RequestOutcome) *broker.RequestFailure {
	switch err := conn.PublishMsg(msg); {
	case err == nil:
		return nil
	case errors.Is(err, natsgo.ErrMaxPayload):
		return &broker.RequestFailure{Outcome: tooLarge, Summary: fmt.Sprintf(
			"its body of %d bytes and its headers exceed the NATS server's max_payload of %d", len(msg.Data), conn.MaxPayload())}
	case errors.Is(err, natsgo.ErrBadSubject):
		return &broker.RequestFailure{Outcome: broker.StepFailed, Summary: "its address is not a NATS subject"}
	default:
		return &broker.RequestFailure{Outcome: broker.ConnectionLost, Summary: natsconn.ErrConnectionLost.Error()}
	}
}

func headersTooLarge(outcome broker.RequestOutcome) *broker.RequestFailure {
	return &broker.RequestFailure{Outcome: outcome, Summary: "its headers exceed the limit of 64 KiB on NATS"}
}
