package config

// valueType is the type of a key's value.
type valueType uint8

const (
	text        valueType = iota // a string that is not empty
	anyText                      // a string that may be empty
	secret                       // a string that becomes a Secret
	filePath                     // a string that becomes a path from the routes file's folder
	texts                        // a list of strings
	flag                         // a boolean
	count                        // an integer from 1 to key.max
	duration                     // a string such as "10s", above zero
	durations                    // a list of those
	size                         // a string such as "64MiB", from key.min to key.max bytes
	freeform                     // a table of anything, which becomes JSON
	assignments                  // a table of values at any depth, under names that the user picks
	section                      // a table of key.keys
	toggle                       // a boolean, or a table of key.keys, which means true
	named                        // a table of sections, under names that the user picks
)

// key declares one key of the routes file.
type key struct {
	name string
	typ  valueType
	// meaning is what an editor shows for the key.
	meaning  string
	required bool
	// example is a value for errors to show, if the key's type does not say enough.
	example string
	// only is the one kind of broker that the key applies to, if any.
	only Kind

	oneOf    []string
	min, max int64
	// check tests any further limit. It gets the value as the Go type of typ.
	check func(value any) error

	// byDefault is the value of an absent key, as the TOML parser would give it.
	byDefault any
	// whenUnset tells the user what applies if there is no byDefault, and the field stays zero.
	whenUnset string

	// into points at the field that table.load sets. It is nil if the loader
	// derives a field from the key, or combines the key with others.
	into any
	// keys are those of a section, or of each named table.
	keys []key
}

// sample shows how to write the key.
func (k key) sample() string {
	switch {
	case k.typ == named:
		return "[" + k.name + ".NAME]"
	case k.example != "":
		return k.name + " = " + k.example
	case k.typ == section:
		return k.name + " = { " + k.keys[0].sample() + " }"
	default:
		return k.name + ` = "…"`
	}
}

// fileKeys describes the whole file, for the parser and the schema, which do not use
// key.into. The loader calls the functions below again with the structs that it fills.
var fileKeys = []key{
	{name: "brokers", typ: named, keys: brokerKeys(new(Broker)), meaning: "The brokers, by name. Each has one of url, urls and embedded."},
	{name: "guests", typ: named, keys: guestKeys(new(Guest)), meaning: "The Wasm modules, by name."},
	{name: "routes", typ: named, keys: routeKeys(new(Rules)), meaning: "The routes, by name."},
	{name: "requests", typ: named, keys: requestKeys(new(Rules), new(Request)), meaning: "The routes that carry request/reply, by name."},
	{name: "store", typ: section, keys: storeKeys(new(Store)), meaning: "Where parked messages and the router's own state are kept."},
	{name: "http", typ: section, keys: httpKeys(new(Plan)), meaning: "Read-only metrics, health and status."},
}

