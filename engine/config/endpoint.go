package config

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// maxShortString is AMQP's limit on a name or key, and JetStream's on a name.
const maxShortString = 255

func (l *loader) source(t *table) Source {
	from := Source{Key: t.path.String(), Broker: l.brokerOf(t)}
	if from.Broker == nil {
		return from
	}
	t.narrow(from.Broker)
	if from.Broker.Kind == NATS {
		l.natsSource(t, &from)
	} else {
		l.rabbitSource(t, &from)
	}
	return from
}

func (l *loader) natsSource(t *table, from *Source) {
	from.Stream, from.Consumer = jetStreamName(t, "stream"), jetStreamName(t, "consumer")
	from.Subjects, from.Start = filters(t), Start(t.text("start"))
	from.AckWait = get[time.Duration](t, "ack_wait", 0)
	if from.Consumer != "" && from.Start != StartUnset {
		t.refuse("start", "has no effect on the existing consumer %q, which keeps its position: remove start or consumer", from.Consumer)
	}
	if from.DeadLettersOf = jetStreamName(t, "dead_letters_of"); from.DeadLettersOf != "" {
		for _, name := range []string{"subjects", "create"} {
			if t.values[name] != nil {
				t.refuse(name, "does not go with dead_letters_of, which takes all that an existing stream's consumer gives up on: remove it")
			}
		}
		return
	}
	l.mention(t, "subjects", from.Broker, from.Stream, from.Subjects)
}

