package tenants

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// sendToManyAddresses sends messages that each have an address of their own, and that all belong to the tenant "all".
func (f *fixture) sendToManyAddresses() {
	messages := f.Batch(many, 64)
	for i := range messages {
		messages[i].Subject = "in." + messages[i].ID
	}
	f.sent["all"] = messages
	f.from.publish(f.Rig, "", messages)
}

func TestFullDestinationOfEveryAddressHoldsTheRoute(t *testing.T) {
	t.Parallel()
	oneStream := func(name, to, filter string) layout {
		withLimit := func(limit int64) func(*rig.Rig, string) {
			return func(r *rig.Rig, tenant string) {
				r.PutStream(jetstream.StreamConfig{Name: tenant, Subjects: []string{filter}, MaxMsgs: limit, Discard: jetstream.DiscardNew})
			}
		}
		return layout{name: name, to: to, add: withLimit(-1), addFull: withLimit(1), count: streams.count, read: streams.read}
	}
	oneQueue := func(exchange, binding string) layout {
		return queueLayout(exchange, `{ broker = "rabbit", exchange = "`+exchange+`", key = "t.{subject.2}" }`,
			func(r *rig.Rig, tenant string) { r.Bind("t."+tenant, exchange, binding) })
	}
	for _, to := range []layout{
		oneStream("named stream", `{ broker = "nats", stream = "all", subject = "t.{subject.2..}" }`, "t.*"),
		oneStream("only possible stream", streams.to, "t.>"),
		oneQueue("amq.fanout", ""), oneQueue("amq.topic", "t.#"),
	} {
		t.Run(to.name, func(t *testing.T) {
			f := newFixture(t, fromStream, to)
			to.addFull(f.Rig, "all")
			f.startWith(rig.Brokers)
			f.sendToManyAddresses()
			f.waitForRouteToHold("nacked")
			f.add("all")
			f.waitFor("all")
			rig.Equal(t, "deferrals", f.deferred(), 0)
			f.finish("all")
		})
	}
}

func TestTenantThatIsBoundBesideACatchAllQueueIsHeldAlone(t *testing.T) {
	f := newFixture(t, fromStream, queueLayout("", `{ broker = "rabbit", exchange = "amq.topic", key = "t.{subject.2}" }`,
		func(r *rig.Rig, tenant string) { r.Bind("t."+tenant, "amq.topic", "t."+tenant) }))
	f.CreateQueue("audit")
	f.Bind("audit", "amq.topic", "t.#")
	f.startWith(rig.Brokers)
	f.send("early", 1)
	f.WaitForQueue("audit", 1)
	f.add("a")
	f.to.addFull(f.Rig, "full")
	f.send("full", many)
	f.send("a", few)
	f.waitFor("a")
	f.add("full")
	f.finish("a", "full")
}

func TestLossOfTheOnlyStreamHoldsTheRoute(t *testing.T) {
	f := newFixture(t, fromQueue, streams)
	f.CreateStream("all", "t.>")
	f.start()
	f.send("a", 1)
	f.waitForDelivered(1)
	rig.Must(t, f.JetStream().DeleteStream(t.Context(), "all"))
	f.sendToManyAddresses()
	f.waitForRouteToHold("missing")
	f.CreateStream("all", "t.>")
	f.waitFor("all")
	rig.Equal(t, "deferrals", f.deferred(), 0)
	f.finish("all")
}

// A subject that no stream takes at all is more often a mistake than a first tenant who has yet to come.
func TestStartWithNoStreamAtAllIsRefused(t *testing.T) {
	f := newFixture(t, fromQueue, streams)
	f.Routes(rig.Unmanaged + rig.Route("main", f.from.from, f.to.to))
	result := f.Command("run")
	rig.Equal(t, "the exit status", result.Status, 2)
	rig.Contains(t, result.Stderr, `no JetStream stream takes "t.{subject.2}"`)
}
