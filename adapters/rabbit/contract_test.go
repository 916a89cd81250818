package rabbit_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/rabbit"
	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/links"
)

func TestMain(m *testing.M) { os.Exit(brokers.Run(m)) }

func TestContract(t *testing.T) {
	contract.Run(t, func(t *testing.T, o contract.Options) *contract.Fixture { return newFixture(t, o).Fixture })
}

// The store's server is named only because a file needs one. It is never started.
const routes = `
[brokers.store]
embedded = { dir = "store" }
[brokers.rabbit]
url = %q
management_url = %q
[routes.read]
from = { broker = "rabbit", queue = "work" }
in_flight = %d
to.sink = { broker = "rabbit", queue = "sink" }
[routes.write]
from = { broker = "rabbit", queue = "feed" }
to.work = { broker = "rabbit", exchange = "amq.direct", key = "{subject}", timeout = %q }
`

type fixture struct {
	*contract.Fixture
	t      *testing.T
	source broker.Source
	// conn and ch are the test's own, and bypass the link.
	conn *amqp.Connection
	ch   *amqp.Channel
}

func newFixture(t *testing.T, o contract.Options) *fixture {
	t.Helper()
	vhost := brokers.NewVhost(t)
	conn, err := amqp.Dial(vhost.URL())
	contract.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	contract.Must(t, err)
	link := links.New(t, vhost.Rabbit.Addr())
	plan := contract.Plan(t, fmt.Sprintf(routes,
		vhost.URLFor(brokers.Admin, link.Addr()), vhost.ManagementURL(), contract.Window, cmp.Or(o.Timeout, 30*time.Second)))
	adapter := rabbit.NewBroker(plan.Routes[0].From.Broker, func(broker.Incident) {}, slog.New(slog.DiscardHandler))
	f := &fixture{t: t, source: adapter.Source(plan.Routes[0]), conn: conn, ch: ch}
	f.Fixture = &contract.Fixture{
		Source: f.source, Output: adapter.Output(plan.Routes[1], plan.Routes[1].To[0]), Link: link,
		Address: "work", Unroutable: "nowhere", Illegal: strings.Repeat("k", 256), UnroutableSent: broker.WasSent,
		Waiting: f.depth("work"), Close: sync.OnceFunc(adapter.Close),
	}
	t.Cleanup(f.Close)
	f.declare("work", o.Capacity)
	return f
}

// declare makes a queue, bound by its own name. One with a capacity is classic,
// because a quorum queue overshoots its limit.
func (f *fixture) declare(name string, capacity int) {
	f.t.Helper()
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	if capacity > 0 {
		arguments = amqp.Table{amqp.QueueMaxLenArg: capacity, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish}
	}
	_, err := f.ch.QueueDeclare(name, true, false, false, false, arguments)
	contract.Must(f.t, err)
	contract.Must(f.t, f.ch.QueueBind(name, name, "amq.direct", false, nil))
}

func (f *fixture) depth(name string) func() int {
	return func() int {
		queue, err := f.ch.QueueDeclarePassive(name, true, false, false, false, nil)
		contract.Must(f.t, err)
		return queue.Messages
	}
}
