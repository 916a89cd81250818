package amqpwire

import (
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// These keep the address of a message that `router move` has copied to the tail of its queue.
const (
	copiedExchangeHeader = "Router-Move-Exchange"
	copiedKeyHeader      = "Router-Move-Key"
)

// copiedByHeader names the move that made a copy. Only a copy with a priority has it, since only that can come before older messages.
const copiedByHeader = "Router-Move-Id"

// EncodeCopy returns a delivery as a message for its own queue, changed as little as the broker allows.
// RestoreAddress has been called on d. exchange and key are what the copy is published with.
func EncodeCopy(d *amqp.Delivery, exchange, key, publishID, moveID string, frameMax int) (amqp.Publishing, *message.Failure) {
	if _, moved := d.Headers[movedHeader]; moved {
		return amqp.Publishing{}, message.NewFailure(message.Malformed, "the AMQP client cannot decode its headers")
	}
	headers := amqp.Table{}
	maps.Copy(headers, d.Headers)
	headers[PublishID] = publishID
	if d.Priority > 0 {
		headers[copiedByHeader] = moveID
	}
	if d.Redelivered {
		delete(headers, "x-delivery-count")
		delete(headers, "x-acquired-count")
	}
	if cc, ok := headers["CC"]; ok && exchange == "" { // it would name more queues
		delete(headers, "CC")
		headers[message.OriginalPrefix+"CC"] = cc
	}
	if d.UserId != "" { // the broker takes no other user's
		headers[message.OriginalPrefix+userIDName] = d.UserId
	}
	if exchange != d.Exchange {
		headers[copiedExchangeHeader] = d.Exchange
	}
	if key != d.RoutingKey {
		headers[copiedKeyHeader] = d.RoutingKey
	}
	return CheckSize(&amqp.Publishing{
		Headers: headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
		Type: d.Type, AppId: d.AppId, Body: d.Body,
	}, frameMax)
}

// RestoreAddress gives a delivery that EncodeCopy made the exchange and the routing key of its original.
func RestoreAddress(d *amqp.Delivery) {
	if exchange, ok := d.Headers[copiedExchangeHeader].(string); ok {
		d.Exchange = exchange
		delete(d.Headers, copiedExchangeHeader)
	}
	if key, ok := d.Headers[copiedKeyHeader].(string); ok {
		d.RoutingKey = key
		delete(d.Headers, copiedKeyHeader)
	}
}

// TakeMoveID removes from a delivery, and returns, the moveID that EncodeCopy gave it. That is "" if it has none.
func TakeMoveID(d *amqp.Delivery) string {
	id, _ := d.Headers[copiedByHeader].(string)
	delete(d.Headers, copiedByHeader)
	return id
}
