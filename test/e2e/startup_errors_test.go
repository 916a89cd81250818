package e2e

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// startupError is a file that `router run` must refuse, in a line that has the key and the fix.
type startupError struct{ name, routes, key, fix string }

func (c startupError) check(t *testing.T, r *rig.Rig) {
	t.Helper()
	r.Routes(rig.Brokers + c.routes)
	result := r.Command("run")
	for line := range strings.Lines(result.Stderr) {
		if result.Status == 2 && strings.HasPrefix(line, "routes.toml") && strings.Contains(line, " "+c.key+": ") && strings.Contains(line, c.fix) {
			return
		}
	}
	t.Errorf("%s: want status 2, key %s and fix %q, got %s", c.name, c.key, c.fix, result)
}

func TestRefusedFromTheFile(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("secret", []byte("x"))
	plain := func(more ...string) string { return route(onRabbit.from, onRabbit.to, more...) }
	// No route uses this broker, so it is never dialled.
	spare := func(keys string) string { return plain("[brokers.spare]", keys) }
	for _, c := range []startupError{
		{"unknown key", plain("in_fligth = 1"), "routes.main", `did you mean "in_flight"`},
		{"zero window", plain("in_flight = 0"), "routes.main.in_flight", "from 1 to"},
		{"negative window", plain("in_flight = -1"), "routes.main.in_flight", "from 1 to"},
		{"zero timeout", route(onNATS.from, `{ broker = "rabbit", queue = "q", timeout = "0s" }`), "routes.main.to.out.timeout", "above zero"},
		{"negative timeout", plain(`drain_timeout = "-1s"`), "routes.main.drain_timeout", "above zero"},
		{"ordered rival", plain("ordered = true", "[routes.rival]", "from = "+onRabbit.from, "to.out = "+onRabbit.to), "routes.rival.from", "its own queue"},
		{"plaintext", spare(`url = "amqp://u:p@rabbit.invalid"`), "brokers.spare.url", "use amqps://, or set allow_insecure"},
		{"no authentication", spare(`url = "amqps://rabbit.invalid"`), "brokers.spare.url", "add credentials"},
		{"credential kind", spare("url = '${AMQP_URL}'\nnkey_file = 'secret'"), "brokers.spare.nkey_file", "remove it"},
		{"require unseen", route(onNATS.from, `{ broker = "spare", queue = "q", require = "stored" }`, "[brokers.spare]", "url = '${AMQP_URL}'"),
			"routes.main.to.out.require", "add management_url"},
		{"cycle", route(onRabbit.from, `{ broker = "rabbit", queue = "in" }`), "routes.main", "add ignore_from"},
		{"missing guest", plain("classify = 'g'", "[guests.g]", "file = 'gone.wasm'"), "guests.g", "gone.wasm"},
	} {
		c.check(t, r)
	}
}

