// Package rabbit puts the built router through faults of RabbitMQ and of the
// way to it, and accounts for every message by id. The build tag chaos adds a
// cluster, and makes outages longer and backlogs larger.
package rabbit

import (
	"fmt"
	"maps"
	"os"
	"slices"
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
	// routable is the only subject that amq.direct has a queue for.
	routable = "in.ok"
)

// end is a route's source or output. The broker "linked" is "rabbit" by way of the stage's link.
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
	return end{e.name, strings.TrimSuffix(e.toml, " }") + ", " + setting + " }"}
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

// setup describes a stage. What is left out takes its default.
type setup struct {
	from, to end
	// route has more lines for the route.
	route string
	// in and out are the arguments of the two queues, which by default are plain quorum queues.
	in, out amqp.Table
	node    *brokers.Rabbit
}

// stage is the route "main", its brokers, and the books on its messages.
type stage struct {
	*rig.Rig
	setup
	t      *testing.T
	link   *links.Link
	router *rig.Router
	// sent must arrive, and doomed must be parked, each for its reason.
	sent, taken []rig.Message
	doomed      map[string]string
	batches     int
}

func newStage(t *testing.T, with setup) *stage {
	t.Helper()
	if with.node == nil {
		with.node = brokers.SharedRabbit(t)
	}
	s := &stage{
		Rig:   rig.On(t, brokers.PrivateNATS(t, ""), with.node.NewVhost(t)),
		setup: with, t: t, link: links.New(t, with.node.Addr()), doomed: map[string]string{},
	}
	s.dialAs(brokers.Admin, s.link.Addr())
	s.Routes(rig.Brokers + "[brokers.linked]\nurl = \"${LINKED_URL}\"\nmanagement_url = \"${MANAGEMENT_URL}\"\n" + s.routeText())
	if s.from.name == fromStream.name {
		s.CreateStream("IN", "in.>")
	} else {
		s.declareIn()
	}
	if s.to.name == toStream.name {
		s.CreateStream("OUT", "out.>")
	} else {
		s.declareOut()
	}
	return s
}

func (s *stage) routeText() string {
	return fmt.Sprintf("[routes.main]\nfrom = %s\nto.out = %s\nin_flight = %d\n%s\n", s.from.toml, s.to.toml, inFlight, s.route)
}

// dialAs says how the next router reaches the broker "linked".
func (s *stage) dialAs(user brokers.User, addr string) {
	s.Env = append(s.Env, "LINKED_URL="+s.Vhost.URLFor(user, addr))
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

func (s *stage) declareIn()  { s.declare("in", s.in, "amq.topic", "in.#") }
func (s *stage) declareOut() { s.declare("out", s.out, "amq.direct", routable) }

func (s *stage) declare(queue string, arguments amqp.Table, exchange, key string) {
	s.t.Helper()
	if arguments == nil {
		arguments = quorum(nil)
	}
	ch := s.Channel()
	defer ch.Close()
	_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
	rig.Must(s.t, err)
	rig.Must(s.t, ch.QueueBind(queue, key, exchange, false, nil))
}

func (s *stage) peek(queue string) amqp.Queue {
	s.t.Helper()
	ch := s.Channel()
	defer ch.Close()
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	rig.Must(s.t, err)
	return q
}

// batch returns messages with ids that the stage has not used.
func (s *stage) batch(n, size int) []rig.Message {
	s.batches++
	return rig.Messages(fmt.Sprint("batch", s.batches), n, size)
}

func (s *stage) send(n int) { s.publish(s.batch(n, 256)) }

// publish puts messages in the source. Those that are not doomed must arrive.
func (s *stage) publish(messages []rig.Message) {
	s.t.Helper()
	if s.from.name == fromStream.name {
		s.PublishNATS(routable, messages)
	} else {
		s.PublishExchange("amq.topic", routable, messages)
	}
	for _, m := range messages {
		if s.doomed[m.ID] == "" {
			s.sent = append(s.sent, m)
		}
	}
}

// publishWith puts one message with headers in the source queue.
func (s *stage) publishWith(headers amqp.Table) {
	s.t.Helper()
	m, ch := s.batch(1, 256)[0], s.Channel()
	defer ch.Close()
	rig.Must(s.t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm("amq.topic", routable, true, false,
		amqp.Publishing{MessageId: m.ID, Body: m.Body, Headers: headers, DeliveryMode: amqp.Persistent})
	rig.Must(s.t, err)
	if !confirm.Wait() {
		s.t.Fatal("RabbitMQ did not confirm")
	}
	s.sent = append(s.sent, m)
}

func (s *stage) start() {
	s.t.Helper()
	s.router = s.Start()
}

// warm starts a router and passes messages through it, which opens its window.
func (s *stage) warm() {
	s.t.Helper()
	s.router = s.Start("main")
	s.send(10)
	s.awaitAll()
}

func (s *stage) holding(attributes ...string) {
	s.t.Helper()
	s.router.WaitForLog("route holding", attributes...)
}

// arrived returns all that has reached the output. It empties a queue.
func (s *stage) arrived() []rig.Message {
	s.t.Helper()
	if s.to.name == toStream.name {
		return s.ReadStream("OUT")
	}
	if s.peek("out").Messages > 0 {
		s.taken = append(s.taken, s.DrainQueue("out")...)
	}
	return s.taken
}

func (s *stage) count() int {
	s.t.Helper()
	if s.to.name != toStream.name {
		return len(s.taken) + s.peek("out").Messages
	}
	stream, err := s.JetStream().Stream(s.t.Context(), "OUT")
	rig.Must(s.t, err)
	return int(stream.CachedInfo().State.Msgs)
}

func (s *stage) awaitCount(n int) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if have := s.count(); have < n {
			return fmt.Errorf("%d messages have arrived, want %d", have, n)
		}
		return nil
	})
}

