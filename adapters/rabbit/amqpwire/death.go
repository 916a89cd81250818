package amqpwire

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/engine/message"
)

const (
	carriedDeaths = message.OriginalPrefix + "x-death"
	// carriedRetryKey is the routing key of a message that died after another route's retry.
	carriedRetryKey = message.OriginalPrefix + subjectHeader
	// carriedEmptyKey is there if that key is empty.
	carriedEmptyKey = message.OriginalPrefix + emptyKeyHeader
	// carriedRetryExchange is the exchange of such a message, unless that is the default one.
	carriedRetryExchange = message.OriginalPrefix + exchangeHeader
	// maxHistory is how many values a dead letter keeps of each header that RabbitMQ sets at a death.
	maxHistory = 8
)

// Death is the latest entry of an x-death header.
type Death struct {
	Queue, Exchange, Reason string
	Count                   uint64
	// Keys are the routing key and then the keys in CC. There is at least one.
	Keys []string
	// retried means that the message came to the queue from a retry queue of the router's.
	retried bool
}

// ReadDeath returns the latest death, with the exchange and keys that the
// message had before the router returned it to that queue.
func ReadDeath(headers message.Headers) (Death, bool) {
	death, ok := latestDeath(headers, carriedDeaths)
	if !ok {
		return death, false
	}
	if key, ok := keyBeforeRetry(headers); ok && death.retried && key != death.Keys[0] {
		// The key that it died with stays as a second one, as that is known to reach the dead-letter queue.
		death.Keys = slices.Insert(death.Keys, 0, key)
		return death, true
	}
	for name := message.OriginalPrefix + carriedDeaths; ; name = message.OriginalPrefix + name {
		earlier, ok := latestDeath(headers, name)
		if !ok || earlier.Queue != death.Queue || death.Exchange != "" && !isReturnExchange(death.Exchange) {
			return death, true
		}
		if death.Exchange == "" && death.Keys[0] == death.Queue {
			death.Keys = earlier.Keys // the default exchange replaced them
		}
		death.Exchange = earlier.Exchange
	}
}

// ProducersExchange returns the exchange that a dead letter with these headers was published
// to. That is never a return exchange, through which a message comes back from a retry.
func (d Death) ProducersExchange(headers message.Headers) string {
	if d.Exchange != "" && !isReturnExchange(d.Exchange) {
		return d.Exchange
	}
	if exchange, ok := headers.Get(carriedRetryExchange); ok {
		return exchange.String()
	}
	return ""
}

func keyBeforeRetry(headers message.Headers) (string, bool) {
	if _, empty := headers.Get(carriedEmptyKey); empty {
		return "", true
	}
	key, ok := headers.Get(carriedRetryKey)
	return key.String(), ok
}

func latestDeath(headers message.Headers, name string) (Death, bool) {
	value, _ := headers.Get(name)
	deaths, _ := value.Native().([]any)
	if len(deaths) == 0 {
		return Death{}, false
	}
	fields, _ := deaths[0].(map[string]any)
	var d Death
	d.Queue, _ = fields["queue"].(string)
	d.Exchange, _ = fields["exchange"].(string)
	d.Reason, _ = fields["reason"].(string)
	count, _ := fields["count"].(int64)
	d.Count = uint64(max(count, 0))
	keys, _ := fields["routing-keys"].([]any)
	d.Keys = make([]string, max(len(keys), 1))
	for i, key := range keys {
		d.Keys[i], _ = key.(string)
	}
	if len(deaths) > 1 {
		before, _ := deaths[1].(map[string]any)
		queue, _ := before["queue"].(string)
		d.retried = strings.HasPrefix(queue, "router.")
	}
	return d, d.Queue != ""
}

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
	prefix := "router." + deployment + ".home."
	if len(prefix)+len(queue) > MaxShortString {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(queue)))
	}
	return prefix + queue
}

// isReturnExchange recognises the return exchanges of every deployment.
func isReturnExchange(name string) bool {
	return strings.HasPrefix(name, "router.") && strings.Contains(name, ".home.")
}
