package policies

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// rejectingApp is an application whose queue dead-letters to a topic exchange, with each message's own key.
type rejectingApp struct {
	*rig.Rig
	t     *testing.T
	queue string
	ch    *amqp.Channel
}

const originRoute = `
[routes.dead]
from = { broker = "rabbit", queue = "dead", dead_letters = true }
to.home = { broker = "rabbit", queue = "{origin}" }
`

// newRejectingApp binds the application's queue, a sibling and the dead-letter queue by the same key.
func newRejectingApp(t *testing.T, queue, binding string) *rejectingApp {
	r := rig.New(t)
	a := &rejectingApp{Rig: r, t: t, queue: queue, ch: r.Channel()}
	rig.Must(t, a.ch.ExchangeDeclare("dlx", amqp.ExchangeTopic, true, false, false, false, nil))
	a.declare()
	r.DeclareQueue("sibling", nil)
	r.DeclareQueue("dead", nil)
	r.Bind(queue, "amq.topic", binding)
	r.Bind("sibling", "amq.topic", binding)
	r.Bind("dead", "dlx", binding)
	r.Routes(rig.Unmanaged + originRoute)
	return a
}

func (a *rejectingApp) declare() {
	a.DeclareQueue(a.queue, amqp.Table{"x-dead-letter-exchange": "dlx"})
}

func (a *rejectingApp) publish(key string, headers amqp.Table) {
	rig.Must(a.t, a.ch.Publish("amq.topic", key, true, false, amqp.Publishing{MessageId: "m", Priority: 7, Headers: headers}))
}

// reject waits for the next message, which must have the given key, and rejects it.
func (a *rejectingApp) reject(key string) amqp.Delivery {
	a.t.Helper()
	d := takeDelivery(a.t, a.ch, a.queue)
	if d.RoutingKey != key || d.Priority != 7 {
		a.t.Fatalf("the message has key %q and priority %d, want %q and 7", d.RoutingKey, d.Priority, key)
	}
	rig.Must(a.t, d.Reject(false))
	return d
}

// takeDelivery waits for a message, and leaves it unacknowledged.
func takeDelivery(t *testing.T, ch *amqp.Channel, queue string) (d amqp.Delivery) {
	t.Helper()
	rig.Eventually(t, func() error {
		var ok bool
		var err error
		d, ok, err = ch.Get(queue, false)
		rig.Must(t, err)
		if !ok {
			return fmt.Errorf("queue %q is empty", queue)
		}
		return nil
	})
	return d
}

func TestDeadLetterReturnsWithItsOwnKeyAndIsParkedAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		queue, binding, key, output string
		headers                     amqp.Table
	}{
		"topic":       {queue: "billing", binding: "invoice.#", key: "invoice.new", output: "{origin}"},
		"long name":   {queue: strings.Repeat("q", 255), binding: "invoice.#", key: "invoice.new", output: "{origin}"},
		"empty key":   {queue: "billing", output: "{origin}"},
		"named queue": {queue: "billing", binding: "invoice.#", key: "invoice.new", output: "billing"},
		"bound by CC": {queue: "billing", binding: "invoice.#", key: "audit", output: "{origin}", headers: amqp.Table{"CC": []any{"invoice.new"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newRejectingApp(t, c.queue, c.binding)
			a.Routes(rig.Unmanaged + strings.Replace(originRoute, "{origin}", c.output, 1))
			a.Start("dead")
			a.publish(c.key, c.headers)
			for death := 1; death <= 4; death++ {
				if _, counted := a.reject(c.key).Headers["x-death"]; counted {
					t.Error("an application that counts its retries by x-death would not start again")
				}
				rig.Contains(t, a.WaitForParked(1)[0].Detail, fmt.Sprintf(`died in queue %q, from exchange "amq.topic" with key %q`, c.queue, c.key))
				rig.Contains(t, a.Output("redrive", "--all"), "1 delivered")
			}
			rig.Equal(t, "messages in the application's queue", len(a.DrainQueue(c.queue)), 1)
			rig.Equal(t, "messages in the sibling queue", len(a.DrainQueue("sibling")), 1)
		})
	}
}

