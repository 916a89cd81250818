package source

import (
	"cmp"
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
			d.Message, d.Death = &m, deathOf(m.Headers)
			// With no x-death there is no origin, and {origin} must not name the dead-letter queue.
			m.Origin, m.Subject = d.Death.Queue, cmp.Or(d.Death.Key, m.Subject)
			if d.Death.Queue != "" {
				m.EmptyKey, m.Exchange = d.Death.Key == "", d.Death.Exchange
			}
		}
		return len(deliveries), nil
	}), nil
}

func deathOf(headers message.Headers) *message.Death {
	death, ok := amqpwire.ReadDeath(headers)
	if !ok {
		return &message.Death{Reason: "it has no x-death header"}
	}
	return &message.Death{Queue: death.Queue, Exchange: death.ProducersExchange(headers), Key: death.Keys[0], Reason: death.Reason, Count: death.Count}
}
