package security

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// ordersToInvoices returns a route that reads one subject of ORDERS.
func ordersToInvoices(subject string) string {
	return fmt.Sprintf(`
		[routes.main]
		from = { broker = "nats", stream = "ORDERS", subjects = [%q] }
		retry = { attempts = 2, delays = ["50ms"] }
		to.out = { broker = "nats", stream = "INVOICES", subject = "invoices.{subject.2}", hold = "output" }`, subject)
}

func (f *limited) waitForIncident(kind string) (found rig.Incident) {
	f.T.Helper()
	f.WaitForStatus("main", func(s rig.RouteStatus) bool {
		for _, found = range s.Incidents {
			if found.Kind == kind {
				return true
			}
		}
		return false
	})
	return found
}

func TestPermissionsForASavedPositionAndLeftAttempts(t *testing.T) {
	f := newUndenied(t, documented(t))
	f.CreateStream("ORDERS", "orders.>")
	f.CreateStream("INVOICES", "invoices.>")
	f.routes(ordersToInvoices("orders.>"))
	f.Router = f.Start("main")
	f.PublishNATS("orders.new", f.Expect(f.Batch(20, 100)))
	f.WaitForStream("INVOICES", 20)
	f.Router.Stop()

	rig.Must(t, f.JetStream().DeleteConsumer(t.Context(), "ORDERS", "router-main"))
	f.PutStream(jetstream.StreamConfig{Name: "router_attempts", Subjects: []string{"$ROUTER.router.attempts.>"}, MaxMsgsPerSubject: 1})
	f.PublishNATS(fmt.Sprintf("$ROUTER.router.attempts.main.%032x", 1),
		[]rig.Message{{ID: "left", Body: []byte(`{"version":1,"identity":"00","attempts":1}`)}})
	f.PublishNATS("orders.new", f.Expect(f.Batch(20, 100)))
	f.Router = f.Start("main")
	f.waitForIncident("deleted")
	f.WaitForStream("INVOICES", 40)
	rig.Equal(t, "the new consumer's start", f.Consumer("ORDERS", "router-main").Config.OptStartSeq, 21)
	rig.Eventually(t, func() error {
		if f.StreamLength("router_attempts") > 0 {
			return errors.New("the attempts that an earlier router left are still stored")
		}
		return nil
	})
	f.Router.Stop()
	f.CheckArrived(f.ReadStream("INVOICES"), 0)
}

func TestPermissionsForChangedSubjectsAndReplay(t *testing.T) {
	f := newUndenied(t, documented(t, "`router replay`"))
	f.CreateStream("ORDERS", "orders.>")
	f.CreateStream("INVOICES", "invoices.>")
	f.routes(ordersToInvoices("orders.new"))
	f.Router = f.Start("main")
	f.PublishNATS("orders.paid", f.Expect(f.Batch(3, 100)))
	f.PublishNATS("orders.new", f.Expect(f.Batch(1, 100)))
	f.WaitForStream("INVOICES", 1)
	f.routes(ordersToInvoices("orders.*"))
	f.run("reload")
	rig.Equal(t, "messages passed over", f.waitForIncident("skipped").Messages, 3)
	f.run("replay main --since 1h --to-seq 3")
	f.Router.Stop()
	f.CheckArrived(f.ReadStream("INVOICES"), 0)
	rig.Equal(t, "consumers", f.Stream("ORDERS").CachedInfo().State.Consumers, 1)
}

func TestPermissionsForAFullSubject(t *testing.T) {
	f := newUndenied(t, documented(t))
	f.CreateStream("ORDERS", "orders.>")
	f.PutStream(jetstream.StreamConfig{
		Name: "INVOICES", Subjects: []string{"invoices.>"}, MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
	})
	f.PublishNATS("invoices.full", f.Batch(1, 100))
	f.routes(ordersToInvoices("orders.>"))
	f.Router = f.Start("main")
	f.PublishNATS("orders.full", f.Batch(1, 100))
	rig.Contains(t, f.WaitForParked(1)[0].Detail, "max_msgs_per_subject")
	f.PublishNATS("orders.other", f.Batch(1, 100))
	f.WaitForStream("INVOICES", 2)
	f.Router.Stop()
}

