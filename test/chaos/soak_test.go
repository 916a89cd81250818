//go:build chaos

// Package chaos runs all four pairings, with and without order_by, on two replicas through random faults,
// and accounts for every message. docs/fault-tests.md has its method and figures.
package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

var (
	rounds = flag.Int("faults", 100, "how many faults to inject, one a round")
	only   = flag.String("only", "", "inject only the faults that have this in their names")
	seed   = flag.Uint64("seed", 0, "the seed of the order of faults (default: random)")
)

const (
	replicas = 2
	// inFlight is so far below batch that a route can exceed every bound on its repeats.
	inFlight = 256
	keys     = 100
	// batch is a round's messages for each route. Into RabbitMQ, bad of them are unroutable.
	batch, bad = 1250, 2
	bodySize   = 256
	// ackWait is short only so that a round need not wait 30 s for what a killed replica held.
	ackWait = 4 * time.Second
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

type soak struct {
	*rig.Rig
	t        *testing.T
	rand     *rand.Rand
	links    []*links.Link
	replicas [replicas]replica

	// sent and arrived are by route. Unroutable messages are in mustPark alone.
	sent, arrived map[route][]rig.Message
	// awaited has the ids that have yet to be taken from a queue, and keyOf the key of each id.
	awaited  map[route]map[string]bool
	keyOf    map[string]int
	mustPark []rig.Message
	history  []round
}

type replica struct {
	*rig.Router
	http rig.Endpoint
}

type round struct {
	fault   fault
	resumed time.Duration
	// suspended is how long the replicas were kept from running while the backlog was built.
	suspended time.Duration
}

// outlastedAckWait is true on a slow machine, where JetStream gives what it had sent to one suspended replica to the other.
func (r round) outlastedAckWait() bool { return r.suspended > ackWait-time.Second }

func (r round) mostRepeats(route route) int {
	if r.outlastedAckWait() && !route.fromRabbit() {
		return r.fault.mostRepeats(route) + replicas*inFlight
	}
	return r.fault.mostRepeats(route)
}

func (s *soak) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *soak) start(i int) {
	endpoint := s.Listen()
	s.replicas[i] = replica{s.Start(), endpoint}
}

// awaitReady keeps one round's fault from lasting into the next.
func (s *soak) awaitReady() {
	for _, r := range s.replicas {
		r.http.WaitFor(s.t, "/readyz", http.StatusOK)
	}
}

func (s *soak) signalAll(signal syscall.Signal) {
	for _, r := range s.replicas {
		r.Signal(signal)
	}
}

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("seed %d", *seed)
	rabbit := brokers.PrivateRabbit(t, "")
	s := &soak{
		Rig: rig.On(t, brokers.PrivateNATS(t, ""), rabbit.NewVhost(t)), t: t, rand: rand.New(rand.NewPCG(*seed, 0)),
		sent: map[route][]rig.Message{}, arrived: map[route][]rig.Message{}, awaited: map[route]map[string]bool{}, keyOf: map[string]int{},
	}
	s.links = []*links.Link{s.LinkNATS("NATS_URL"), s.LinkRabbit("AMQP_URL")}
	s.NoRace = true
	file := rig.HTTP + rig.Brokers
	for _, route := range routes {
		file += route.table()
		s.awaited[route] = map[string]bool{}
		if route.toRabbit() {
			s.CreateQueue(route.out())
		}
	}
	s.Routes(file)
	for i := range s.replicas {
		s.start(i)
	}
	s.awaitReady()

	began := time.Now()
	for i := range *rounds {
		s.round(i, s.anyFault())
	}
	s.WaitForParked(len(s.mustPark))
	for _, r := range s.replicas {
		r.Stop()
	}
	s.account(time.Since(began))
}

