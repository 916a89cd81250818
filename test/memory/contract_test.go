package memory_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/store"
	"wasmrouter/test/contract"
	"wasmrouter/test/memory"
)

// The brokers are named only because a routes file needs them. Nothing connects to them.
const routes = `
[brokers.nats]
url = "nats://127.0.0.1:1"
[brokers.rabbit]
url = "amqp://127.0.0.1:2"
[routes.read]
from = %s
to.sink = { broker = "rabbit", queue = "sink" }
[routes.write]
from = { broker = "rabbit", queue = "feed" }
to.work = { broker = "rabbit", exchange = "work", key = "{subject}", timeout = %q }
`

// link implements contract.Link with the faults of a server.
type link struct{ *memory.Server }

func (l link) Cut()                                              { l.SetFault(memory.Down) }
func (l link) Restore()                                          { l.SetFault(memory.NoFault) }
func (l link) Delay(_ contract.Direction, latency time.Duration) { l.SetLatency(latency) }

func (l link) BlackHole(d contract.Direction) {
	l.SetFault(map[contract.Direction]memory.Fault{contract.ToBroker: memory.LosePublishes, contract.FromBroker: memory.LoseAnswers}[d])
}

func fixtureOf(kind memory.Kind, from string) contract.NewFixture {
	return func(t *testing.T, o contract.Options) *contract.Fixture {
		plan := contract.Plan(t, fmt.Sprintf(routes, from, o.Timeout))
		server := memory.NewServer()
		queue, adapter := server.Declare("work", kind), server.Connect()
		queue.SetCapacity(o.Capacity)
		t.Cleanup(adapter.Close)
		return &contract.Fixture{
			Source: adapter.Source(plan.Routes[0]), Output: adapter.Output(plan.Routes[1], plan.Routes[1].To[0]), Link: link{server},
			Address: "work", Unroutable: "nowhere", Illegal: "two words", UnroutableSent: broker.WasSent, Positions: kind == memory.Stream,
			Waiting: func() int { return len(queue.Contents().Ready) }, Close: adapter.Close,
		}
	}
}

var (
	newQueue  = fixtureOf(memory.RabbitQueue, `{ broker = "rabbit", queue = "work" }`)
	newStream = fixtureOf(memory.Stream, `{ broker = "nats", stream = "work" }`)
)

func TestQueueContract(t *testing.T)  { contract.RunWithFakeTime(t, newQueue) }
func TestStreamContract(t *testing.T) { contract.RunWithFakeTime(t, newStream) }

func TestLargeBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		contract.LargeBodies(t, newStream(t, contract.Options{Timeout: time.Second}), broker.WindowBytes)
	})
}

func TestStoreContract(t *testing.T) {
	contract.RunStore(t, func(*testing.T) store.Store { return memory.NewStore() })
}
