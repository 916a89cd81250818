// Package nats runs the built router through faults of NATS, and accounts for every message.
package nats

import (
	"context"
	"fmt"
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

	inFlight = 16
	// maxLogLines is the most that a router may log during an outage, however many messages wait.
	maxLogLines = 25
)

// fixture is the route "main" among three brokers, each behind a link: "near" has
// the stream IN and the store, "far" has the stream OUT, and "rabbit" the queue out.
type fixture struct {
	*rig.Fixture
	far                           *rig.Rig
	nearLink, farLink, rabbitLink *links.Link
	// store is the store's broker, and farLogin is the router's user:password@ on far.
	store, farLogin string
}

func newFixture(t *testing.T) *fixture { return newFixtureWith(t, "") }

// newFixtureWith adds config to both NATS servers.
func newFixtureWith(t *testing.T, config string) *fixture {
	t.Helper()
	t.Parallel()
	vhost := brokers.NewVhost(t)
	return newFixtureOn(t, rig.On(t, brokers.PrivateNATS(t, config), vhost), rig.On(t, brokers.PrivateNATS(t, config), vhost))
}

func newFixtureOn(t *testing.T, near, far *rig.Rig) *fixture {
	t.Helper()
	return &fixture{
		Fixture: rig.NewFixture(t, near), far: far, store: "near",
		nearLink: links.New(t, near.NATS.Addr()), farLink: links.New(t, far.NATS.Addr()), rabbitLink: near.LinkRabbit("AMQP_URL"),
	}
}

// route writes the routes file. more are further lines of the route.
func (f *fixture) route(from, to string, more ...string) {
	f.T.Helper()
	f.Routes(fmt.Sprintf(`brokers.near.url = "nats://%s"
brokers.far.url = "nats://%s%s"
brokers.rabbit = { url = "${AMQP_URL}", management_url = "${MANAGEMENT_URL}" }
store.broker = %q
[routes.main]
in_flight = %d
from = %s
to.out = %s
%s
`, f.nearLink.Addr(), f.farLogin, f.farLink.Addr(), f.store, inFlight, from, to, strings.Join(more, "\n")))
}

func (f *fixture) run(from, to string, more ...string) *rig.Router {
	f.T.Helper()
	f.route(from, to, more...)
	return f.Start("main")
}

func (f *fixture) send(n int) {
	f.T.Helper()
	f.PublishNATS("in.new", f.Expect(f.Batch(n, 128)))
}

// sendBad publishes a message that must not arrive.
func (f *fixture) sendBad(id, subject string, size int) {
	f.T.Helper()
	m := rig.Messages(id, 1, size)
	m[0].ID = id
	f.PublishNATS(subject, m)
}

// startSlowTransfer returns in the middle of a transfer, which it slows down so that a fault meets messages in flight.
func (f *fixture) startSlowTransfer() {
	f.T.Helper()
	before := f.arrived()
	f.farLink.Restore()
	f.farLink.Delay(links.FromBroker, 50*time.Millisecond)
	f.send(15 * inFlight)
	f.far.WaitForStream("OUT", before+2*inFlight)
}

func (f *fixture) arrived() int {
	f.T.Helper()
	return f.far.StreamLength("OUT")
}

// waitForFlow requires that the route flows again, and logs how long that took.
func (f *fixture) waitForFlow() {
	f.T.Helper()
	back, before := time.Now(), f.arrived()
	f.send(2 * inFlight)
	f.far.WaitForStream("OUT", before+inFlight+1) // more than could have been on its way
	f.T.Logf("flow resumed after %s", time.Since(back).Round(time.Millisecond))
}

// waitForConsumer waits until the source's consumer is as wanted.
func (f *fixture) waitForConsumer(want string, is func(*jetstream.ConsumerInfo) bool) {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		stream := f.Stream("IN")
		ctx, cancel := context.WithTimeout(f.T.Context(), rig.AskAgainAfter)
		defer cancel()
		lister := stream.ListConsumers(ctx)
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

func (f *fixture) waitForUnacked(n int) {
	f.T.Helper()
	f.waitForConsumer(fmt.Sprint("left with ", n), func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending == n && c.NumPending == 0 })
}

func (f *fixture) waitForAtLeastUnacked(n int) {
	f.T.Helper()
	f.waitForConsumer(fmt.Sprint("holding ", n), func(c *jetstream.ConsumerInfo) bool { return c.NumAckPending >= n })
}

// finishInStream requires that OUT gets each expected message once.
func (f *fixture) finishInStream(router *rig.Router, parked rig.Reasons) {
	f.T.Helper()
	f.far.WaitForStream("OUT", len(f.Sent))
	f.waitForUnacked(0)
	router.Stop()
	rig.ExactlyOnce(f.T, f.Sent, f.far.ReadStream("OUT"))
	f.CheckParked(parked)
}

// finishInQueue requires that the queue gets each expected message, with at most so many extra copies.
func (f *fixture) finishInQueue(duplicates int, parked rig.Reasons, routers ...*rig.Router) {
	f.T.Helper()
	f.WaitForQueue("out", len(f.Sent))
	f.waitForUnacked(0)
	for _, router := range routers {
		router.Stop()
	}
	f.CheckArrived(f.DrainQueue("out"), duplicates)
	f.CheckParked(parked)
}

// letFaultLast lets a fault go on. Its length is the test's input, and nothing waits for it to take effect.
func letFaultLast(d time.Duration) { time.Sleep(d) }