func TestRefusedByNATS(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("IN", "in.>")
	r.CreateStream("OUT", "out.>")
	_, err := r.JetStream().CreateStream(t.Context(), jetstream.StreamConfig{Name: "MEM", Subjects: []string{"mem"}, Storage: jetstream.MemoryStorage})
	rig.Must(t, err)
	for _, conf := range []jetstream.ConsumerConfig{
		{Durable: "none", AckPolicy: jetstream.AckNonePolicy}, {Durable: "all", AckPolicy: jetstream.AckAllPolicy},
		{Durable: "once", MaxDeliver: 1}, {Durable: "three", MaxDeliver: 3}, {Durable: "five", MaxDeliver: 5}, {Durable: "plain"},
	} {
		_, err := r.JetStream().CreateConsumer(t.Context(), "IN", conf)
		rig.Must(t, err)
	}
	from := func(keys string, more ...string) string {
		return route("{ broker = 'nats', "+keys+" }", onNATS.to, more...)
	}
	bound := func(name string, more ...string) string { return from("stream = 'IN', consumer = '"+name+"'", more...) }
	to := func(keys string) string { return route(onNATS.from, "{ broker = 'nats', "+keys+" }") }
	for _, c := range []startupError{
		{"no source stream", from("stream = 'GONE'"), "routes.main.from.stream", "create = true"},
		{"filter not covered", from("stream = 'IN', subjects = ['other.>']"), "routes.main.from.subjects", "change the filter"},
		{"no such consumer", bound("gone"), "routes.main.from.consumer", "create it"},
		{"ack none", bound("none"), "routes.main.from.consumer", "explicit acks"},
		{"ack all", bound("all"), "routes.main.from.consumer", "explicit acks"},
		{"one delivery", bound("once"), "routes.main.from.consumer", "--max-deliver"},
		{"too few deliveries", bound("three"), "routes.main.retry.attempts", `is 5, but consumer "three" has max_deliver 3: use 2 or fewer`},
		{"no spare delivery", bound("five"), "routes.main.retry.attempts", "use 4 or fewer"},
		{"ack_wait drift", from("stream = 'IN', consumer = 'plain', ack_wait = '60s'"), "routes.main.from.ack_wait", "--wait 1m0s"},
		{"no output stream", to("stream = 'GONE', subject = 'gone'"), "routes.main.to.out.stream", "create = true"},
		{"subject not stored", to("subject = 'gone'"), "routes.main.to.out.subject", "create = true"},
		{"template not stored", to("subject = 'gone.{subject}'"), "routes.main.to.out.subject", "create = true"},
		{"memory stream", to("subject = 'mem'"), "routes.main.to.out", `require = "accepted"`},
		{"not replicated", to("subject = 'out.a', require = 'replicated'"), "routes.main.to.out.require", "more replicas"},
	} {
		c.check(t, r)
	}
}

func TestRefusedByRabbitMQ(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("plain")
	r.CreateQueue("busy")
	_, err := r.Channel().Consume("busy", "", false, false, false, false, nil)
	rig.Must(t, err)
	_, err = r.Channel().QueueDeclare("transient", false, false, false, false, nil)
	rig.Must(t, err)
	r.DeclareQueue("lossy", amqp.Table{"x-dead-letter-exchange": "amq.fanout"})
	from := func(keys string, more ...string) string {
		return route("{ broker = 'rabbit', "+keys+" }", onNATS.to, more...)
	}
	to := func(keys string) string { return route(onNATS.from, "{ broker = 'rabbit', "+keys+" }") }
	for _, c := range []startupError{
		{"competing workers", from("queue = 'busy'", "ordered = true"), "routes.main.ordered", "stop them"},
		{"no dead-letter exchange", from("queue = 'plain', native_dead_letter = true"), "routes.main.from.native_dead_letter", "give it one"},
		{"lossy dead letters", from("queue = 'lossy', native_dead_letter = true"), "routes.main.from.native_dead_letter", "at-least-once"},
		{"transient queue", to("queue = 'transient'"), "routes.main.to.out", "use a durable queue"},
		{"not replicated", to("queue = 'plain', require = 'replicated'"), "routes.main.to.out.require", "more members"},
		{"nothing bound", to("exchange = 'amq.direct', require = 'stored'"), "routes.main.to.out.require", "bind one"},
	} {
		c.check(t, r)
	}
}

func TestRenamedRouteDoesNotResendItsStream(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(onNATS.from, onRabbit.to))
	sent := rig.Messages("m", 20, 64)
	onNATS.publish(r, sent[:10])
	onRabbit.wait(r, 10)
	router.Stop()
	renamed := func(from string) string { return strings.Replace(route(from, onRabbit.to), "main", "renamed", 1) }
	startupError{"orphan", renamed(onNATS.from), "routes.renamed.from", `set consumer = "router-main"`}.check(t, r)

	r.Routes(rig.Brokers + renamed(`{ broker = "nats", stream = "IN", consumer = "router-main" }`))
	router = r.Start("renamed")
	onNATS.publish(r, sent[10:])
	onRabbit.wait(r, 20)
	router.Stop()
	rig.ExactlyOnce(t, sent, onRabbit.read(r))
}