func filters(t *table) []string {
	subjects := t.texts("subjects")
	for i, subject := range subjects {
		tokens := strings.Split(subject, ".")
		if slices.Contains(tokens, "") || slices.Contains(tokens[:len(tokens)-1], ">") || strings.ContainsFunc(subject, isBlank) {
			t.refuse("subjects", "%.80q is not a subject: join tokens with single dots, with no white space, and put > only last", subject)
		} else if j := slices.IndexFunc(subjects[:i], func(s string) bool { return message.SubjectsOverlap(s, subject) }); j >= 0 {
			t.refuse("subjects", "%.80q and %.80q overlap, which a consumer's filters may not: keep one that covers both", subjects[j], subject)
		} else {
			continue
		}
		t.values["subjects"] = nil
		return nil
	}
	return subjects
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

func jetStreamName(t *table, key string) string {
	name := t.text(key)
	if len(name) > maxShortString || strings.ContainsAny(name, `.*>/\`) || strings.ContainsFunc(name, isBlank) {
		t.refuse(key, `%.80q is not a JetStream name: use at most 255 bytes, with no white space and none of . * > / \`, name)
		return ""
	}
	return name
}

func (l *loader) rabbitSource(t *table, from *Source) {
	from.Queue, from.DeliveryLimit = t.text("queue"), get(t, "delivery_limit", 0)
	from.DeadLetters = t.flag("dead_letters")
	l.checkQueue(t, from.Queue)
	exchange := exchangeName(t)
	var bindings []Binding
	for _, routingKey := range t.texts("keys") {
		checkShort(t, "keys", routingKey)
		bindings = append(bindings, Binding{Exchange: exchange, RoutingKey: routingKey})
	}
	switch {
	case t.has("keys") && !t.has("exchange"):
		t.refuse("keys", "binds the queue to an exchange: add exchange")
	case exchange != "" && !t.has("keys"):
		t.refuse("exchange", `needs the keys to bind with: add keys, such as ["#"] for everything on a topic exchange`)
	case exchange != "" && !t.flag("create") && !t.refused("create"):
		t.refuse("exchange", "bindings are made only with the queue: add create = true, or remove exchange and keys")
	}
	if t.flag("native_dead_letter") && !l.managed(from.Broker) {
		t.refuse("native_dead_letter", "needs the management API to see the queue's dead-letter exchange: add management_url to broker %q", from.Broker.Name)
	}
	if t.flag("create") {
		from.Broker.wantExchange(from.Key, exchange)
		from.Broker.wantQueue(from.Key, from.Queue, bindings)
	}
}

// managed reports whether a broker has a management_url, be it one that was refused.
func (l *loader) managed(b *Broker) bool {
	return l.root.entries("brokers")[slices.Index(l.plan.Brokers, b)].has("management_url")
}

func checkShort(t *table, key, value string) {
	if len(value) > maxShortString {
		t.refuse(key, "is %d bytes long: RabbitMQ allows %d", len(value), maxShortString)
	}
}

func (l *loader) checkQueue(t *table, name string) {
	checkShort(t, "queue", name)
	if own := "router." + l.plan.Store.Name + "."; strings.HasPrefix(name, own) {
		t.refuse("queue", "names beginning with %q are the router's own: pick another", own)
	}
	if strings.HasPrefix(name, "amq.") {
		t.refuse("queue", `names beginning with "amq." are RabbitMQ's own: pick another`)
	}
}

func exchangeName(t *table) string {
	name := t.text("exchange")
	checkShort(t, "exchange", name)
	checkFixed(t, "exchange")
	return name
}

func checkFixed(t *table, key string) {
	if template, err := expr.ParseTemplate(t.text(key), expr.KeySyntax); err == nil && !template.Fixed() {
		t.refuse(key, "cannot have a placeholder: name one %s, and add an output for each other", key)
	}
}

func (l *loader) output(t *table, from *Source) Output {
	out := Output{
		Key:     t.path.String(),
		Broker:  l.brokerOf(t),
		Require: Level(t.text("require")),
		Timeout: get(t, "timeout", 10*time.Second),
	}
	if out.Broker == nil {
		return out
	}
	t.narrow(out.Broker)
	if out.Broker.Kind == NATS {
		l.natsOutput(t, &out, from)
	} else {
		l.rabbitOutput(t, &out)
	}
	return out
}

// address reads a template that defaults to {subject}. It is the zero Template after a mistake.
func address(t *table, key string, syntax expr.Syntax) expr.Template {
	if t.refused(key) {
		return expr.Template{}
	}
	template, err := expr.ParseTemplate(get(t, key, "{subject}"), syntax)
	if err != nil {
		t.refuse(key, "%v", err)
		t.values[key] = nil
	}
	return template
}

func (l *loader) natsOutput(t *table, out *Output, from *Source) {
	out.Address, out.Stream = address(t, "subject", expr.SubjectSyntax), jetStreamName(t, "stream")
	checkFixed(t, "stream")
	if t.flag("create") && !t.has("stream") {
		t.refuse("create", `needs the name of the stream to create: add stream = "NAME"`)
	}
	if out.Require == Replicated && out.Broker.Embedded != nil {
		t.refuse("require", `broker %q is a single embedded server, which cannot replicate: use "stored", or a NATS cluster`, out.Broker.Name)
	}
	var patterns []string
	switch {
	case t.refused("subject"):
	case out.Address.String() == "{subject}" && from.Subjects != nil:
		patterns = from.Subjects
	default:
		patterns = []string{out.Address.Pattern()}
	}
	l.mention(t, "subject", out.Broker, out.Stream, patterns)
}

func (l *loader) rabbitOutput(t *table, out *Output) {
	switch {
	case t.has("queue") && t.has("exchange"):
		t.refuse("", "has both queue and exchange: keep queue to publish straight to it, or exchange to let RabbitMQ route")
	case t.has("exchange"):
		out.Exchange, out.Address = exchangeName(t), address(t, "key", expr.KeySyntax)
		if out.Address.Fixed() {
			checkShort(t, "key", out.Address.String())
		}
		if t.flag("create") {
			out.Broker.wantExchange(out.Key, out.Exchange)
		}
	case t.has("queue"):
		l.queueOutput(t, out)
	default:
		t.refuse("", "has no destination: add queue or exchange, as broker %q is RabbitMQ", out.Broker.Name)
	}
	if out.Require != "" && out.Require != Accepted && !l.managed(out.Broker) {
		t.refuse("require", "%q cannot be proved without the management API: add management_url to broker %q, or remove require", out.Require, out.Broker.Name)
	}
}

func (l *loader) queueOutput(t *table, out *Output) {
	out.Address = address(t, "queue", expr.QueueSyntax)
	if t.has("key") {
		t.refuse("key", "has no effect with queue, whose name is the routing key: remove it, or publish to an exchange")
	}
	switch {
	case out.Address.Fixed():
		l.checkQueue(t, out.Address.String())
		if t.flag("create") {
			out.Broker.wantQueue(out.Key, out.Address.String(), nil)
		}
	case t.flag("create"):
		t.refuse("create", "cannot create a queue whose name has a placeholder: create those queues yourself, and remove create")
	}
}
