package config

// valueType is what a key holds.
type valueType uint8

const (
	text      valueType = iota // a string that is not empty
	anyText                    // a string that may be empty
	texts                      // a list of strings
	flag                       // a boolean
	count                      // an integer from 1 to key.most
	duration                   // a string such as "10s", above zero
	durations                  // a list of those
	size                       // a string such as "64MiB"
	freeform                   // a table of anything
	section                    // a table of key.keys
	named                      // a table of sections, under names that the user picks
)

// key declares one key of the routes file.
type key struct {
	name     string
	holds    valueType
	required bool
	// only is the one kind of broker that the key belongs to, if any.
	only  Kind
	oneOf []string
	most  int64
	keys  []key
}

var fileKeys = []key{
	{name: "brokers", holds: named, keys: brokerKeys},
	{name: "guests", holds: named, keys: guestKeys},
	{name: "routes", holds: named, keys: routeKeys},
	{name: "store", holds: section, keys: []key{
		{name: "broker", holds: text},
		{name: "name", holds: text},
		{name: "replicas", holds: count, most: 5},
	}},
	{name: "http", holds: section, keys: []key{
		{name: "listen", holds: text, required: true},
	}},
}

var brokerKeys = []key{
	{name: "url", holds: text},
	{name: "urls", holds: texts},
	{name: "embedded", holds: section, keys: []key{
		{name: "dir", holds: text, required: true},
		{name: "listen", holds: text},
	}},
	{name: "management_url", holds: text, only: Rabbit},
	{name: "user", holds: text},
	{name: "password", holds: text},
	{name: "password_file", holds: text},
	{name: "token_file", holds: text},
	{name: "creds_file", holds: text, only: NATS},
	{name: "nkey_file", holds: text, only: NATS},
	{name: "tls", holds: section, keys: []key{
		{name: "ca", holds: text},
		{name: "cert", holds: text},
		{name: "key", holds: text},
	}},
	{name: "allow_insecure", holds: flag},
}

var guestKeys = []key{
	{name: "file", holds: text, required: true},
	{name: "config", holds: freeform},
	{name: "sha256", holds: text},
	{name: "timeout", holds: duration},
	{name: "memory", holds: size},
}

var routeKeys = []key{
	{name: "from", holds: section, keys: sourceKeys, required: true},
	{name: "to", holds: named, keys: outputKeys},
	{name: "classify", holds: text},
	{name: "dead_letter_policy", holds: text},
	{name: "retry", holds: section, keys: []key{
		{name: "attempts", holds: count, most: 1_000_000},
		{name: "delays", holds: durations},
	}},
	{name: "in_flight", holds: count, most: 65535}, // AMQP's prefetch count has 16 bits
	{name: "ordered", holds: flag},
	{name: "unmatched", holds: text, oneOf: []string{"park", "drop"}},
	{name: "ignore_from", holds: texts},
	{name: "drain_timeout", holds: duration},
}

var sourceKeys = []key{
	{name: "broker", holds: text, required: true},
	{name: "create", holds: flag},
	{name: "stream", holds: text, only: NATS, required: true},
	{name: "subjects", holds: texts, only: NATS},
	{name: "consumer", holds: text, only: NATS},
	{name: "start", holds: text, only: NATS, oneOf: []string{"all", "new"}},
	{name: "ack_wait", holds: duration, only: NATS},
	{name: "dead_letters_of", holds: text, only: NATS},
	{name: "queue", holds: text, only: Rabbit, required: true},
	{name: "exchange", holds: text, only: Rabbit},
	{name: "keys", holds: texts, only: Rabbit},
	{name: "delivery_limit", holds: count, only: Rabbit, most: 1<<31 - 1},
	{name: "native_dead_letter", holds: flag, only: Rabbit},
	{name: "dead_letters", holds: flag, only: Rabbit},
}

var outputKeys = []key{
	{name: "broker", holds: text, required: true},
	{name: "create", holds: flag},
	{name: "when", holds: text},
	{name: "otherwise", holds: flag},
	{name: "require", holds: text, oneOf: []string{"accepted", "stored", "replicated"}},
	{name: "timeout", holds: duration},
	{name: "subject", holds: text, only: NATS},
	{name: "stream", holds: text, only: NATS},
	{name: "queue", holds: text, only: Rabbit},
	{name: "exchange", holds: text, only: Rabbit},
	{name: "key", holds: anyText, only: Rabbit},
}
