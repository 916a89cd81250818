package management

import (
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/engine/message"
)

// EveryQueueTakes reports whether there are queues, and each is sure to get every message whose key matches a NATS filter.
func (d *Destinations) EveryQueueTakes(keys string) bool {
	taking := map[*Queue]bool{}
	for _, b := range d.bindings {
		if b.takesAll || b.exchange == "" && b.exchangeType == amqp.ExchangeTopic && topicCovers(b.key, keys) {
			taking[b.queue] = true
		}
	}
	return len(d.Queues) > 0 && len(taking) == len(d.Queues)
}

// topicCovers is false for a binding with a # before its last word, which NATS has no filter for.
func topicCovers(binding, keys string) bool {
	words := strings.Split(binding, ".")
	if slices.Contains(words, ">") {
		return false
	}
	if last := len(words) - 1; words[last] == "#" {
		words[last] = ">"
	}
	return message.SubjectCovers(strings.Join(words, "."), keys)
}
