package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"wasmrouter/engine/expr"
)

func (l *loader) source(t *table) Source {
	from := Source{Key: t.path.String(), Broker: l.brokerOf(t)}
	if from.Broker == nil {
		return from
	}
	t.checkKind(from.Broker)
	t.load(sourceKeys(&from))
	l.loadSettings(t, from.Broker, cmp.Or(from.Stream, t.text("exchange")))
	if from.Broker.Kind == NATS {
		l.natsSource(t, &from)
	} else {
		l.rabbitSource(t, &from)
	}
	return from
}

func (l *loader) natsSource(t *table, from *Source) {
	from.Subjects = unescapeWildcards(from.Subjects)
	if from.Consumer != "" && from.Start != StartUnset {
		t.fail("start", "has no effect on the existing consumer %q, which keeps its position: remove start or consumer", from.Consumer)
	}
	if from.DeadLettersOf != "" {
		for _, name := range []string{"subjects", "create"} {
			if t.values[name] != nil {
				t.fail(name, "does not go with dead_letters_of, which takes all that an existing stream's consumer gives up on: remove it")
			}
		}
		return
	}
	l.useStream(t, "subjects", from.Broker, from.Stream, from.Subjects)
}

func (l *loader) rabbitSource(t *table, from *Source) {
	l.checkNotReserved(t, from.Queue)
	checkNoPlaceholder(t, "exchange")
	exchange := t.text("exchange")
	var bindings []Binding
	for _, routingKey := range unescapeWildcards(t.texts("keys")) {
		bindings = append(bindings, Binding{Exchange: exchange, RoutingKey: routingKey})
	}
	switch {
	case t.has("keys") && !t.has("exchange"):
		t.fail("keys", "binds the queue to an exchange: add exchange")
	case exchange != "" && !t.has("keys"):
		t.fail("exchange", `needs the keys to bind with: add keys, such as ["#"] for everything on a topic exchange`)
	case exchange != "" && !t.flag("create") && !t.failed("create"):
		t.fail("exchange", "bindings are made only with the queue: add create = true, or remove exchange and keys")
	}
	if t.flag("native_dead_letter") && !l.hasManagementURL(from.Broker) {
		t.fail("native_dead_letter", "needs the management API to see the queue's dead-letter exchange: add management_url to broker %q", from.Broker.Name)
	}
	if t.flag("create") {
		from.Broker.planExchange(from.Key, exchange)
		from.Broker.planQueue(from.Key, from.Queue, bindings)
	}
}

// hasManagementURL is true even if the URL has an error.
func (l *loader) hasManagementURL(b *Broker) bool {
	return l.root.entries("brokers")[slices.Index(l.plan.Brokers, b)].has("management_url")
}

// checkFixedAddress applies AMQP's limit to an address that has no placeholder.
func checkFixedAddress(t *table, key string, address expr.Template) {
	if err := checkAMQPName(address.String()); address.Fixed() && err != nil {
		t.fail(key, "%v", err)
	}
}

func (l *loader) checkNotReserved(t *table, name string) {
	if own := "router." + l.plan.Store.Name + "."; strings.HasPrefix(name, own) {
		t.fail("queue", "names beginning with %q are the router's own: pick another", own)
	}
	if strings.HasPrefix(name, "amq.") {
		t.fail("queue", `names beginning with "amq." are RabbitMQ's own: pick another`)
	}
}

func checkNoPlaceholder(t *table, key string) {
	if template, err := expr.ParseTemplate(t.text(key), expr.KeySyntax); err == nil && !template.Fixed() {
		t.fail(key, "cannot have a placeholder: name one %s, and add an output for each other", key)
	}
}

func (l *loader) output(t *table, from *Source) Output {
	out := Output{Key: t.path.String(), Broker: l.brokerOf(t)}
	if out.Broker == nil {
		return out
	}
	t.checkKind(out.Broker)
	t.load(outputKeys(&out))
	l.loadSettings(t, out.Broker, cmp.Or(out.Stream, out.Exchange))
	if out.Broker.Kind == NATS {
		l.natsOutput(t, &out, from)
	} else {
		l.rabbitOutput(t, &out)
	}
	checkSourceFills(t, out.addressKey(), out.Address, from)
	checkSourceFills(t, "exchange", out.ExchangeTemplate, from)
	return out
}

// addressKey returns the key that has the output's Address.
func (o *Output) addressKey() string {
	switch {
	case o.Exchange != "":
		return "key"
	case o.Broker.Kind == Rabbit:
		return "queue"
	default:
		return "subject"
	}
}

// checkSourceFills reports a placeholder for which no message from the route's source has a value.
func checkSourceFills(t *table, key string, template expr.Template, from *Source) {
	switch {
	case from.Broker == nil:
	case template.ReadsDeath() && !from.DeadLetters && from.DeadLettersOf == "":
		t.fail(key, "has {death.NAME}, which only a dead letter has: set dead_letters or dead_letters_of in the route's from, or use another placeholder")
	case template.ReadsExchange() && from.Broker.Kind == NATS:
		t.fail(key, "has {exchange}, which a message from NATS does not have: use {origin} for the stream, or {subject.1} for the subject's first token")
	}
}

