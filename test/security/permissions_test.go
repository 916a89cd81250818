package security

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// The other tests pass for no reason if the server stops logging denials, or words them differently.
func TestPermissionDenialsAreSeen(t *testing.T) {
	t.Parallel()
	f := newLimited(t, documented(t))
	conn, err := nats.Connect(f.NATS.URL(), nats.UserInfo("router", "r"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	rig.Must(t, err)
	defer conn.Close()
	_, err = conn.SubscribeSync("unlisted")
	rig.Must(t, err)
	rig.Must(t, conn.Publish("unlisted", nil))
	rig.Must(t, conn.Flush())
	rig.Equal(t, "denials", len(f.denials()), 2)
}

func TestPermissionsForRetriesParkingAndCommands(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*grants, page){
		"as listed":               func(*grants, page) {},
		"management and new acks": func(g *grants, _ page) { g.managed, g.server = true, newAcks },
		"an inbox prefix and required max_bytes": func(g *grants, p page) {
			g.limits = "max_file: 512MB, max_bytes_required: true"
			g.withKey(p, "inbox_prefix")
		},
		"the server's own domain": func(g *grants, _ page) { g.server, g.natsKeys = hubDomain, `, domain = "hub"` },
		"a domain behind a leaf": func(g *grants, p page) {
			g.way = throughLeaf
			g.withKey(p, "domain")
		},
		"an imported API": func(g *grants, p page) {
			g.way = throughImport
			g.withKey(p, "api_prefix")
			g.withKey(p, "inbox_prefix")
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := documented(t)
			change(&g, permissionsPage(t))
			f := newUndenied(t, g)
			f.PutStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, MaxBytes: 1 << 20})
			f.PutStream(jetstream.StreamConfig{Name: "INVOICES", Subjects: []string{"invoices.>"}, MaxBytes: 1 << 20})
			f.retryParkAndRedrive("INVOICES", "invoices.new")
			f.tailOneMessage()
			f.Router.Stop()
			rig.Equal(t, "stored attempts", f.StreamLength("router_attempts"), 0)
		})
	}
}

func TestPermissionsForCreateAndRemovingABinding(t *testing.T) {
	g := documented(t, "`create`")
	g.rabbit = permissionsPage(t).rabbit("Creating queues and exchanges")
	f := newUndenied(t, g)
	const routes = `
		[routes.queue]
		from = { broker = "rabbit", queue = "inbox", exchange = "orders", keys = ["new", "paid"], create = true }
		to.stream = { broker = "nats", stream = "INVOICES", subject = "invoices.new", create = true }
		[routes.stream]
		from = { broker = "nats", stream = "ORDERS", subjects = ["orders.>"], create = true }
		to.events = { broker = "rabbit", exchange = "events", create = true }`
	f.routes(routes)
	f.run("check --live")
	f.Router = f.Start("queue", "stream")
	f.DeclareQueue("out", nil)
	f.bindOut()
	f.PublishExchange("orders", "paid", f.Batch(1, 100))
	f.PublishNATS("orders.new", f.Batch(1, 100))
	f.WaitForStream("INVOICES", 1)
	f.WaitForQueue("out", 1)

	f.routes(strings.Replace(routes, `, "paid"`, "", 1))
	f.run("check --live", "reload")
	rig.Eventually(t, func() error {
		bindings, err := f.Vhost.Rabbit.API(http.MethodGet, "bindings/"+url.PathEscape(f.Vhost.Name)+"/e/orders/q/inbox", "")
		if err == nil && strings.Contains(string(bindings), `"paid"`) {
			return fmt.Errorf("the key that was taken out is still bound: %s", bindings)
		}
		return err
	})
	f.PublishExchange("orders", "new", f.Batch(1, 100))
	f.WaitForStream("INVOICES", 2)
	f.Router.Stop()
}

func TestPermissionsForOrderedRoutes(t *testing.T) {
	f := newUndenied(t, documented(t))
	f.CreateStream("ORDERS", "orders.>")
	f.CreateQueue("inbox")
	f.declareEvents()
	const rest = `
		ordered = true
		retry = { attempts = 1000, delays = ["100ms"] }
		to.events = { broker = "rabbit", exchange = "events" }
	`
	f.routes("[routes.queue]\nfrom = { broker = 'rabbit', queue = 'inbox' }" + rest + "[routes.stream]\nfrom = { broker = 'nats', stream = 'ORDERS' }" + rest)
	f.Router = f.Start("queue", "stream")
	sent := map[string][]rig.Message{"inbox": f.Batch(10, 100), "orders.new": f.Batch(10, 100)}
	f.PublishQueue("inbox", sent["inbox"])
	f.PublishNATS("orders.new", sent["orders.new"])
	for _, route := range []string{"queue", "stream"} {
		f.Router.WaitForLog("message retried", "route="+route)
	}
	f.bindOut()
	f.WaitForQueue("out", 20)
	f.run("check --live")
	f.Router.Stop()
	for _, m := range f.DrainQueue("out") {
		rig.Equal(t, "the next message", m.ID, sent[m.Subject][0].ID)
		sent[m.Subject] = sent[m.Subject][1:]
	}
}