func routeKeys(r *Rules) []key {
	return []key{
		{name: "from", typ: section, required: true, keys: sourceKeys(new(Source)), example: `{ broker = "…", stream = "…" } or { broker = "…", queue = "…" }`,
			meaning: "The source: a stream or a queue."},
		{name: "to", typ: named, keys: outputKeys(new(Output)), meaning: "The outputs, by name."},
		{name: "split", typ: text, meaning: "An expression that gives a list, such as body.events. Each element becomes a message."},
		{name: "transform", typ: text, meaning: "The guest that makes no, one or many messages of each, after split and before classify."},
		{name: "classify", typ: text, meaning: "The guest that picks among the outputs."},
		{name: "dead_letter_policy", typ: text, meaning: "The guest that decides what to do about each failure that is the message's fault."},
		{name: "retry", typ: section, meaning: "The schedule for a failure that may be temporary. An outage uses no attempts.", keys: []key{
			{name: "attempts", typ: count, max: 1_000_000, byDefault: int64(DefaultAttempts), into: &r.Attempts, example: "5",
				meaning: "Attempts before parking, the first included."},
			{name: "delays", typ: durations, check: checkDelays, byDefault: []any{"1s", "10s", "1m"}, into: &r.Delays,
				meaning: "The waits between attempts; the last repeats."},
		}},
		// AMQP's prefetch count has 16 bits.
		{name: "in_flight", typ: count, max: 65535, byDefault: int64(1024), into: &r.InFlight,
			meaning: "Messages taken from the source and not yet settled. Unless it is set, it grows up to 8,192 over a long round trip."},
		{name: "ordered", typ: flag, into: &r.Ordered, meaning: "Keeps all messages in order. A retry waits in place."},
		{name: "order_by", typ: text, meaning: "An expression, such as body.customer.id. Messages with the same value stay in order."},
		{name: "rate", typ: text, example: `"50/s"`, meaning: "The most messages that the route sends, on all replicas together, such as 50/s, 600/m or 10/h."},
		{name: "unmatched", typ: text, oneOf: []string{"park", "drop"}, byDefault: "park",
			meaning: "What happens to a message that no output takes."},
		{name: "ignore_from", typ: texts, into: &r.IgnoreFrom, meaning: "Routes of this file whose messages are acked and not forwarded."},
		{name: "drain_timeout", typ: duration, byDefault: "25s", into: &r.DrainTimeout, meaning: "How long a stop waits for messages in flight."},
	}
}

func sourceKeys(s *Source) []key {
	return []key{
		{name: "broker", typ: text, required: true, meaning: "The broker to read from."},
		{name: "create", typ: toggle, keys: createKeys(new(Stream), new(Exchange)),
			meaning: "Create the stream, or the queue with its exchange and bindings, if it is missing. It is true, or a table of settings."},
		{name: "stream", typ: text, only: NATS, required: true, check: checkJetStreamName, into: &s.Stream, meaning: "The JetStream stream."},
		{name: "subjects", typ: texts, only: NATS, check: checkFilters, whenUnset: "the whole stream", into: &s.Subjects,
			meaning: "Filters, with * and >."},
		{name: "consumer", typ: text, only: NATS, check: checkJetStreamName, into: &s.Consumer, meaning: "An existing durable consumer to bind to."},
		{name: "start", typ: text, only: NATS, oneOf: []string{"all", "new"}, whenUnset: "all", into: &s.Start,
			meaning: "Where the router's own consumer begins when it is first created."},
		{name: "ack_wait", typ: duration, only: NATS, whenUnset: DefaultAckWait.String(), into: &s.AckWait,
			meaning: "How long the server waits for an ack or a progress report before it redelivers."},
		{name: "dead_letters_of", typ: text, only: NATS, check: checkJetStreamName, into: &s.DeadLettersOf,
			meaning: "Take what this consumer of the stream gives up on."},
		{name: "queue", typ: text, only: Rabbit, required: true, check: checkAMQPName, into: &s.Queue, meaning: "The queue."},
		{name: "exchange", typ: text, only: Rabbit, check: checkAMQPName, meaning: "Bind the queue to this exchange. Needs keys and create."},
		{name: "keys", typ: texts, only: Rabbit, check: checkBindingKeys, meaning: "The binding keys."},
		{name: "delivery_limit", typ: count, only: Rabbit, max: 1<<31 - 1, whenUnset: "20", into: &s.DeliveryLimit,
			meaning: "The queue's delivery limit, for when the router cannot see it."},
		{name: "native_dead_letter", typ: flag, only: Rabbit, meaning: "Reject to the queue's dead-letter exchange instead of parking."},
		{name: "dead_letters", typ: flag, only: Rabbit, into: &s.DeadLetters,
			meaning: "The queue is a dead-letter queue: its messages arrive already failed."},
		{name: "origin", typ: text, only: Rabbit,
			meaning: "An expression that gives the queue in which a dead letter failed, such as headers.failed_queue. If it gives nil, the usual headers decide."},
		{name: "error", typ: text, only: Rabbit,
			meaning: "An expression that gives the error with which a dead letter failed, such as body.error. If it gives nil, the usual headers decide."},
	}
}