// reservePrefixes keeps the values of a subject away from the inboxes and the API that the file names on the output's server.
func (l *loader) reservePrefixes(t *table, out *Output) {
	for _, b := range l.plan.Brokers {
		for _, setting := range []struct{ key, prefix string }{{"inbox_prefix", b.InboxPrefix}, {"api_prefix", b.APIPrefix}} {
			if setting.prefix == "" || !sharesURL(b, out.Broker) {
				continue
			}
			var err error
			out.Address, err = out.Address.Reserve(setting.prefix, fmt.Sprintf("the %s of broker %q", setting.key, b.Name))
			if err != nil {
				t.reject("subject", "%v", err)
				return
			}
		}
	}
}

// sharesURL is true even for brokers that use different JetStreams, since the subjects of one server are open to both.
func sharesURL(a, b *Broker) bool {
	return slices.ContainsFunc(a.URLs, func(url string) bool {
		return slices.ContainsFunc(b.URLs, func(other string) bool { return strings.TrimSuffix(url, "/") == strings.TrimSuffix(other, "/") })
	})
}

// address parses a key's template. It returns the zero Template after an error.
func address(t *table, key string, syntax expr.Syntax) expr.Template {
	if t.failed(key) {
		return expr.Template{}
	}
	template, err := expr.ParseTemplate(t.text(key), syntax)
	if err != nil {
		t.reject(key, "%v", err)
	}
	return template
}

func (l *loader) loadSubject(t *table, out *Output) {
	checkNoWildcard(t, "subject", NATS)
	out.Address = address(t, "subject", expr.SubjectSyntax)
	l.reservePrefixes(t, out)
}

func (l *loader) natsOutput(t *table, out *Output, from *Source) {
	l.loadSubject(t, out)
	checkNoPlaceholder(t, "stream")
	if t.flag("create") && !t.has("stream") {
		t.fail("create", `needs the name of the stream to create: add stream = "NAME"`)
	}
	if out.Require == Replicated && out.Broker.Embedded != nil {
		t.fail("require", `broker %q is a single embedded server, which cannot replicate: use "stored", or a NATS cluster`, out.Broker.Name)
	}
	var patterns []string
	switch {
	case t.failed("subject"):
	case out.Address.String() == "{subject}" && from.Subjects != nil:
		patterns = from.Subjects
	default:
		patterns = []string{out.Address.Pattern()}
	}
	l.useStream(t, "subject", out.Broker, out.Stream, patterns)
}

func (l *loader) rabbitOutput(t *table, out *Output) {
	switch {
	case t.has("queue") && t.has("exchange"):
		t.fail("", "has both queue and exchange: keep queue to publish straight to it, or exchange to let RabbitMQ route")
	case t.has("exchange"):
		exchangeOutput(t, out)
	case t.has("queue"):
		l.queueOutput(t, out)
	default:
		t.fail("", "has no destination: add queue or exchange, as broker %q is RabbitMQ", out.Broker.Name)
	}
	switch {
	case out.Require == "", out.Require == Accepted:
	case !out.ExchangeTemplate.Fixed():
		t.fail("require", "%q cannot be proved, because the exchange depends on the message: remove require, or add an output for each exchange", out.Require)
	case !l.hasManagementURL(out.Broker):
		t.fail("require", "%q cannot be proved without the management API: add management_url to broker %q, or remove require", out.Require, out.Broker.Name)
	}
}

func exchangeOutput(t *table, out *Output) {
	out.Address = address(t, "key", expr.KeySyntax)
	checkFixedAddress(t, "key", out.Address)
	out.ExchangeTemplate = address(t, "exchange", expr.ExchangeSyntax)
	if !t.failed("exchange") {
		out.Exchange = out.ExchangeTemplate.String()
	}
	switch {
	case !t.flag("create"):
	case out.ExchangeTemplate.Fixed():
		out.Broker.planExchange(out.Key, out.Exchange)
	default:
		t.fail("create", "cannot create an exchange whose name has a placeholder: create those exchanges yourself, and remove create")
	}
}

func (l *loader) queueOutput(t *table, out *Output) {
	out.Address = address(t, "queue", expr.QueueSyntax)
	if t.has("key") {
		t.fail("key", "has no effect with queue, whose name is the routing key: remove it, or publish to an exchange")
	}
	switch {
	case out.Address.Fixed():
		checkFixedAddress(t, "queue", out.Address)
		l.checkNotReserved(t, out.Address.String())
		if t.flag("create") {
			out.Broker.planQueue(out.Key, out.Address.String(), nil)
		}
	case t.flag("create"):
		t.fail("create", "cannot create a queue whose name has a placeholder: create those queues yourself, and remove create")
	}
}
