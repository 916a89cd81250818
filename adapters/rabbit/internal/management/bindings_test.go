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

func TestTransientQueueIsAnExtraCopyOnlyIfADurableOneTakesItsMessages(t *testing.T) {
	t.Parallel()
	durable, transient := &Queue{Durable: true}, &Queue{Exclusive: true}
	for name, c := range map[string]struct {
		other queueBinding
		want  bool
	}{
		"the same key":             {queueBinding{exchangeType: "topic", key: "a", queue: durable}, true},
		"every key":                {queueBinding{exchangeType: "topic", key: "#", queue: durable, takesAll: true}, true},
		"another key":              {queueBinding{exchangeType: "topic", key: "b", queue: durable}, false},
		"on an alternate exchange": {queueBinding{exchange: "alternate", exchangeType: "topic", key: "a", queue: durable}, false},
		"not routed by key":        {queueBinding{exchangeType: "headers", key: "a", queue: durable}, false},
	} {
		d := Destinations{bindings: []queueBinding{{exchangeType: c.other.exchangeType, key: "a", queue: transient}, c.other}}
		if got := d.IsExtraCopy(transient); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
