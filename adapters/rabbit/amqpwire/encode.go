package amqpwire

import (
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// PublishID names the header that matches a returned message to its publish.
const PublishID = "Router-Publish-Id"

// The names under which properties are carried, after message.OriginalPrefix.
const (
	userIDName     = "user_id"
	replyToName    = "reply_to"
	expirationName = "expiration"
)

const (
	// maxExpiration is RabbitMQ's limit: ten years, in milliseconds.
	maxExpiration = 315_360_000_000
	// defaultFrameMax is RabbitMQ's default, which consumers are likely to have.
	defaultFrameMax = 128 << 10
	// brokerBytes covers the delivery counts and one dead-lettering with the longest names.
	brokerBytes = 2304
	// spareMembers is room in the table for the router's headers and the broker's.
	spareMembers = 32
)

// Encode returns m as a persistent message. A frameMax of zero means that the
// connection has no limit, and RabbitMQ's default then applies.
func Encode(m *message.Message, publishID string, frameMax int) (amqp.Publishing, *message.Failure) {
	return placements{}.encode(m, publishID, frameMax)
}

func (layout placements) encode(m *message.Message, publishID string, frameMax int) (amqp.Publishing, *message.Failure) {
	p := m.Properties
	var carried []message.Header
	if p.Expiration != "" && !validExpiration(p.Expiration) {
		carried = append(carried, message.Header{Name: expirationName, Value: message.Text(p.Expiration)})
		p.Expiration = ""
	}
	out := layout.build(m, p, carried, publishID, false)
	return CheckSize(&out, frameMax)
}

// validExpiration leaves out zero, with which a message is confirmed and then discarded.
func validExpiration(s string) bool {
	ms, err := strconv.ParseUint(s, 10, 64)
	return err == nil && ms > 0 && ms <= maxExpiration && len(s) <= MaxShortString
}

// ofText places an id or a property.
func (layout placements) ofText(s string, effect streamEffect) placement {
	if len(s) > MaxShortString {
		return inOverflow
	}
	return layout[effect]
}

// build writes m with p as its properties. For a retry it leaves savedExpiration free.
func (layout placements) build(m *message.Message, p message.Properties, carried []message.Header, publishID string, retry bool) amqp.Publishing {
	headers := m.Headers.WithActiveRenamed(takeDirectReply(&p, m.Headers, carried)...)
	table := make(amqp.Table, len(headers)+3)
	var overflow message.Message
	for _, h := range headers {
		place := inOverflow
		if fits(h, 1) && len(table) < maxMembers-spareMembers && (!retry || h.Name != savedExpiration) {
			place = layout[headerEffect(h)]
		}
		if place != inOverflow {
			table[h.Name] = toField(h.Value)
		}
		if place != inPlace {
			overflow.Headers = append(overflow.Headers, h)
		}
	}
	id := m.ID
	switch layout.ofText(id, idEffect(id)) {
	case inOverflow:
		overflow.ID, id = id, shortID(id)
	case inBoth:
		overflow.ID = id
	}
	for i, s := range p.Texts() {
		switch layout.ofText(*s, propertyEffect(&p, s, m.Body)) {
		case inOverflow:
			*overflow.Properties.Texts()[i], *s = *s, ""
		case inBoth:
			*overflow.Properties.Texts()[i] = *s
		}
	}
	if overflow.ID != "" || overflow.Headers != nil || overflow.Properties != (message.Properties{}) {
		table[overflowHeader] = formatOverflow(&overflow)
	}
	table[PublishID] = publishID
	if m.Route != "" {
		table[message.RouteHeader] = m.Route
	}
	if m.Mark != "" {
		table[message.MarkHeader] = m.Mark
	}
	if m.Hops > 0 {
		table[message.HopsHeader] = int32(m.Hops)
	}
	return amqp.Publishing{
		Headers: table, DeliveryMode: amqp.Persistent, MessageId: id, Body: m.Body,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, CorrelationId: p.CorrelationID,
		ReplyTo: p.ReplyTo, Expiration: p.Expiration, Type: p.Type, AppId: p.AppID,
		Priority: p.Priority, Timestamp: p.Timestamp,
	}
}

// CheckSize refuses a message whose header frame would, now or on delivery, pass frameMax.
// Before that it tries with the overflow compressed.
func CheckSize(p *amqp.Publishing, frameMax int) (amqp.Publishing, *message.Failure) {
	if frameMax <= 0 {
		frameMax = defaultFrameMax
	}
	// The framing, the fixed fields, and the mode, priority and timestamp.
	size := 8 + 14 + 10 + fieldSize(p.Headers)
	for _, s := range [...]string{p.MessageId, p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo, p.Expiration, p.Type, p.AppId} {
		size += 1 + len(s)
	}
	if overflow, ok := p.Headers[overflowHeader].(string); ok && size+brokerBytes > frameMax {
		compressed := compressOverflow(overflow)
		p.Headers[overflowHeader], size = compressed, size-len(overflow)+len(compressed)
	}
	if size+brokerBytes <= frameMax {
		return *p, nil
	}
	largest, most := "", 0
	for name, field := range p.Headers {
		if n := len(name) + fieldSize(field); n > most {
			largest, most = name, n
		}
	}
	return amqp.Publishing{}, message.NewFailure(message.TooLarge, fmt.Sprintf(
		"the headers and properties take %d bytes and frame_max %d leaves %d; the largest header is %.100q",
		size, frameMax, frameMax-brokerBytes, largest))
}
