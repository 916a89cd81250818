// Package nats runs the built router through faults of NATS, and accounts for every message.
package nats

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const (
	fromIN   = `{ broker = "near", stream = "IN", subjects = ["in.>"], create = true, ack_wait = "2s" }`
	fromWork = `{ broker = "near", stream = "IN", consumer = "work" }`
	toOUT    = `{ broker = "far", stream = "OUT", subject = "out.{subject}", create = true }`
	toQueue  = `{ broker = "rabbit", queue = "out", create = true }`

	inFlight = 16
)

// scene is the route "main" among three brokers, each behind a link: "near" has
// the stream IN and the store, "far" has the stream OUT, and "rabbit" the queue out.
type scene struct {
	*rig.Rig
	t                             *testing.T
	far                           *rig.Rig
	nearLink, farLink, rabbitLink *links.Link
	// store is the store's broker, and farLogin is the router's user:password@ on far.
	store, farLogin string
	// sent is every message that must arrive.
	sent    []rig.Message
	batches int
}

func newScene(t *testing.T) *scene { return newSceneWith(t, "") }

// newSceneWith adds config to both NATS servers.
func newSceneWith(t *testing.T, config string) *scene {
	t.Helper()
	t.Parallel()
	vhost := brokers.NewVhost(t)
	return sceneOn(t, rig.On(t, brokers.PrivateNATS(t, config), vhost), rig.On(t, brokers.PrivateNATS(t, config), vhost))
}

func sceneOn(t *testing.T, near, far *rig.Rig) *scene {
	t.Helper()
	s := &scene{Rig: near, t: t, far: far, store: "near", nearLink: links.New(t, near.NATS.Addr()), farLink: links.New(t, far.NATS.Addr())}
	amqpURL, err := url.Parse(s.Vhost.URL())
	rig.Must(t, err)
	s.rabbitLink = links.New(t, amqpURL.Host)
	amqpURL.Host = s.rabbitLink.Addr()
	s.Env = append(s.Env, "AMQP_URL="+amqpURL.String())
	return s
}

// route writes the routes file. more are further lines of the route.
func (s *scene) route(from, to string, more ...string) {
	s.t.Helper()
	s.Routes(fmt.Sprintf(`brokers.near.url = "nats://%s"
brokers.far.url = "nats://%s%s"
brokers.rabbit = { url = "${AMQP_URL}", management_url = "${MANAGEMENT_URL}" }
store.broker = %q
[routes.main]
in_flight = %d
from = %s
to.out = %s
%s
`, s.nearLink.Addr(), s.farLogin, s.farLink.Addr(), s.store, inFlight, from, to, strings.Join(more, "\n")))
}

func (s *scene) run(from, to string, more ...string) *rig.Router {
	s.t.Helper()
	s.route(from, to, more...)
	return s.Start("main")
}

// expect returns n new messages that must arrive.
func (s *scene) expect(n int) []rig.Message {
	s.batches++
	batch := rig.Messages(fmt.Sprint("m", s.batches), n, 128)
	s.sent = append(s.sent, batch...)
	return batch
}

func (s *scene) send(n int) {
	s.t.Helper()
	s.PublishNATS("in.new", s.expect(n))
}

// sendBad publishes a message that must not arrive.
func (s *scene) sendBad(id, subject string, size int) {
	s.t.Helper()
	m := rig.Messages(id, 1, size)
	m[0].ID = id
	s.PublishNATS(subject, m)
}

// load returns in the middle of a transfer, which it slows down so that a fault meets messages in flight.
func (s *scene) load() {
	s.t.Helper()
	before := s.arrived()
	s.farLink.Restore()
	s.farLink.Delay(links.FromBroker, 50*time.Millisecond)
	s.send(15 * inFlight)
	s.far.WaitForStream("OUT", before+2*inFlight)
}

