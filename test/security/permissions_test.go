package security

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func documented(t *testing.T, pattern string) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/reference/permissions.md")
	rig.Must(t, err)
	found := regexp.MustCompile(pattern).FindStringSubmatch(string(page))
	if found == nil {
		t.Fatalf("the page has nothing like %s", pattern)
	}
	return found[1:]
}

// permitted gives the router's NATS user the page's main list, and more subjects to publish to.
func permitted(t *testing.T, more string) *fixture {
	list := strings.Replace(documented(t, "(?s)```text\n(permissions.*?)```")[0], "publish: [", "publish: [\n"+more, 1)
	return newNATSFixture(t, "no_auth_user: tester\n"+natsUser("user: tester, password: t }, { user: router, password: "+secretPrefix+"\n"+list))
}

func (f *fixture) stopUndenied(t *testing.T) {
	f.Router.Stop()
	if log := f.NATS.Process().Log(); strings.Contains(log, "Violation") {
		t.Errorf("NATS denied something:\n%s", log)
	}
}

func TestDocumentedPermissionsSufficeForDeadLettersAndReplay(t *testing.T) {
	f := permitted(t, documented(t, "(?s)```text\n(\".*?)```")[0]+fmt.Sprintf("%q,", documented(t, "`router replay` adds `(.*?)`")[0]))
	f.CreateStream("ORDERS", "orders.>")
	app, err := f.JetStream().CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "billing"})
	rig.Must(t, err)
	f.Routes(f.header(plainNATS+`, user = "router", password = "`+secretPrefix+`"`, fmt.Sprintf("url = %q", f.Vhost.URL())) + `
		[routes.dead]
		from = { broker = "nats", stream = "ORDERS", dead_letters_of = "billing" }
		to.home = { broker = "nats", stream = "ORDERS", subject = "orders.again" }
		[routes.copy]
		from = { broker = "nats", stream = "ORDERS", subjects = ["orders.new"] }
		to.out = { broker = "rabbit", queue = "out", create = true }`)
	f.Router = f.Start("dead", "copy")
	f.PublishNATS("orders.new", rig.Messages("m", 1, 100))
	msg, err := app.Next()
	rig.Must(t, err)
	rig.Must(t, msg.Term())
	f.WaitForParked(1)
	for _, command := range []string{"check --live", "redrive --all", "replay copy --since 1h"} {
		f.Output(strings.Fields(command)...)
	}
	f.WaitForStream("ORDERS", 2)
	f.WaitForQueue("out", 2)
	f.stopUndenied(t)
}

func TestDocumentedPermissionsSuffice(t *testing.T) {
	f := permitted(t, "")
	granted := documented(t, `set_permissions .* '(.*)' '(.*)' '(.*)'`)
	user, err := f.Vhost.AddUser(brokers.Permissions{Configure: granted[0], Write: granted[1], Read: granted[2]}, "management")
	rig.Must(t, err)
	f.CreateStream("ORDERS", "orders.>")
	f.CreateQueue("inbox")
	f.CreateQueue("out")
	ch := f.Channel()
	rig.Must(t, ch.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	f.Routes(f.header(plainNATS+`, user = "router", password = "`+secretPrefix+`"`,
		fmt.Sprintf(`url = %q, management_url = "${MANAGEMENT_URL}"`, f.Vhost.URLFor(user, f.Vhost.Rabbit.Addr()))) + `
		[routes.there]
		from = { broker = "rabbit", queue = "inbox" }
		retry = { attempts = 2, delays = ["100ms"] }
		to.stream = { broker = "nats", stream = "ORDERS", subject = "orders.new", when = "body.id != nil" }
		to.events = { broker = "rabbit", exchange = "events", key = "there" }
		[routes.back]
		from = { broker = "nats", stream = "ORDERS" }
		retry = { attempts = 2, delays = ["100ms"] }
		to.events = { broker = "rabbit", exchange = "events", key = "back" }`)
	f.Router = f.Start("there", "back")

	// Nothing is bound yet, so each route retries each message and parks it.
	f.PublishQueue("inbox", rig.Messages("m", 3, 100))
	for _, p := range f.WaitForParked(6) {
		if p.Attempts != 2 {
			t.Errorf("parked without a retry: %+v", p)
		}
	}
	rig.Must(t, ch.QueueBind("out", "#", "events", false, nil))
	f.Output("redrive", "--route", "there")
	f.Output("redrive", "--route", "back")
	f.WaitForQueue("out", 6)

	f.PublishQueue("inbox", []rig.Message{{ID: "large", Body: []byte(strings.Repeat("{", 5<<20))}})
	f.WaitForParked(1)
	if exported := f.Output("parked", "export"); len(exported) < 5<<20 {
		t.Errorf("the export of a large message has %d bytes", len(exported))
	}
	for _, command := range []string{"parked purge --route there --yes", "check --live", "pause there", "status", "resume there", "ops"} {
		f.Output(strings.Fields(command)...)
	}
	f.stopUndenied(t)
}

func TestDocumentedPermissionsSufficeToReturnDeadLetters(t *testing.T) {
	f := permitted(t, "")
	granted := documented(t, `set_permissions -p billing .* '(.*)' '(.*)' '(.*)'`)
	user, err := f.Vhost.AddUser(brokers.Permissions{Configure: granted[0], Write: granted[1], Read: granted[2]})
	rig.Must(t, err)
	f.CreateQueue("billing.dead")
	f.DeclareQueue("billing", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.direct"})
	f.Bind("billing", "amq.topic", "invoice.new")
	f.Bind("billing.dead", "amq.direct", "invoice.new")
	f.Routes(f.header(plainNATS+`, user = "router", password = "`+secretPrefix+`"`, fmt.Sprintf("url = %q", f.Vhost.URLFor(user, f.Vhost.Rabbit.Addr()))) + `
		[routes.dead]
		from = { broker = "rabbit", queue = "billing.dead", dead_letters = true }
		to.home = { broker = "rabbit", queue = "{origin}" }`)
	f.Router = f.Start("dead")
	f.PublishExchange("amq.topic", "invoice.new", rig.Messages("m", 1, 100))
	f.WaitForParked(1)
	rig.Contains(t, f.Output("redrive", "--all"), "1 delivered")
	rig.Contains(t, f.WaitForParked(1)[0].Detail, `from exchange "amq.topic" with key "invoice.new", count 1: expired`)
	f.stopUndenied(t)
}
