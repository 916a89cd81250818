package amqpwire

import (
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// Decode reads a delivery from queue. It returns the message even with a
// failure, so that the message can be parked. Retry headers count only if
// retryOwner wrote them; any other route's are carried under message.OriginalPrefix.
func Decode(d *amqp.Delivery, queue, retryOwner string) (m *message.Message, retry Retry, failure *message.Failure) {
	if panicked := message.CatchPanic(func() { m, retry, failure = decode(d, queue, retryOwner) }); panicked != nil {
		rest := *d
		rest.Body, rest.Acknowledger = nil, nil
		m = message.Undecoded(d.RoutingKey, fmt.Sprintf("%#v", rest), d.Body)
		m.ID, m.Origin, m.Exchange, m.EmptyKey = d.MessageId, queue, d.Exchange, d.RoutingKey == ""
		return m, Retry{}, panicked
	}
	return m, retry, failure
}

func decode(d *amqp.Delivery, queue, retryOwner string) (*message.Message, Retry, *message.Failure) {
	d = withMovedHeaders(d)
	subject := cmp.Or(d.RoutingKey, queue)
	m := &message.Message{
		ID: d.MessageId, Subject: subject, EmptyKey: subject != d.RoutingKey, Origin: queue, Body: d.Body,
		Properties: message.Properties{
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationID: d.CorrelationId,
			ReplyTo: d.ReplyTo, Expiration: d.Expiration, Type: d.Type, AppID: d.AppId,
			Priority: d.Priority, Timestamp: d.Timestamp.UTC(),
		},
	}
	owner, _ := d.Headers[ownerHeader].(string)
	retried := owner != "" && owner == retryOwner
	overflow, overflowed := overflowText(d.Headers)

	var retry Retry
	var headers []message.Header
	remaining := len(d.Headers)
	for name, field := range d.Headers {
		v := fromField(field)
		own := takeHeader(m, name, v) || (retried && retry.takeHeader(m, name, v)) || (overflowed && name == overflowHeader)
		if !own {
			if headers == nil {
				headers = make([]message.Header, 0, remaining)
			}
			headers = append(headers, message.Header{Name: name, Value: v})
		}
		remaining--
	}
	m.Headers = message.Sorted(headers)

	var carried []message.Header
	if overflowed && !restoreOverflow(m, overflow) {
		carried = append(carried, message.Header{Name: overflowHeader, Value: message.Text(overflow)})
	}
	if d.UserId != "" {
		carried = append(carried, message.Header{Name: userIDName, Value: message.Text(d.UserId)})
	}
	m.Headers = m.Headers.WithActiveRenamed(takeDirectReply(&m.Properties, m.Headers, carried)...)
	if retried {
		return m, retry, checkAttempts(d.Headers)
	}
	m.Exchange = publishedTo(d.Exchange, m)
	return m, retry, nil
}

// publishedTo returns the exchange that the producer used, given the one that delivered m.
// The two differ for a dead letter that the router has returned to its queue.
func publishedTo(deliveredBy string, m *message.Message) string {
	if deliveredBy != "" && !message.IsReturnExchange(deliveredBy) {
		return deliveredBy
	}
	if death, ok := message.BrokerDeath(m.Headers); ok && death.Queue == m.Origin && m.Route != "" {
		return death.Exchange
	}
	return ""
}

// takeHeader reads a header, and reports whether it is one that the router puts on every message.
func takeHeader(m *message.Message, name string, v message.Value) bool {
	switch name {
	case PublishID:
		return v.Kind() == message.KindText
	case message.RouteHeader:
		return setText(&m.Route, v)
	case message.MarkHeader:
		return setText(&m.Mark, v)
	case message.HopsHeader:
		if n, ok := v.Count(); ok {
			m.Hops = n
		}
		return m.Hops > 0
	default:
		return false
	}
}

// setText stores v if it is text and not empty.
func setText(field *string, v message.Value) bool {
	ok := v.Kind() == message.KindText && v.String() != ""
	if ok {
		*field = v.String()
	}
	return ok
}
