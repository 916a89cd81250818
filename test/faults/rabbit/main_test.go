// Package rabbit puts the built router through faults of RabbitMQ and of the
// way to it, and accounts for every message by id. The build tag chaos adds a
// cluster, and makes outages longer and backlogs larger.
package rabbit

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const (
	inFlight = 128
	// maxLogLines is the most that a router may log during an outage, however many messages wait.
	maxLogLines = 20
	// routable is the only subject that amq.direct has a queue for.
	routable = "in.ok"
)

// end is a route's source or output. The broker "linked" is "rabbit" by way of the fixture's link.
type end struct{ name, toml string }

var (
	fromStream = end{"stream", `{ broker = "nats", stream = "IN" }`}
	fromQueue  = end{"queue", `{ broker = "rabbit", queue = "in" }`}
	toStream   = end{"stream", `{ broker = "nats", stream = "OUT", subject = "out.{subject}" }`}
	toQueue    = end{"queue", `{ broker = "rabbit", queue = "out" }`}
	toExchange = end{"exchange", `{ broker = "rabbit", exchange = "amq.direct" }`}
)

func (e end) linked() end { return end{e.name, strings.Replace(e.toml, `"rabbit"`, `"linked"`, 1)} }

func (e end) with(setting string) end {
	return end{e.name, rig.With(e.toml, setting)}
}

// each runs a test for each end, side by side.
func each(t *testing.T, test func(t *testing.T, e end), ends ...end) {
	t.Parallel()
	for _, e := range ends {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}

// setup describes a fixture. What is left out takes its default.
type setup struct {
	from, to end
	// route has more lines for the route.
	route string
	// in and out are the arguments of the two queues, which by default are plain quorum queues.
	in, out amqp.Table
	node    *brokers.Rabbit
}

// fixture is the route "main" on its brokers, with a link to RabbitMQ.
type fixture struct {
	*rig.Fixture
	setup
	link *links.Link
	// taken holds what the test has removed from the output queue.
	taken []rig.Message
}

func newFixture(t *testing.T, with setup) *fixture {
	t.Helper()
	if with.node == nil {
		with.node = brokers.SharedRabbit(t)
	}
	r := rig.On(t, brokers.PrivateNATS(t, ""), with.node.NewVhost(t))
	f := &fixture{Fixture: rig.NewFixture(t, r), setup: with, link: r.LinkRabbit("LINKED_URL")}
	f.Routes(rig.Brokers + "[brokers.linked]\nurl = \"${LINKED_URL}\"\nmanagement_url = \"${MANAGEMENT_URL}\"\n" + f.routeText())
	if f.from.name == fromStream.name {
		f.CreateStream("IN", "in.>")
	} else {
		f.declareIn()
	}
	if f.to.name == toStream.name {
		f.CreateStream("OUT", "out.>")
	} else {
		f.declareOut()
	}
	return f
}

func (f *fixture) routeText() string {
	return rig.Route("main", f.from.toml, f.to.toml, fmt.Sprint("in_flight = ", inFlight), f.route)
}

// dialAs says how the next router reaches the broker "linked".
func (f *fixture) dialAs(user brokers.User, addr string) {
	f.Env = append(f.Env, "LINKED_URL="+f.Vhost.URLFor(user, addr))
}

func quorum(arguments amqp.Table) amqp.Table {
	all := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	maps.Copy(all, arguments)
	return all
}

// capped describes a classic queue, which unlike a quorum queue keeps exactly to its limit.
func capped(n int) amqp.Table {
	return amqp.Table{amqp.QueueMaxLenArg: n, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish}
}

func (f *fixture) declareIn()  { f.declare("in", f.in, "amq.topic", "in.#") }
func (f *fixture) declareOut() { f.declare("out", f.out, "amq.direct", routable) }

func (f *fixture) declare(queue string, arguments amqp.Table, exchange, key string) {
	f.T.Helper()
	if arguments == nil {
		arguments = quorum(nil)
	}
	f.DeclareQueue(queue, arguments)
	f.Bind(queue, exchange, key)
}

func (f *fixture) send(n int) { f.publish(f.Batch(n, 256)) }

// publish puts messages in the source. Those that are not in MustPark must arrive.
func (f *fixture) publish(messages []rig.Message) {
	f.T.Helper()
	if f.from.name == fromStream.name {
		f.PublishNATS(routable, messages)
	} else {
		f.PublishExchange("amq.topic", routable, messages)
	}
	f.Expect(messages)
}

// publishWith puts one message with headers in the source queue.
func (f *fixture) publishWith(headers amqp.Table) {
	f.T.Helper()
	m := f.Expect(f.Batch(1, 256))[0]
	f.PublishAMQP("amq.topic", routable, amqp.Publishing{MessageId: m.ID, Body: m.Body, Headers: headers, DeliveryMode: amqp.Persistent})
}

func (f *fixture) start() {
	f.T.Helper()
	f.Router = f.Start()
}

// warmUp starts a router and passes messages through it, which opens its window.
func (f *fixture) warmUp() {
	f.T.Helper()
	f.Router = f.Start("main")
	f.send(10)
	f.awaitAll()
}

func (f *fixture) waitForHold(attributes ...string) {
	f.T.Helper()
	f.Router.WaitForLog("route holding", attributes...)
}

// arrived returns all that has reached the output. It empties a queue.
func (f *fixture) arrived() []rig.Message {
	f.T.Helper()
	if f.to.name == toStream.name {
		return f.ReadStream("OUT")
	}
	if f.Queue("out").Messages > 0 {
		f.taken = append(f.taken, f.DrainQueue("out")...)
	}
	return f.taken
}

func (f *fixture) count() int {
	f.T.Helper()
	if f.to.name != toStream.name {
		return len(f.taken) + f.Queue("out").Messages
	}
	return f.StreamLength("OUT")
}

func (f *fixture) awaitCount(n int) {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		if have := f.count(); have < n {
			return fmt.Errorf("%d messages have arrived, want %d", have, n)
		}
		return nil
	})
}