func (s *scene) arrived() int {
	s.t.Helper()
	return int(stream(s.t, s.far, "OUT").CachedInfo().State.Msgs)
}

// resumes requires that the route flows again, and logs how long that took.
func (s *scene) resumes() {
	s.t.Helper()
	back, before := time.Now(), s.arrived()
	s.send(2 * inFlight)
	s.far.WaitForStream("OUT", before+inFlight+1) // more than could have been on its way
	s.t.Logf("flow resumed after %s", time.Since(back).Round(time.Millisecond))
}

// consumer waits until the source's consumer is as wanted.
func (s *scene) consumer(want string, is func(*jetstream.ConsumerInfo) bool) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		lister := stream(s.t, s.Rig, "IN").ListConsumers(s.t.Context())
		err := fmt.Errorf("the source has no consumer that is %s", want)
		for info := range lister.Info() {
			if is(info) {
				return nil
			}
			err = fmt.Errorf("the consumer is not %s: %d unacked, %d unread", want, info.NumAckPending, info.NumPending)
		}
		return err
	})
}

func (s *scene) unsettled(n int) {
	s.t.Helper()
	s.consumer(fmt.Sprint("left with ", n), func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending == n && c.NumPending == 0 })
}

func (s *scene) holding(n int) {
	s.t.Helper()
	s.consumer(fmt.Sprint("holding ", n), func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending >= n })
}

// reasons maps the id of each parked message to its reason.
type reasons map[string]string

// parked requires that exactly these messages are parked, once each.
func (s *scene) parked(want reasons) {
	s.t.Helper()
	all, got := s.Parked(), reasons{}
	for _, p := range all {
		got[p.MessageID] = p.Reason
	}
	if len(all) != len(want) || !maps.Equal(got, want) {
		s.t.Errorf("parked: %+v, want %v", all, want)
	}
}

// endInStream requires that OUT gets each expected message once.
func (s *scene) endInStream(router *rig.Router, parked reasons) {
	s.t.Helper()
	s.far.WaitForStream("OUT", len(s.sent))
	s.unsettled(0)
	router.Stop()
	rig.ExactlyOnce(s.t, s.sent, s.far.ReadStream("OUT"))
	s.parked(parked)
}

// endInQueue requires that the queue gets each expected message, with at most so many extra copies.
func (s *scene) endInQueue(duplicates int, parked reasons, routers ...*rig.Router) {
	s.t.Helper()
	s.WaitForQueue("out", len(s.sent))
	s.unsettled(0)
	for _, router := range routers {
		router.Stop()
	}
	if tally := rig.Account(s.sent, s.DrainQueue("out")); !tally.Within(duplicates) {
		s.t.Errorf("of %d messages, with %d duplicates allowed: %s", len(s.sent), duplicates, tally)
	}
	s.parked(parked)
}

// quiet requires a log of a few lines.
func (s *scene) quiet(router *rig.Router) {
	s.t.Helper()
	if lines := strings.Count(router.Log(), "\n"); lines > 25 {
		s.t.Errorf("the log has %d lines", lines)
	}
}

func stream(t *testing.T, r *rig.Rig, name string) jetstream.Stream {
	t.Helper()
	found, err := r.JetStream().Stream(t.Context(), name)
	rig.Must(t, err)
	return found
}

func putStream(t *testing.T, r *rig.Rig, conf jetstream.StreamConfig) {
	t.Helper()
	_, err := r.JetStream().CreateOrUpdateStream(t.Context(), conf)
	rig.Must(t, err)
}

func putConsumer(t *testing.T, r *rig.Rig, stream string, conf jetstream.ConsumerConfig) {
	t.Helper()
	_, err := r.JetStream().CreateOrUpdateConsumer(t.Context(), stream, conf)
	rig.Must(t, err)
}

// lasts lets a fault go on. Its length is the test's input, and nothing waits for it to take effect.
func lasts(d time.Duration) { time.Sleep(d) }
