package config

import "slices"

func requestKeys(rules *Rules, r *Request) []key {
	return []key{
		{name: "from", typ: section, required: true, keys: requestSourceKeys(new(Source)), example: `{ broker = "…", subject = "…" } or { broker = "…", queue = "…" }`,
			meaning: "Where callers send their requests: a subject or a queue."},
		{name: "to", typ: named, keys: requestOutputKeys(new(Output)), meaning: "Where servers listen, by name. Each request goes to exactly one."},
		{name: "transform", typ: text, meaning: "The guest that changes each request, before classify. It must answer with one message."},
		{name: "classify", typ: text, meaning: "The guest that picks among the outputs."},
		{name: "reply", typ: section, example: `{ remove = ["body.cost"] }`, meaning: "Changes to each answer.", keys: append(editKeys(),
			key{name: "transform", typ: text, meaning: "The guest that changes each answer, after its edits. It must answer with one message."})},
		{name: "timeout", typ: duration, byDefault: "5s", check: checkRequestTimeout, into: &r.Timeout,
			meaning: "How long to wait for an answer, unless the request expires sooner."},
		{name: "in_flight", typ: count, max: 65535, byDefault: int64(1024), into: &rules.InFlight, meaning: "Requests that may wait for an answer on one replica."},
		{name: "on_error", typ: text, oneOf: []string{"no_reply", "reply"}, byDefault: "no_reply",
			meaning: "What the caller of a failed request gets: what it would with no server, or a reply with Nats-Service-Error."},
	}
}

func requestSourceKeys(s *Source) []key {
	return append(pickKeys(sourceKeys(s), "broker", "queue", "exchange", "keys"),
		key{name: "subject", typ: text, only: NATS, required: true, check: checkRequestSubject, meaning: "The subject, with * and >. No stream may capture it."},
		requestCreateKey("Create the queue, with its exchange and bindings, if it is missing. It is true, or a table of settings."))
}

func requestOutputKeys(o *Output) []key {
	return append(pickKeys(outputKeys(o), "broker", "when", "otherwise", "subject", "queue", "exchange", "key", "headers", "set", "remove"),
		key{name: "transform", typ: text, meaning: "The guest that changes each request that this output takes, after its edits. It must answer with one message."},
		requestCreateKey("Create the queue or exchange if it is missing. It is true, or a table of settings."))
}

func requestCreateKey(meaning string) key {
	return key{name: "create", typ: toggle, only: Rabbit, keys: pickKeys(createKeys(new(Stream), new(Exchange)), "type"), meaning: meaning}
}

func pickKeys(keys []key, names ...string) []key {
	return slices.DeleteFunc(keys, func(k key) bool { return !slices.Contains(names, k.name) })
}

// notForRequests says why a request cannot have a key of a route.
var notForRequests = []struct{ keys, why string }{
	{"split", "a request has one answer, so it cannot be split: remove it"},
	{"retry retries dead_letter_policy delivery_limit", "a request is sent once, and its caller decides whether to try again: remove it"},
	{"ordered order_by", "requests are answered side by side: remove it, or set in_flight = 1"},
	{"rate hold", "a request cannot be held back while its caller waits: remove it, and limit the load with in_flight"},
	{"unmatched", "a request that no output takes fails: remove it, or add an output with otherwise = true"},
	{"ignore_from", "a request that is ignored would get no answer: remove it"},
	{"drain_timeout", "a stop waits until each pending request is answered or reaches its timeout: remove it"},
	{"stream consumer start ack_wait dedupe_by require", "a request is not stored, and uses plain NATS: remove it, or use [routes.NAME]"},
	{"subjects", `a request has one subject, which may have wildcards: write subject = "…"`},
	{"dead_letters dead_letters_of origin error", "nobody waits for the answer to a dead letter: remove it, or use [routes.NAME]"},
	{"native_dead_letter", "a failed request is always rejected to its queue's own dead-letter exchange: remove it"},
}
