package nats_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats"
	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/links"
	"wasmrouter/test/natstest"
)

func TestContract(t *testing.T) {
	contract.Run(t, func(t *testing.T, o contract.Options) *contract.Fixture { return newFixture(t, o).Fixture })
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
`

type fixture struct {
	*contract.Fixture
	// js is the test's own, and bypasses the link.
	js jetstream.JetStream
}

func newFixture(t *testing.T, o contract.Options) *fixture {
	t.Helper()
	server := brokers.PrivateNATS(t, "")
	js := natstest.JetStream(t, server.URL())
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "WORK", Subjects: []string{"in.work.>"}, MaxMsgs: int64(o.Capacity), Discard: jetstream.DiscardNew,
	})
	contract.Must(t, err)
	link := links.New(t, server.Addr())
	plan := contract.Plan(t, fmt.Sprintf(routes, link.Addr(), contract.Window, cmp.Or(o.Timeout, 30*time.Second)))
	adapter := nats.NewBroker(plan.Brokers[0], func(broker.Incident) {}, slog.New(slog.DiscardHandler))
	adapter.UsePlan(plan, adapter.Store(plan.Store))
	f := &fixture{js: js, Fixture: &contract.Fixture{
		Source: adapter.Source(plan.Routes[0]), Output: adapter.Output(plan.Routes[1], plan.Routes[1].To[0]), Link: link,
		Address: "in.work.new", Unroutable: "in.nowhere", Illegal: "in.work.two words", UnroutableSent: broker.NotSent, Positions: true,
		Close: sync.OnceFunc(adapter.Close),
		Waiting: func() int {
			consumer, err := stream.Consumer(t.Context(), plan.Routes[0].Rules.Deployment+"-read")
			contract.Must(t, err)
			return int(consumer.CachedInfo().NumPending)
		},
	}}
	t.Cleanup(f.Close)
	return f
}
