// Package message defines a message in a form that is independent of the broker: its
// typed headers, its identity, its Router-Mark, and the failures that can be its fault.
//
// It imports nothing else of the router.
package message

// Message is a message in a form that is independent of the broker. Once a
// source has handed it over it is shared between goroutines and never changed.
type Message struct {
	// ID is the logical id: the producer's if it set one, and otherwise one that the source derives or generates.
	ID string
	// Subject is the NATS subject or the AMQP routing key.
	Subject string
	// EmptyKey means that the AMQP routing key is empty. Subject is then a queue's name, since a subject cannot be empty.
	EmptyKey bool
	// Origin is the stream or queue that the message was read from.
	Origin string
	// Exchange is the exchange that a RabbitMQ message was published to. It is empty for the default
	// exchange and on NATS. It is not part of the message's identity, and no output sends it.
	Exchange string
	// Route is the last route that carried the message, and Hops how many have.
	Route string
	Hops  int
	// Mark ties Route and Hops to this message. See mark.go.
	Mark string `json:"-"`

	Headers    Headers
	Properties Properties
	Body       []byte `json:"-"`
}

// RoutingKey returns the key with which the message is forwarded to RabbitMQ.
func (m *Message) RoutingKey() string {
	if m.EmptyKey {
		return ""
	}
	return m.Subject
}

// Identity tells one source message from every other. It is the same on every
// delivery of that message, and duplicate keys are derived from it.
type Identity [16]byte
