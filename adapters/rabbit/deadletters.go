package rabbit

import (
	"context"

	"wasmrouter/engine"
)

// DeadLetters reads a queue into which other queues dead-letter.
type DeadLetters struct{ *Source }

// Open implements engine.Source.
func (s DeadLetters) Open(ctx context.Context) (engine.Session, error) {
	session, err := s.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	return engine.Examined(session, func(_ context.Context, deliveries []*engine.Delivery) (int, error) {
		for _, d := range deliveries {
			m := *d.Message
			d.Message, d.Death = &m, deathOf(m.Headers)
			// With no x-death there is no origin, and {origin} must not name the dead-letter queue.
			if m.Origin = d.Death.Queue; d.Death.Key != "" {
				m.Subject = d.Death.Key
			}
		}
		return len(deliveries), nil
	}), nil
}

// deathOf reads the latest x-death. A message that the router sent home came by the
// default exchange, so its exchange and key are those of its first death in that queue.
func deathOf(headers engine.Headers) *engine.Death {
	death, ok := latestDeath(headers, engine.OriginalPrefix+"x-death")
	if !ok {
		return &engine.Death{Reason: "it has no x-death header"}
	}
	for name := engine.OriginalPrefix + engine.OriginalPrefix + "x-death"; ; name = engine.OriginalPrefix + name {
		earlier, ok := latestDeath(headers, name)
		if !ok || earlier.Queue != death.Queue || death.Exchange != "" {
			return &death
		}
		death.Exchange, death.Key = earlier.Exchange, earlier.Key
	}
}

func latestDeath(headers engine.Headers, name string) (engine.Death, bool) {
	value, _ := headers.Get(name)
	deaths, _ := value.Native().([]any)
	if len(deaths) == 0 {
		return engine.Death{}, false
	}
	fields, _ := deaths[0].(map[string]any)
	var d engine.Death
	d.Queue, _ = fields["queue"].(string)
	d.Exchange, _ = fields["exchange"].(string)
	d.Reason, _ = fields["reason"].(string)
	count, _ := fields["count"].(int64)
	d.Count = uint64(max(count, 0))
	if keys, _ := fields["routing-keys"].([]any); len(keys) > 0 {
		d.Key, _ = keys[0].(string)
	}
	return d, d.Queue != ""
}