// round builds a backlog behind suspended replicas, resumes them, and starts the fault while messages are in flight.
func (s *soak) round(i int, f fault) {
	s.signalAll(syscall.SIGSTOP)
	suspendedAt := time.Now()
	for _, route := range routes {
		s.publish(route, fmt.Sprint(i), batch)
	}
	var end func()
	if f.slow {
		end = f.begin(s)
	}
	s.signalAll(syscall.SIGCONT)
	suspended := time.Since(suspendedAt)
	time.Sleep(time.Duration(20+s.rand.IntN(200)) * time.Millisecond) // when the fault strikes
	if !f.slow {
		end = f.begin(s)
	}
	time.Sleep(time.Duration(300+s.rand.IntN(1700)) * time.Millisecond) // and how long it lasts
	end()

	// One more message for each route, so that each has something to show that it flows.
	ended, before := time.Now(), map[route]int{}
	for _, route := range routes {
		before[route] = s.depth(route)
		s.publish(route, fmt.Sprint(i, "+"), 1)
	}
	for _, route := range routes {
		s.await(f, route, func() bool { return s.depth(route) > before[route] })
	}
	s.history = append(s.history, round{f, time.Since(ended), suspended})
	for _, route := range routes {
		s.collect(f, route)
	}
	for _, route := range routes {
		s.await(f, route, func() bool { return route.fromRabbit() || s.isAllAcked(route) })
	}
	s.awaitReady()
	s.t.Logf("round %d: %s: suspended for %s, resumed after %s, complete after %s", i, f.name,
		suspended.Round(time.Millisecond), s.history[i].resumed.Round(time.Millisecond), time.Since(ended).Round(time.Millisecond))
}

func (s *soak) await(f fault, route route, condition func() bool) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if !condition() {
			return fmt.Errorf("route %s has not recovered from %s", route, f.name)
		}
		return nil
	})
}

// publish gives messages ids of the form ROUND-ROUTE-N.
func (s *soak) publish(route route, round string, n int) {
	messages := rig.Messages(round+"-"+string(route), n, bodySize)
	for i := range messages {
		id, key := messages[i].ID, rand.IntN(keys)
		messages[i].Body, s.keyOf[id] = append(fmt.Appendf(nil, `{"key":%d,`, key), messages[i].Body[1:]...), key
		if route.toRabbit() && i%(batch/bad) == 100 {
			messages[i].Subject = string(route) + ".nowhere"
			s.mustPark = append(s.mustPark, messages[i])
		} else {
			s.sent[route] = append(s.sent[route], messages[i])
			s.awaited[route][id] = true
		}
	}
	if subject := string(route) + "." + route.out(); route.fromRabbit() {
		s.PublishExchange("amq.topic", subject, messages)
	} else {
		s.PublishNATS(subject, messages)
	}
}

func (s *soak) stream(name string) *jetstream.StreamInfo {
	stream, err := s.JetStream().Stream(s.t.Context(), name)
	s.check(err)
	return stream.CachedInfo()
}

// isAllAcked keeps one round's repeats out of the next. What a killed replica had published comes again only
// after ack_wait, although the destination has it all, and the next fault could then repeat it a second time.
func (s *soak) isAllAcked(route route) bool {
	consumer, err := s.JetStream().Consumer(s.t.Context(), "in-"+string(route), "router-"+string(route))
	return err == nil && consumer.CachedInfo().NumAckPending == 0 && consumer.CachedInfo().NumPending == 0
}

func (s *soak) depth(route route) int {
	if !route.toRabbit() {
		return int(s.stream(route.out()).State.Msgs)
	}
	ch := s.Channel()
	defer ch.Close()
	queue, err := ch.QueueDeclarePassive(route.out(), true, false, false, false, nil)
	s.check(err)
	return queue.Messages
}

// collect waits for the whole of the round. Streams are read once, at the end.
func (s *soak) collect(f fault, route route) {
	if !route.toRabbit() {
		s.await(f, route, func() bool { return s.depth(route) >= len(s.sent[route]) })
		return
	}
	s.await(f, route, func() bool {
		s.takeArrived(route)
		return len(s.awaited[route]) == 0
	})
}

// takeArrived empties a queue. It is sent no message that it does not keep, since one that went back could change its place.
func (s *soak) takeArrived(route route) {
	ch := s.Channel()
	defer ch.Close()
	for left := s.depth(route); left > 0; {
		n := min(left, batch)
		left -= n
		s.check(ch.Qos(n, 0, false))
		deliveries, err := ch.Consume(route.out(), "soak", false, false, false, false, nil)
		s.check(err)
		var d amqp.Delivery
		for range n {
			select {
			case d = <-deliveries:
			case <-time.After(rig.Patience):
				s.t.Fatalf("%s gives fewer messages than it has", route.out())
			}
			s.arrived[route] = append(s.arrived[route], rig.FromAMQP(&d))
			delete(s.awaited[route], d.MessageId)
		}
		s.check(ch.Cancel("soak", false))
		s.check(d.Ack(true))
	}
}
