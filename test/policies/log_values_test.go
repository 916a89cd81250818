package policies

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// privateValue stands for a value in a body or a header that must not be logged.
const privateValue = "4111-1111-1111-1111"

func requireNoPrivateValue(t *testing.T, router *rig.Router) {
	t.Helper()
	for line := range strings.Lines(router.Log()) {
		if strings.Contains(line, privateValue) {
			t.Errorf("the log has a value from a message: %s", line)
		}
	}
}

func publishPrivateValue(t *testing.T, r *rig.Rig, queue, id string, headers amqp.Table) {
	t.Helper()
	message := amqp.Publishing{MessageId: id, Headers: headers, Body: []byte(`{"card":"` + privateValue + `"}`)}
	if err := r.Channel().Publish("", queue, false, false, message); err != nil {
		t.Fatal(err)
	}
}

// logLineOf returns the line that says that a message was parked.
func logLineOf(router *rig.Router, id string) string {
	router.WaitForLog("message parked", "message_id="+id)
	for line := range strings.Lines(router.Log()) {
		if rig.CountLog(line, "message parked", "message_id="+id) == 1 {
			return line
		}
	}
	return ""
}

func TestFailuresLogNoValueFromTheMessage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.AddGuest("test/policies/testdata/quoting")
	r.Routes(rig.Unmanaged + `
		[guests.quoting]
		file = "guests/quoting.wasm"
		timeout = "30s"

		[routes.when]
		from = { broker = "rabbit", queue = "when", create = true }
		to.out = { broker = "rabbit", queue = "out", create = true, when = 'id == "body" ? int(body.card) > 0 : float(headers.card) > 0' }

		[routes.address]
		from = { broker = "rabbit", queue = "address", create = true }
		to.out = { broker = "rabbit", queue = "cards.{header.card}", hold = "output" }
		retry = { attempts = 2, delays = ["1s"] }

		[routes.classify]
		from = { broker = "rabbit", queue = "classify", create = true }
		classify = "quoting"
		to.out = { broker = "rabbit", queue = "out", create = true }
		retry = { attempts = 1 }

		[routes.policy]
		from = { broker = "rabbit", queue = "policy", create = true }
		dead_letter_policy = "quoting"
		to.out = { broker = "rabbit", queue = "out", create = true, when = 'id == ""' }`)
	router := r.Start("when", "address", "classify", "policy")
	card := amqp.Table{"card": privateValue}
	cases := []struct {
		queue, id string
		headers   amqp.Table
		logged    string
	}{
		{"when", "body", nil, "int cannot read this text as a number, at column 16"},
		{"when", "headers", card, "float(headers.card) > 0"},
		{"address", "dot", amqp.Table{"card": privateValue + ".x"}, "{header.card} has a dot"},
		{"address", "control", amqp.Table{"card": privateValue + "\nx"}, "{header.card} has a control character"},
		{"address", "no queue", card, "cards.{header.card}"},
		{"classify", "refuse", nil, "refused"},
		{"classify", "output", nil, "guest_failed"},
		{"classify", "header", nil, "guest_failed"},
		{"classify", "exit", nil, "exited with status 3"},
		{"classify", "panic", nil, "router_classify: trapped"},
		{"policy", "divert", nil, "unmatched"},
		{"policy", "policy panic", nil, "unmatched"},
	}
	for _, c := range cases {
		publishPrivateValue(t, r, c.queue, c.id, c.headers)
	}
	for _, c := range cases {
		if line := logLineOf(router, c.id); !strings.Contains(line, c.logged) {
			t.Errorf("the log does not say %q: %s", c.logged, line)
		}
	}
	router.WaitForLog("guest output", "text=printed on purpose")
	for _, parked := range r.WaitForParked(len(cases)) {
		rig.Contains(t, parked.Detail, privateValue)
	}
	router.Stop()
	requireNoPrivateValue(t, router)
}

func TestHoldLogsNoAddressMadeFromAHeader(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.PutStream(jetstream.StreamConfig{Name: "CARDS", Subjects: []string{"cards.*"}, Retention: jetstream.InterestPolicy})
	if _, err := r.JetStream().CreateConsumer(t.Context(), "CARDS", jetstream.ConsumerConfig{Durable: "one", FilterSubject: "cards.other"}); err != nil {
		t.Fatal(err)
	}
	r.Routes(rig.Unmanaged + `
		[routes.cards]
		from = { broker = "rabbit", queue = "in", create = true }
		to.out = { broker = "nats", stream = "CARDS", subject = "cards.{header.card}", hold = "output" }`)
	router := r.Start("cards")
	publishPrivateValue(t, r, "in", "held", amqp.Table{"card": privateValue})
	router.WaitForLog("route holding", "on=out", "cause=unfit")
	requireNoPrivateValue(t, router)
	rig.Contains(t, router.Log(), "cards.{header.card}")
}

func TestDeadLetterLogsNoNote(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("ORDERS", "orders.>")
	billing, err := r.JetStream().CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "billing", MaxDeliver: 3})
	if err != nil {
		t.Fatal(err)
	}
	r.Routes(rig.Unmanaged + `
		[routes.dead]
		from = { broker = "nats", stream = "ORDERS", dead_letters_of = "billing" }
		to.home = { broker = "nats", stream = "ORDERS" }`)
	router := r.Start("dead")
	r.PublishNATS("orders.new", []rig.Message{{ID: "order"}})
	message, err := billing.Next(jetstream.FetchMaxWait(rig.Patience))
	if err == nil {
		err = message.TermWithReason("declined " + privateValue)
	}
	if err != nil {
		t.Fatal(err)
	}
	rig.Contains(t, logLineOf(router, "order"), "billing")
	rig.Contains(t, r.WaitForParked(1)[0].Detail, privateValue)
	requireNoPrivateValue(t, router)
}
