package amqpwire

import (
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// Requests and answers are encoded as a route's messages are, but are transient: nobody waits for one after a broker's restart.

// DecodeRequest is Decode without the caller's reply address, which only the router uses.
func DecodeRequest(d amqp.Delivery, queue string) (*message.Message, *message.Failure) {
	d.ReplyTo = ""
	m, _, failure := Decode(&d, queue, "")
	return m, failure
}

// EncodeRequest returns a question as a message for a server. It expires after left.
func EncodeRequest(q broker.Question, replyTo string, left time.Duration, publishID string, frameMax int) (amqp.Publishing, *message.Failure) {
	m := *q.Job.Message
	m.Properties.CorrelationID = correlationID(q.ID, m.Properties.CorrelationID)
	m.Properties.ReplyTo = ""
	m.Properties.Expiration = strconv.FormatInt(max(1, left.Milliseconds()), 10)
	out, failure := Encode(&m, publishID, frameMax)
	out.ReplyTo, out.DeliveryMode = replyTo, amqp.Transient
	return out, failure
}

// correlationID is the router's id, followed by as much of the caller's as fits.
func correlationID(id uint64, callers string) string {
	joined := strconv.FormatUint(id, 10) + ":" + callers
	if len(joined) > MaxShortString {
		return strings.ToValidUTF8(joined[:MaxShortString], "")
	}
	return joined
}

// DecodeAnswer reads a server's answer to a message from EncodeRequest. The id is 0 if the answer does not have one.
func DecodeAnswer(d amqp.Delivery) (id uint64, m *message.Message, failure *message.Failure) {
	if number, _, found := strings.Cut(d.CorrelationId, ":"); found {
		id, _ = strconv.ParseUint(number, 10, 64) // no request has the number that an error gives
	}
	var kept []message.Header
	for _, name := range serviceErrorHeaders {
		if field, ok := d.Headers[name]; ok {
			kept = append(kept, message.Header{Name: name, Value: fromField(field)})
			delete(d.Headers, name)
		}
	}
	d.CorrelationId, d.ReplyTo = "", ""
	m, _, failure = Decode(&d, "", "")
	if kept != nil {
		m.Headers = m.Headers.With(kept...)
	}
	return id, m, failure
}

// serviceErrorHeaders keep their names in an answer, or an error would look like a result.
var serviceErrorHeaders = [...]string{broker.ServiceError, broker.ServiceErrorCode}

func isServiceError(h message.Header) bool { return slices.Contains(serviceErrorHeaders[:], h.Name) }

// EncodeAnswer returns m as a message for a caller's reply address.
func EncodeAnswer(m *message.Message, replyTo string, frameMax int) (amqp.Publishing, *message.Failure) {
	destination := NoStream
	if !strings.HasPrefix(replyTo, "amq.") && StreamRejects(m) {
		destination = Stream // a named queue may be one, and the connection has other callers' requests
	}
	plain := *m
	isError := slices.ContainsFunc(m.Headers, isServiceError)
	if isError {
		plain.Headers = slices.DeleteFunc(slices.Clone(m.Headers), isServiceError)
	}
	out, failure := destination.Encode(&plain, "", frameMax)
	if failure != nil {
		return out, failure
	}
	delete(out.Headers, PublishID)
	out.DeliveryMode = amqp.Transient
	if !isError {
		return out, nil
	}
	for _, h := range m.Headers {
		if isServiceError(h) {
			out.Headers[h.Name] = h.Value.String()
		}
	}
	return CheckSize(&out, frameMax)
}
