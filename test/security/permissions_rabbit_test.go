package security

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const inboxToInvoices = `
[routes.main]
from = { broker = "rabbit", queue = "inbox" }
to.out = { broker = "nats", stream = "INVOICES", subject = "invoices.new" }
`

// take removes the first message of a queue, or puts it back as a redelivery.
func (f *limited) take(queue string, putBack bool) amqp.Delivery {
	f.T.Helper()
	f.WaitForQueue(queue, 1)
	d, _, err := f.Channel().Get(queue, !putBack)
	rig.Must(f.T, err)
	if putBack {
		rig.Must(f.T, d.Reject(true))
	}
	return d
}

// With too few permissions the router still retries, but the message comes back under the queue's name.
func TestPermissionsForARetryToKeepItsKey(t *testing.T) {
	f := newUndenied(t, documented(t))
	f.CreateQueue("inbox")
	f.declareEvents()
	f.routes(`
		[routes.main]
		from = { broker = "rabbit", queue = "inbox" }
		retry = { attempts = 1000, delays = ["1s"] }
		to.events = { broker = "rabbit", exchange = "events" }`)
	f.Router = f.Start("main")
	f.Bind("inbox", "amq.topic", "orders.*")
	f.PublishExchange("amq.topic", "orders.new", f.Batch(1, 100))
	f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying == 1 })
	f.Router.Stop()
	rig.Equal(t, "the routing key", f.take("inbox", false).RoutingKey, "orders.new")
}

func TestPermissionsForARequeueAtTheTail(t *testing.T) {
	f := newUndenied(t, documented(t))
	invoices := jetstream.StreamConfig{Name: "INVOICES", Subjects: []string{"invoices.>"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	f.PutStream(invoices)
	f.PublishNATS("invoices.new", f.Expect(f.Batch(1, 100)))
	f.CreateQueue("inbox")
	f.PublishQueue("inbox", f.Expect(f.Batch(1, 100)))
	f.take("inbox", true)
	endpoint := f.Listen()
	f.routes(rig.HTTP + inboxToInvoices)
	f.Router = f.Start()
	endpoint.WaitFor(t, "/metrics", http.StatusOK, `router_messages_total{outcome="requeued",route="main"} 1`)
	invoices.MaxMsgs = -1
	f.PutStream(invoices)
	f.WaitForStream("INVOICES", 2)
	f.Router.Stop()
	f.CheckArrived(f.ReadStream("INVOICES"), 0)
	f.CheckParked(rig.Reasons{})
}

// outlastExpiry returns once a new and unused queue has expired. It lists the queues, because a declare would renew them.
func (f *limited) outlastExpiry(expires int) {
	f.DeclareQueue("canary", amqp.Table{"x-queue-type": "quorum", "x-expires": expires})
	rig.Eventually(f.T, func() error {
		listing, err := f.Vhost.Rabbit.API(http.MethodGet, "queues/"+url.PathEscape(f.Vhost.Name)+"?disable_stats=true", "")
		if err == nil && strings.Contains(string(listing), `"canary"`) {
			time.Sleep(250 * time.Millisecond) // a listing is costly
			return errors.New("the canary has not expired")
		}
		return err
	})
}

func TestPermissionsForKeepingAPausedSource(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"auto-delete", "expires"} {
		t.Run(kind, func(t *testing.T) {
			f := newUndenied(t, documented(t))
			f.CreateStream("INVOICES", "invoices.>")
			if kind == "expires" {
				f.CreateQueue("inbox")
			} else {
				_, err := f.Channel().QueueDeclare("inbox", true, true, false, false, nil)
				rig.Must(t, err)
			}
			f.routes(inboxToInvoices)
			f.Router = f.Start("main")
			if kind == "expires" {
				f.SetPolicy("expiry", "^inbox$", `{"expires": 4000}`)
			}
			f.run("pause main")
			f.PublishQueue("inbox", f.Expect(f.Batch(5, 100)))
			if kind == "expires" {
				f.outlastExpiry(4500)
			}
			// The router's fallback for an idle consumer of AMQP 1.0 would hold one of the messages.
			f.WaitForQueue("inbox", len(f.Sent))
			f.run("check --live", "resume main")
			f.WaitForStream("INVOICES", len(f.Sent))
			f.Router.Stop()
			f.CheckArrived(f.ReadStream("INVOICES"), 0)
		})
	}
}

func TestPermissionsForReturningDeadLetters(t *testing.T) {
	g := documented(t)
	g.rabbit = permissionsPage(t).rabbit("Returning dead letters")
	f := newUndenied(t, g)
	f.CreateQueue("billing.dead")
	f.DeclareQueue("billing", amqp.Table{"x-dead-letter-exchange": "amq.direct"})
	f.Bind("billing", "amq.topic", "invoice.new")
	f.Bind("billing.dead", "amq.direct", "invoice.new")
	f.Bind("billing.dead", "amq.direct", "billing")
	f.routes(`
		[routes.dead]
		from = { broker = "rabbit", queue = "billing.dead", dead_letters = true }
		to.home = { broker = "rabbit", queue = "{origin}" }`)
	f.run("check --live")
	f.Router = f.Start("dead")
	for _, way := range []struct{ key, in, back string }{
		{key: "invoice.new", in: "amq.topic", back: "router.router.home.billing"},
		{key: "billing"}, // through the default exchange, both times
	} {
		f.PublishExchange(way.in, way.key, f.Batch(1, 100))
		d, _, err := f.Channel().Get("billing", false)
		rig.Must(t, err)
		rig.Must(t, d.Reject(false))
		f.WaitForParked(1)
		rig.Contains(t, f.Output("redrive", "--all"), "1 delivered")
		returned := f.take("billing", false)
		rig.Equal(t, "the way back", []string{returned.Exchange, returned.RoutingKey}, []string{way.back, way.key})
	}
	f.Router.Stop()
}
