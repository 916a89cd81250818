package source

import (
	"context"

	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

// deadLetterSource reads a queue into which other queues dead-letter.
type deadLetterSource struct{ *Source }

// Open implements broker.Source.
func (s deadLetterSource) Open(ctx context.Context) (broker.Session, error) {
	session, err := s.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	return broker.Enrich(session, func(_ context.Context, deliveries []*broker.Delivery) (int, error) {
		for _, d := range deliveries {
			m := *d.Message
			m.Headers = amqpwire.TrimDeathHistory(m.Headers)
			d.Message, d.Death = message.ReadDeadLetter(&m)
		}
		return len(deliveries), nil
	}), nil
}