func outputKeys(o *Output) []key {
	return append([]key{
		{name: "broker", typ: text, required: true, meaning: "The broker to publish to."},
		{name: "create", typ: toggle, keys: createKeys(new(Stream), new(Exchange)),
			meaning: "Create the stream, queue or exchange if it is missing. It is true, or a table of settings."},
		{name: "when", typ: text, meaning: "A condition over subject, id, headers and body, such as body.amount > 1000."},
		{name: "otherwise", typ: flag, meaning: "Take the messages that no other output does."},
		{name: "transform", typ: text, meaning: "The guest that makes no, one or many messages of each that this output takes, after its edits."},
		{name: "rate", typ: text, example: `"50/s"`, meaning: "The most messages that the output gets, from all replicas together, such as 50/s, 600/m or 10/h."},
		{name: "hold", typ: text, oneOf: []string{string(HoldAddress), string(HoldOutput)},
			meaning: "With address, only the messages for a full or missing address wait. That is the default for a template, unless it only forwards {subject}."},
		{name: "require", typ: text, oneOf: []string{"accepted", "stored", "replicated"}, into: &o.Require,
			meaning: "The least durability that the destination must have. The route does not start if the router cannot verify it."},
		{name: "timeout", typ: duration, byDefault: "10s", into: &o.Timeout, meaning: "How long to wait for a confirm."},
		{name: "subject", typ: text, only: NATS, byDefault: "{subject}", meaning: "The subject, as a template."},
		{name: "stream", typ: text, only: NATS, check: checkJetStreamName, into: &o.Stream, meaning: "The stream that must store the message."},
		{name: "dedupe_by", typ: text, only: NATS, meaning: "An expression, such as id. The stream stores one of the messages that have the same value within its duplicate window."},
		{name: "queue", typ: text, only: Rabbit, meaning: "Publish straight to this queue. It is a template."},
		{name: "exchange", typ: text, only: Rabbit, check: checkAMQPName, into: &o.Exchange, meaning: "Publish to this exchange. It is a template."},
		{name: "key", typ: anyText, only: Rabbit, byDefault: "{subject}", meaning: "The routing key, as a template."},
	}, editKeys()...)
}

func createKeys(s *Stream, e *Exchange) []key {
	return []key{
		{name: "max_age", typ: duration, only: NATS, check: checkMaxAge, whenUnset: "no limit", into: &s.MaxAge, meaning: "How long the stream keeps a message."},
		{name: "max_bytes", typ: size, only: NATS, min: 1 << 10, max: maxStreamSize, whenUnset: "no limit", into: &s.MaxBytes,
			meaning: "The most that the stream holds."},
		{name: "replicas", typ: count, only: NATS, max: 5, into: &s.Replicas, meaning: "Copies of the stream on a cluster."},
		{name: "type", typ: text, only: Rabbit, oneOf: []string{"topic", "direct", "fanout", "headers"}, byDefault: "topic", into: &e.Type,
			meaning: "The type of the exchange."},
	}
}

