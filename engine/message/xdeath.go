package message

import (
	"slices"
	"strings"
)

// The headers in which a message keeps its address while it is in one of the router's retry queues on RabbitMQ.
const (
	RetrySubjectHeader  = "Router-Retry-Subject"
	RetryEmptyKeyHeader = "Router-Retry-Empty-Key"
	RetryExchangeHeader = "Router-Retry-Exchange"
)

// The name of a return exchange is OwnPrefix, the deployment, ReturnInfix and the queue that it leads to.
const (
	OwnPrefix   = "router."
	ReturnInfix = ".home."
)

const carriedDeaths = OriginalPrefix + "x-death"

// IsReturnExchange recognises the exchanges through which any deployment returns a message to one queue.
func IsReturnExchange(name string) bool {
	_, ok := returnQueue(name)
	return ok
}

func returnQueue(exchange string) (string, bool) {
	rest, own := strings.CutPrefix(exchange, OwnPrefix)
	_, queue, found := strings.Cut(rest, ReturnInfix)
	return queue, own && found
}

// deathEntry is one entry of an x-death header.
type deathEntry struct {
	queue, exchange, reason string
	count                   uint64
	// keys are the routing key and then the keys in CC. There is at least one.
	keys []string
	// retried means that the message came to the queue from a retry queue of the router's.
	retried bool
}

// BrokerDeath returns the death that RabbitMQ recorded in x-death, with the exchange and keys that the message had before
// the router returned it to that queue. So the exchange is the producer's, and never a return exchange.
func BrokerDeath(headers Headers) (Death, bool) {
	e, ok := chooseEntry(headers, carriedDeaths)
	if !ok {
		return Death{}, false
	}
	e.undoReturns(headers)
	if e.exchange == "" || IsReturnExchange(e.exchange) {
		e.exchange, _ = headers.text(OriginalPrefix + RetryExchangeHeader)
	}
	d := Death{By: byBroker, Queue: clipName(e.queue), Exchange: clipName(e.exchange), Key: clipName(e.keys[0]), Reason: clipName(e.reason), Count: e.count}
	if len(e.keys) > 1 {
		d.CC = e.keys[1:]
	}
	return d, true
}

func (e *deathEntry) undoReturns(headers Headers) {
	if key, ok := keyBeforeRetry(headers); ok && e.retried && key != e.keys[0] {
		// The key that it died with stays as a second one, as that is known to reach the dead-letter queue.
		e.keys = slices.Insert(e.keys, 0, key)
		return
	}
	for name := OriginalPrefix + carriedDeaths; ; name = OriginalPrefix + name {
		earlier, ok := chooseEntry(headers, name)
		if !ok || earlier.queue != e.queue || e.exchange != "" && !IsReturnExchange(e.exchange) {
			return
		}
		if e.exchange == "" && e.keys[0] == e.queue {
			e.keys = earlier.keys // the default exchange replaced them
		}
		e.exchange = earlier.exchange
	}
}

func keyBeforeRetry(headers Headers) (string, bool) {
	if _, empty := headers.Get(OriginalPrefix + RetryEmptyKeyHeader); empty {
		return "", true
	}
	return headers.text(OriginalPrefix + RetrySubjectHeader)
}

// isRejection reports whether a consumer caused a death, and not a queue's TTL or length.
func isRejection(reason string) bool { return reason == "rejected" || reason == "delivery_limit" }

// chooseEntry returns the latest rejection in an x-death header, or else its latest entry.
func chooseEntry(headers Headers, name string) (deathEntry, bool) {
	value, _ := headers.Get(name)
	entries := value.Members()
	if value.Kind() != KindArray || len(entries) == 0 {
		return deathEntry{}, false
	}
	field := func(entry Header, name string) string {
		text, _ := Headers(entry.Value.Members()).text(name)
		return text
	}
	i := max(slices.IndexFunc(entries, func(entry Header) bool { return isRejection(field(entry, "reason")) }), 0)
	chosen := entries[i]
	count := Headers(chosen.Value.Members()).count("count")
	keys, _ := Headers(chosen.Value.Members()).Get("routing-keys")
	e := deathEntry{
		queue: field(chosen, "queue"), exchange: field(chosen, "exchange"), reason: field(chosen, "reason"), count: count,
		keys:    make([]string, max(len(keys.Members()), 1)),
		retried: i+1 < len(entries) && strings.HasPrefix(field(entries[i+1], "queue"), OwnPrefix),
	}
	for i, key := range keys.Members() {
		e.keys[i] = key.Value.String()
	}
	return e, e.queue != ""
}
