package amqpwire

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

// maxHistory is how many values a dead letter keeps of each header that RabbitMQ sets at a death.
const maxHistory = 8

// TrimDeathHistory keeps the latest values and the first value of each carried header.
// Every death adds a value under a longer name, so without a bound a message
// that died some forty times would no longer fit a frame.
func TrimDeathHistory(headers message.Headers) message.Headers {
	last := strings.Repeat(message.OriginalPrefix, maxHistory)
	tooOld := func(h message.Header) bool {
		name, ok := strings.CutPrefix(h.Name, last+message.OriginalPrefix)
		return ok && message.IsActive(withoutOriginalPrefix(name))
	}
	if !slices.ContainsFunc(headers, tooOld) {
		return headers
	}
	oldest := map[string]message.Header{}
	for _, h := range headers {
		if name := last + withoutOriginalPrefix(h.Name); tooOld(h) && len(h.Name) > len(oldest[name].Name) {
			oldest[name] = h
		}
	}
	var moved []message.Header
	for name, h := range oldest {
		moved = append(moved, message.Header{Name: name, Value: h.Value})
	}
	return slices.DeleteFunc(headers.With(moved...), tooOld)
}

// withoutOriginalPrefix returns a header's name without any message.OriginalPrefix.
func withoutOriginalPrefix(name string) string {
	for strings.HasPrefix(name, message.OriginalPrefix) {
		name = name[len(message.OriginalPrefix):]
	}
	return name
}

// ReturnExchange names the fanout exchange that the router binds to one queue, so that it can return a message there with any routing key.
//
// A queue with no dead-letter routing key dead-letters a message with the keys that it arrived with. The default exchange
// would replace those by the queue's name. A second rejection might then match no binding, and RabbitMQ would discard the message.
func ReturnExchange(deployment, queue string) string {
	prefix := message.OwnPrefix + deployment + message.ReturnInfix
	if len(prefix)+len(queue) > MaxShortString {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(queue)))
	}
	return prefix + queue
}