func TestDeadLetterOfADeletedQueueStaysParkedDespiteAnAlternateExchange(t *testing.T) {
	t.Parallel()
	a := newRejectingApp(t, "billing", "invoice.#")
	a.DeclareQueue("unrouted", nil)
	a.Bind("unrouted", "amq.fanout", "")
	_, err := a.Vhost.Rabbit.API(http.MethodPut, "policies/"+a.Vhost.Name+"/unrouted",
		`{"pattern":".*","apply-to":"exchanges","definition":{"alternate-exchange":"amq.fanout"}}`)
	rig.Must(t, err)
	a.NoRace = true
	a.AddGuest("guests/examples/policy")
	a.Routes(rig.Unmanaged + originRoute + `
		dead_letter_policy = "policy"
		retry = { attempts = 4, delays = ["50ms"] }
		[guests.policy]
		file = "guests/policy.wasm"
		config = { retry = ["dead_lettered"] }`)
	router := a.Start("dead")
	a.publish("invoice.new", nil)
	a.reject("invoice.new")

	// The running router has bound the queue, and loses that binding twice.
	for _, again := range []bool{true, false} {
		d := takeDelivery(t, a.ch, a.queue)
		rig.Equal(t, "the key", d.RoutingKey, "invoice.new")
		a.Output("pause", "dead")
		rig.Must(t, d.Reject(false))
		a.WaitForQueue("dead", 1)
		if a.DeleteQueue(a.queue); again {
			a.declare()
		}
		a.Output("resume", "dead")
	}
	rig.Contains(t, a.WaitForParked(1)[0].Detail, `queue "billing" does not exist`)
	rig.Contains(t, a.Command("redrive", "--all").Stdout, "0 delivered, 1 parked")
	a.declare()
	a.Output("redrive", "--all")
	router.Stop()
	a.reject("invoice.new")
	rig.Equal(t, "messages that the alternate exchange took", len(a.DrainQueue("unrouted")), 0)
}

func TestDeadLetterStaysParkedWithoutThePermissionToReturnIt(t *testing.T) {
	t.Parallel()
	a := newRejectingApp(t, "billing", "invoice.#")
	granted := brokers.Permissions{Configure: `^router\.router\.`, Write: `^amq\.default$`, Read: `^(dead$|router\.router\.)`}
	user, err := a.Vhost.AddUser(granted)
	rig.Must(t, err)
	a.Env = append(a.Env, "AMQP_URL="+a.Vhost.URLFor(user, a.Vhost.Rabbit.Addr()))
	a.Start("dead")
	a.publish("invoice.new", nil)
	a.reject("invoice.new")
	a.WaitForParked(1)
	for _, granted.Write = range []string{granted.Write, `^router\.router\.`, `^billing$`} {
		rig.Must(t, a.Vhost.Permit(user, granted))
		if result := a.Command("redrive", "--all"); !strings.Contains(result.Stdout, "0 delivered, 1 parked") {
			t.Fatalf("with write permission on %s: %s", granted.Write, result)
		}
		rig.Contains(t, a.Parked()[0].Detail, `write permission on queue "billing"`, `exchange "router.router.home.billing"`)
	}
	granted.Write = `^(billing$|router\.router\.)`
	rig.Must(t, a.Vhost.Permit(user, granted))
	a.Output("redrive", "--all")
	a.reject("invoice.new")
	a.WaitForParked(1)
}

func TestMessageThatDiedAfterARetryReturnsWithItsOwnKey(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", amqp.Table{
		"x-queue-type": "quorum", "x-dead-letter-exchange": "amq.direct", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	r.DeclareQueue("dead", nil)
	r.DeclareQueue("out", nil)
	r.Bind("in", "amq.topic", "invoice.#")
	r.Bind("dead", "amq.direct", "in")
	r.Bind("dead", "amq.direct", "invoice.new")
	rig.Must(t, r.Channel().ExchangeDeclare("events", amqp.ExchangeTopic, true, false, false, false, nil))
	r.Routes(rig.Brokers + originRoute + `
		[routes.main]
		from = { broker = "rabbit", queue = "in", native_dead_letter = true }
		retry = { attempts = 2, delays = ["50ms"] }
		to.out = { broker = "rabbit", exchange = "events" }`)
	r.Start("dead", "main")
	r.PublishExchange("amq.topic", "invoice.new", rig.Messages("m", 1, 64))
	for _, bind := range []bool{false, true} {
		if p := r.WaitForParked(1)[0]; p.Subject != "invoice.new" {
			t.Fatalf("parked: %+v", p)
		}
		if bind {
			r.Bind("out", "events", "invoice.#")
		}
		r.Output("redrive", "--all")
	}
	r.WaitForQueue("out", 1)
}

// Earlier releases returned a dead letter by the default exchange, so its latest x-death has the queue's name as its key.
func TestDeadLetterThatOnceReturnedByTheDefaultExchangeGetsItsKeyBack(t *testing.T) {
	t.Parallel()
	a := newRejectingApp(t, "billing", "invoice.#")
	a.Bind("dead", "dlx", "billing")
	a.Start("dead")
	first := amqp.Table{"queue": "billing", "exchange": "amq.topic", "routing-keys": []any{"invoice.new"}, "reason": "rejected", "count": int64(1)}
	rig.Must(t, a.ch.Publish("", "billing", true, false, amqp.Publishing{Priority: 7, Headers: amqp.Table{"Router-Original-x-death": []any{first}}}))
	for _, key := range []string{"billing", "invoice.new", "invoice.new"} {
		a.reject(key)
		rig.Contains(t, a.WaitForParked(1)[0].Detail, `from exchange "amq.topic" with key "invoice.new"`)
		a.Output("redrive", "--all")
	}
}