func brokerKeys(b *Broker) []key {
	return []key{
		{name: "url", typ: text, meaning: "nats://, tls://, ws:// or wss:// for NATS; amqp:// or amqps:// for RabbitMQ, where the path is the virtual host."},
		{name: "urls", typ: texts, meaning: "The members of a cluster, with one scheme and one set of credentials."},
		{name: "embedded", typ: section, meaning: "A NATS server that `router run` starts.", keys: []key{
			{name: "dir", typ: filePath, required: true, meaning: "Where the server keeps its streams."},
			{name: "listen", typ: text, check: checkListen("127.0.0.1:4222"), byDefault: "127.0.0.1:4222", meaning: "Its host and port."},
		}},
		{name: "management_url", typ: text, only: Rabbit, meaning: "The management API, which shows queue types, bindings and limits."},
		{name: "domain", typ: text, only: NATS, check: checkJetStreamName, into: &b.Domain,
			meaning: "The JetStream domain, such as that of the hub behind a leaf node."},
		{name: "api_prefix", typ: text, only: NATS, check: checkPrefix, into: &b.APIPrefix,
			meaning: "The subject under which this account imports the JetStream API of another."},
		{name: "inbox_prefix", typ: text, only: NATS, check: checkPrefix, whenUnset: "_INBOX", into: &b.InboxPrefix,
			meaning: "The start of the subjects on which the router gets replies."},
		{name: "user", typ: text, into: &b.User, meaning: "Goes with password or password_file."},
		{name: "password", typ: secret, into: &b.Password, meaning: "The password."},
		{name: "password_file", typ: filePath, check: checkFileExists, into: &b.PasswordFile,
			meaning: "A file that holds the password. It is read at every dial."},
		{name: "token_file", typ: filePath, check: checkFileExists, into: &b.TokenFile,
			meaning: "A file that holds a NATS token, or an OAuth 2 token for RabbitMQ."},
		{name: "creds_file", typ: filePath, only: NATS, check: checkFileExists, into: &b.CredsFile, meaning: "A file that holds a user JWT with its seed."},
		{name: "nkey_file", typ: filePath, only: NATS, check: checkFileExists, into: &b.NKeyFile, meaning: "A file that holds an NKey seed."},
		{name: "tls", typ: section, meaning: "The settings for TLS. Its files are PEM.", keys: []key{
			{name: "ca", typ: filePath, check: checkFileExists, whenUnset: "the system's", meaning: "The authorities to trust."},
			{name: "cert", typ: filePath, check: checkFileExists, meaning: "A client certificate. With no other credential it is the login."},
			{name: "key", typ: filePath, check: checkFileExists, meaning: "That certificate's key."},
			{name: "handshake_first", typ: flag, only: NATS, meaning: "Begin with the TLS handshake, for a server that has handshake_first."},
		}},
		{name: "allow_insecure", typ: flag,
			meaning: "Permits plaintext, or no authentication, on a host that is not loopback. Opens an embedded server that has no user to everyone."},
	}
}

func guestKeys(g *Guest) []key {
	return []key{
		{name: "file", typ: filePath, required: true, into: &g.File, meaning: "The module's path, absolute or relative to this file."},
		{name: "config", typ: freeform, into: &g.Config, meaning: "Handed to the guest as JSON when it starts."},
		{name: "sha256", typ: text, check: checkSHA256, into: &g.SHA256, meaning: "Pins the module to this digest, in hexadecimal."},
		{name: "timeout", typ: duration, byDefault: DefaultGuestTimeout.String(), into: &g.Timeout, meaning: "The limit on one call."},
		{name: "memory", typ: size, min: 64 << 10, max: 4 << 30, byDefault: formatSize(DefaultGuestMemory), into: &g.Memory,
			meaning: "The limit on one instance."},
	}
}

func storeKeys(s *Store) []key {
	return []key{
		{name: "broker", typ: text, whenUnset: "the only one", meaning: "A NATS broker."},
		{name: "name", typ: text, check: checkName, byDefault: "router", into: &s.Name, meaning: "Keeps deployments on the same brokers apart."},
		{name: "replicas", typ: count, max: 5, into: &s.Replicas, meaning: "Copies of the store on a cluster."},
		{name: "max_bytes", typ: size, min: 1 << 20, max: maxStreamSize, whenUnset: "what the account allows", into: &s.MaxBytes,
			meaning: "The most that the stream of parked records holds, and also the object store of large ones."},
	}
}

func httpKeys(p *Plan) []key {
	return []key{
		{name: "listen", typ: text, required: true, check: checkListen("127.0.0.1:9464"), into: &p.Listen, example: `"127.0.0.1:9464"`,
			meaning: "The host and port, such as 127.0.0.1:9464."},
	}
}
