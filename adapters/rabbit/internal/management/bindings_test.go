package management

import "testing"

func TestTopicBindingsMatchAsInRabbitMQ(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		binding, key string
		want         bool
	}{
		{"#", "", true},
		{"", "", true},
		{"*", "", false},
		{"", "a", false},
		{"a.#", "a", true},
		{"a.*", "a", false},
		{"a.*", "a.b.c", false},
		{"a.#.z", "a.z", true},
		{"a.#.z", "a.b.c.z", true},
		{"a.#.z", "a.b", false},
	} {
		if got := matches("topic", c.binding, c.key); got != c.want {
			t.Errorf("binding %q and key %q: got %v", c.binding, c.key, got)
		}
	}
}

func TestLastingQueueBehindAnAlternateCountsOnlyIfNothingTakesTheMessagesFirst(t *testing.T) {
	t.Parallel()
	lasting, temporary := &Queue{Durable: true}, &Queue{Exclusive: true}
	for name, c := range map[string]struct {
		Destinations
		want bool
	}{
		"both bound":           {Destinations{Queues: []*Queue{temporary, lasting}}, true},
		"both on an alternate": {Destinations{Queues: []*Queue{temporary, lasting}, viaAlternates: 2}, true},
		"the temporary first":  {Destinations{Queues: []*Queue{temporary, lasting}, viaAlternates: 1}, false},
	} {
		if got := c.HasLasting(); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
