package nats_test

import (
	"cmp"
	"fmt"
	"sync"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats"
	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/links"
)

func TestContract(t *testing.T) {
	contract.Run(t, func(t *testing.T, o contract.Options) *contract.Fixture { return newBed(t, o).Fixture })
}

const routes = `
[brokers.nats]
url = "nats://%s"
[store]
name = "test"
[routes.read]
from = { broker = "nats", stream = "WORK" }
in_flight = %d
to.sink = { broker = "nats", stream = "SINK", subject = "sink" }
[routes.write]
in_flight = %[2]d
from = { broker = "nats", stream = "FEED" }
to.work = { broker = "nats", subject = "in.{subject}", timeout = %[3]q }
[routes.dead]
from = { broker = "nats", stream = "WORK", dead_letters_of = "app" }
to.sink = { broker = "nats", stream = "SINK", subject = "sink" }
`

type bed struct {
	*contract.Fixture
	store *nats.Store
	dead  *nats.DeadLetters
	// js is the test's own, and bypasses the link.
	js jetstream.JetStream
}

func newBed(t *testing.T, o contract.Options) *bed {
	t.Helper()
	server := brokers.PrivateNATS(t, "")
	conn, err := natsgo.Connect(server.URL())
	contract.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	contract.Must(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "WORK", Subjects: []string{"in.work.>"}, MaxMsgs: int64(o.Capacity), Discard: jetstream.DiscardNew,
	})
	contract.Must(t, err)
	link := links.New(t, server.Addr())
	plan := contract.Plan(t, fmt.Sprintf(routes, link.Addr(), contract.Window, cmp.Or(o.Timeout, 30*time.Second)))
	adapter := nats.NewBroker(plan.Brokers[0], func(broker.Incident) {})
	store := adapter.Store(plan.Store)
	adapter.UsePlan(plan, store)
	b := &bed{store: store, dead: adapter.Source(plan.Routes[2]).(*nats.DeadLetters), js: js, Fixture: &contract.Fixture{
		Source: adapter.Source(plan.Routes[0]), Output: adapter.Output(plan.Routes[1], plan.Routes[1].To[0]), Link: link,
		Address: "in.work.new", Unroutable: "in.nowhere", Illegal: "in.work.two words", UnroutableSent: broker.NotSent, Positions: true,
		Close: sync.OnceFunc(adapter.Close),
		Waiting: func() int {
			consumer, err := stream.Consumer(t.Context(), plan.Routes[0].Rules.Deployment+"-read")
			contract.Must(t, err)
			return int(consumer.CachedInfo().NumPending)
		},
	}}
	t.Cleanup(b.Close)
	return b
}