func (s *stage) awaitAll() {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if s.to.name == toStream.name && s.count() < len(s.sent) {
			return fmt.Errorf("%d of %d messages have arrived", s.count(), len(s.sent))
		}
		if tally := rig.Account(s.sent, s.arrived()); len(tally.Missing) > 0 {
			return fmt.Errorf("of %d messages: %s", len(s.sent), tally)
		}
		return nil
	})
}

// resumes logs how long after now the output has more than before. Call it as a fault ends.
func (s *stage) resumes(before int) {
	s.t.Helper()
	ended := time.Now()
	s.awaitCount(before + 1)
	s.t.Logf("flow resumed after %s", time.Since(ended).Round(time.Millisecond))
}

// endure lets a fault last, and returns how many messages have arrived by its end.
func (s *stage) endure() int {
	time.Sleep(outage)
	return s.count()
}

// finish stops the router once its work is done, and closes the books. A queue
// may have so many extra copies, and a stream none.
func (s *stage) finish(duplicates int) {
	s.t.Helper()
	// A last message shows that the route is alive, and comes behind all that went back to the source.
	s.send(1)
	s.awaitAll()
	if len(s.doomed) > 0 {
		s.WaitForParked(len(s.doomed))
	}
	rig.Eventually(s.t, func() error {
		s.arrived() // a full queue must make room
		if n := s.unsettled(); n > 0 {
			return fmt.Errorf("the source still has %d messages", n)
		}
		return nil
	})
	s.router.Stop()
	if n := s.unsettled(); n > 0 {
		s.t.Errorf("%d messages went back to the source", n)
	}
	if s.to.name == toStream.name {
		duplicates = 0
	}
	tally := rig.Account(s.sent, s.arrived())
	s.t.Logf("of %d messages: %d missing, %d duplicated", len(s.sent), len(tally.Missing), len(tally.Duplicated))
	if !tally.Within(duplicates) {
		s.t.Errorf("%s; at most %d may be duplicated", tally, duplicates)
	}
	s.checkParked()
}

// unsettled counts what the source has left. Of a queue it sees only what no consumer holds.
func (s *stage) unsettled() int {
	s.t.Helper()
	if s.from.name != fromStream.name {
		return s.peek("in").Messages
	}
	consumer, err := s.JetStream().Consumer(s.t.Context(), "IN", "router-main")
	rig.Must(s.t, err)
	info := consumer.CachedInfo()
	return info.NumAckPending + int(info.NumPending)
}

func (s *stage) checkParked() {
	s.t.Helper()
	parked := s.Parked()
	wrong := func(p rig.Parked) bool { return s.doomed[p.MessageID] != p.Reason }
	ids := map[string]bool{}
	for _, p := range parked {
		ids[p.MessageID] = true
	}
	if len(parked) != len(s.doomed) || len(ids) != len(parked) || slices.ContainsFunc(parked, wrong) {
		s.t.Errorf("%d messages are parked, want %v: %+v", len(parked), s.doomed, parked[:min(len(parked), 10)])
	}
}

// quiet requires a log of a few lines, however many messages waited.
func (s *stage) quiet() {
	s.t.Helper()
	if lines := strings.Count(s.router.Log(), "\n"); lines > 20 {
		s.t.Errorf("the log has %d lines", lines)
	}
}

func (s *stage) stoppedWith(attributes ...string) {
	s.t.Helper()
	if rig.CountLog(s.router.Log(), "route stopped", attributes...) != 1 {
		s.t.Errorf("the route did not stop with %v", attributes)
	}
}
