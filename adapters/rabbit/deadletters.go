package rabbit

import (
	"context"
	"slices"
	"strings"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/message"
)

const (
	carriedDeaths = message.OriginalPrefix + "x-death"
	// carriedRetryKey is the routing key of a message that died after another route's retry.
	carriedRetryKey = message.OriginalPrefix + "Router-Retry-Subject"
	// maxHistory is how many values a dead letter keeps of each header that RabbitMQ sets at a death.
	maxHistory = 8
)

// DeadLetters reads a queue into which other queues dead-letter.
type DeadLetters struct{ *Source }

// Open implements broker.Source.
func (s DeadLetters) Open(ctx context.Context) (broker.Session, error) {
	session, err := s.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	return broker.Enrich(session, func(_ context.Context, deliveries []*broker.Delivery) (int, error) {
		for _, d := range deliveries {
			m := *d.Message
			m.Headers = trimHistory(m.Headers)
			d.Message, d.Death = &m, deathOf(m.Headers)
			// With no x-death there is no origin, and {origin} must not name the dead-letter queue.
			if m.Origin = d.Death.Queue; d.Death.Key != "" {
				m.Subject = d.Death.Key
			}
		}
		return len(deliveries), nil
	}), nil
}

// deathRecord is the latest entry of an x-death header.
type deathRecord struct {
	queue, exchange, reason string
	count                   uint64
	// keys are the routing key and then the keys in CC. There is at least one.
	keys []string
	// retried means that the message came to the queue from a retry queue of the router's.
	retried bool
}

func deathOf(headers message.Headers) *message.Death {
	death, ok := readDeath(headers)
	if !ok {
		return &message.Death{Reason: "it has no x-death header"}
	}
	return &message.Death{Queue: death.queue, Exchange: death.exchange, Key: death.keys[0], Reason: death.reason, Count: death.count}
}

// readDeath returns the latest death, with the exchange and keys that the
// message had before the router returned it to that queue.
func readDeath(headers message.Headers) (deathRecord, bool) {
	death, ok := latestDeath(headers, carriedDeaths)
	if !ok {
		return death, false
	}
	if key, ok := headers.Get(carriedRetryKey); ok && death.retried && key.String() != death.keys[0] {
		// The key that it died with stays as a second one, as that is known to reach the dead-letter queue.
		death.keys = slices.Insert(death.keys, 0, key.String())
		return death, true
	}
	for name := message.OriginalPrefix + carriedDeaths; ; name = message.OriginalPrefix + name {
		earlier, ok := latestDeath(headers, name)
		if !ok || earlier.queue != death.queue || death.exchange != "" && !isHomeExchange(death.exchange) {
			return death, true
		}
		if death.exchange == "" && death.keys[0] == death.queue {
			death.keys = earlier.keys // the default exchange replaced them
		}
		death.exchange = earlier.exchange
	}
}

func latestDeath(headers message.Headers, name string) (deathRecord, bool) {
	value, _ := headers.Get(name)
	deaths, _ := value.Native().([]any)
	if len(deaths) == 0 {
		return deathRecord{}, false
	}
	fields, _ := deaths[0].(map[string]any)
	var d deathRecord
	d.queue, _ = fields["queue"].(string)
	d.exchange, _ = fields["exchange"].(string)
	d.reason, _ = fields["reason"].(string)
	count, _ := fields["count"].(int64)
	d.count = uint64(max(count, 0))
	keys, _ := fields["routing-keys"].([]any)
	d.keys = make([]string, max(len(keys), 1))
	for i, key := range keys {
		d.keys[i], _ = key.(string)
	}
	if len(deaths) > 1 {
		before, _ := deaths[1].(map[string]any)
		queue, _ := before["queue"].(string)
		d.retried = strings.HasPrefix(queue, "router.")
	}
	return d, d.queue != ""
}

// trimHistory keeps the latest values and the first value of each carried header.
// Every death adds a value under a longer name, so without a bound a message
// that died some forty times would no longer fit a frame.
func trimHistory(headers message.Headers) message.Headers {
	last := strings.Repeat(message.OriginalPrefix, maxHistory)
	beyond := func(h message.Header) bool {
		name, ok := strings.CutPrefix(h.Name, last+message.OriginalPrefix)
		return ok && message.IsActive(uncarried(name))
	}
	if !slices.ContainsFunc(headers, beyond) {
		return headers
	}
	oldest := map[string]message.Header{}
	for _, h := range headers {
		if name := last + uncarried(h.Name); beyond(h) && len(h.Name) > len(oldest[name].Name) {
			oldest[name] = h
		}
	}
	var moved []message.Header
	for name, h := range oldest {
		moved = append(moved, message.Header{Name: name, Value: h.Value})
	}
	return slices.DeleteFunc(headers.With(moved...), beyond)
}

// uncarried returns a header's name without any message.OriginalPrefix.
func uncarried(name string) string {
	for strings.HasPrefix(name, message.OriginalPrefix) {
		name = name[len(message.OriginalPrefix):]
	}
	return name
}