func (f *fixture) awaitAll() {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		if f.to.name == toStream.name && f.count() < len(f.Sent) {
			return fmt.Errorf("%d of %d messages have arrived", f.count(), len(f.Sent))
		}
		if diff := rig.Account(f.Sent, f.arrived()); len(diff.Missing) > 0 {
			return fmt.Errorf("of %d messages: %s", len(f.Sent), diff)
		}
		return nil
	})
}

// waitForFlow logs how long after now the output has more than before. Call it as a fault ends.
func (f *fixture) waitForFlow(before int) {
	f.T.Helper()
	ended := time.Now()
	f.awaitCount(before + 1)
	f.T.Logf("flow resumed after %s", time.Since(ended).Round(time.Millisecond))
}

// letFaultLast lets a fault last, and returns how many messages have arrived by its end.
func (f *fixture) letFaultLast() int {
	time.Sleep(outage)
	return f.count()
}

// finish stops the router once its work is done, and accounts for every message. A queue
// may have so many extra copies, and a stream none.
func (f *fixture) finish(duplicates int) {
	f.T.Helper()
	// A last message shows that the route is alive, and comes behind all that went back to the source.
	f.send(1)
	f.awaitAll()
	if len(f.MustPark) > 0 {
		f.WaitForParked(len(f.MustPark))
	}
	rig.Eventually(f.T, func() error {
		f.arrived() // a full queue must make room
		if n := f.unsettled(); n > 0 {
			return fmt.Errorf("the source still has %d messages", n)
		}
		return nil
	})
	f.Router.Stop()
	if n := f.unsettled(); n > 0 {
		f.T.Errorf("%d messages went back to the source", n)
	}
	if f.to.name == toStream.name {
		duplicates = 0
	}
	f.CheckArrived(f.arrived(), duplicates)
	f.CheckParked(f.MustPark)
}

// unsettled counts what the source has left. Of a queue it sees only what no consumer holds.
func (f *fixture) unsettled() int {
	f.T.Helper()
	if f.from.name != fromStream.name {
		return f.Queue("in").Messages
	}
	info := f.Consumer("IN", "router-main")
	return info.NumAckPending + int(info.NumPending)
}

func (f *fixture) stoppedWith(attributes ...string) {
	f.T.Helper()
	if rig.CountLog(f.Router.Log(), "route stopped", attributes...) != 1 {
		f.T.Errorf("the route did not stop with %v", attributes)
	}
}