func TestPermissionsForAnInterestStream(t *testing.T) {
	f := newUndenied(t, documented(t, "interest retention"))
	f.PutStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, Retention: jetstream.InterestPolicy})
	f.PutStream(jetstream.StreamConfig{Name: "INVOICES", Subjects: []string{"invoices.>"}, Retention: jetstream.InterestPolicy})
	f.PutConsumer("INVOICES", jetstream.ConsumerConfig{Durable: "first", FilterSubject: "invoices.first"})
	f.routes(ordersToInvoices("orders.>"))
	f.Router = f.Start("main")
	f.PublishNATS("orders.later", f.Batch(1, 100))
	f.Router.WaitForLog("route holding", "on=out", "cause=unfit")
	f.PutConsumer("INVOICES", jetstream.ConsumerConfig{Durable: "later", FilterSubject: "invoices.later"})
	f.WaitForStream("INVOICES", 1)
	f.run("check --live")
	f.Router.Stop()
}

func TestPermissionsForDeadLettersOfAConsumer(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]string{"as listed": "", "new acks": newAcks} {
		t.Run(name, func(t *testing.T) {
			g := documented(t)
			g.nats, g.server = alsoPublish(g.nats, permissionsPage(t).find("(?s)```text\n(\".*?)```")[0]), server
			f := newUndenied(t, g)
			f.CreateStream("ORDERS", "orders.>")
			f.CreateStream("INVOICES", "invoices.>")
			app, err := f.JetStream().CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "billing"})
			rig.Must(t, err)
			f.routes(`
				[routes.dead]
				from = { broker = "nats", stream = "ORDERS", dead_letters_of = "billing" }
				to.again = { broker = "nats", stream = "INVOICES", subject = "invoices.again" }`)
			f.run("check --live")
			f.Router = f.Start("dead")
			f.PublishNATS("orders.new", f.Batch(1, 100))
			msg, err := app.Next()
			rig.Must(t, err)
			rig.Must(t, msg.Term())
			f.WaitForParked(1)
			f.Router.Stop()
			// Soon after its start, a router looks for old advisories to remove.
			lookups, err := f.JetStream().Conn().SubscribeSync("$JS.API.STREAM.MSG.GET.router_dead_ORDERS_billing_9d8c8ade")
			rig.Must(t, err)
			f.Router = f.Start("dead")
			_, err = lookups.NextMsg(rig.Patience)
			rig.Must(t, err)
			f.run("check --live", "status", "redrive --all")
			f.WaitForStream("INVOICES", 1)
			f.Router.Stop()
		})
	}
}

// fillJetStream publishes to a new stream until not even an empty message fits.
func (f *limited) fillJetStream() {
	f.CreateStream("FILLER", "filler")
	for _, size := range []int{512 << 10, 8 << 10, 0} {
		var err error
		for err == nil {
			_, err = f.JetStream().Publish(f.T.Context(), "filler", make([]byte, size))
		}
		_, refused := errors.AsType[*jetstream.APIError](err)
		if !refused {
			f.T.Fatal(err)
		}
	}
}

func TestPermissionsForAFullStore(t *testing.T) {
	g := documented(t)
	g.server = "jetstream { store_dir: STORE_DIR, max_file_store: 8MB, max_memory_store: 0 }"
	f := newUndenied(t, g)
	f.CreateQueue("inbox")
	f.declareEvents()
	f.routes(`
		[routes.main]
		from = { broker = "rabbit", queue = "inbox" }
		retry = { attempts = 1 }
		to.events = { broker = "rabbit", exchange = "events" }`)
	f.Router = f.Start("main")
	f.PublishQueue("inbox", f.Expect(f.Batch(3, 100)))
	f.WaitForParked(3)
	f.PublishQueue("inbox", f.Batch(1, 2<<20))
	large := f.WaitForParked(4)[3]
	f.bindOut()
	f.fillJetStream()
	for _, command := range []string{"pause main", "status", "resume main", fmt.Sprint("parked purge --yes --id ", large.ID)} {
		result := f.Command(strings.Fields(command)...)
		if result.Status != 0 || !strings.Contains(strings.ToLower(result.String()), "the store is full") {
			t.Fatalf("router %s: %s", command, result)
		}
	}
	f.run("reload", "redrive --all", "ops")
	f.Router.Stop()
	f.CheckArrived(f.DrainQueue("out"), 0)
}
