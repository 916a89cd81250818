package rabbit

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

const halted = "route halted: its connection keeps ending before anything is settled, which uses up deliveries"

// fill leaves no room in an output queue that takes n messages.
func (f *fixture) fill(n int) {
	filler := f.Batch(n, 256)
	f.PublishQueue("out", filler)
	f.Sent = append(f.Sent, filler...)
}

func TestLongHoldIsGivenBackOnce(t *testing.T) {
	t.Parallel()
	const held = 50
	f := newFixture(t, setup{from: fromQueue, to: toQueue, in: quorum(amqp.Table{"x-consumer-timeout": 8000}), out: capped(100)})
	f.warmUp()
	f.fill(100)
	f.send(held)
	f.waitForHold("on=source", "cause=timeout")
	f.WaitForQueue("in", held)
	f.letFaultLast()
	if q := f.Queue("in"); q.Messages != held || q.Consumers != 0 {
		t.Errorf("while the output is full the source has %d messages ready and %d consumers, want %d and 0", q.Messages, q.Consumers, held)
	}
	f.waitForFlow(len(f.arrived()))
	f.finish(1) // the probe, whose delivery had gone back
	if n := rig.CountLog(f.Router.Log(), "route holding", "on=source"); n != 1 {
		t.Errorf("deliveries were given back %d times", n)
	}
}

func TestParkedOnTheDeliveryBeforeTheLast(t *testing.T) {
	t.Parallel()
	// The queue allows four deliveries, so the third is the one.
	f := newFixture(t, setup{from: fromQueue, to: toQueue, in: quorum(amqp.Table{"x-delivery-limit": 3}), out: capped(10)})
	f.fill(10)
	messages := f.Batch(20, 256)
	f.MustPark[messages[0].ID] = "delivery_limit"
	f.publish(messages)
	for range 2 {
		f.start()
		f.waitForHold("on=out", "cause=nacked", "held=1")
		f.Router.Kill()
		f.WaitForQueue("in", len(messages))
	}
	if parked := f.Parked(); len(parked) > 0 {
		t.Fatalf("parked too early: %+v", parked)
	}
	f.start()
	f.WaitForParked(1)
	f.finish(0)
}

func TestDeliveryPastTheLimitIsCounted(t *testing.T) {
	t.Parallel()
	// The file understates the limit, and with no management API the router must believe it.
	f := newFixture(t, setup{from: fromQueue.with("delivery_limit = 2"), to: toStream})
	f.Routes(strings.Replace(rig.Brokers, "management_url", "# management_url", 1) + f.routeText())
	f.send(1)
	for range 3 {
		f.WaitForQueue("in", 1)
		ch := f.Channel()
		if _, ok, err := ch.Get("in", false); !ok {
			t.Fatalf("the message is gone: %v", err)
		}
		rig.Must(t, ch.Close())
	}
	f.WaitForQueue("in", 1)
	f.start()
	f.finish(0)
	f.stoppedWith("past_limit=1", "delivered=2")
}

// waitForHalt waits for the halt, and requires that the route then leaves its source alone.
func (f *fixture) waitForHalt(detail string) {
	f.T.Helper()
	f.Router.WaitForLog(halted)
	f.letFaultLast()
	// The broker can take seconds to clear up after the last broken connection.
	rig.Eventually(f.T, func() error {
		if q := f.Queue("in"); q.Consumers > 0 {
			return fmt.Errorf("the halted route has %d consumers", q.Consumers)
		}
		return nil
	})
	f.Router.Stop()
	if !strings.Contains(f.Router.Log(), detail) {
		f.T.Errorf("the log does not say %q", detail)
	}
}

func TestDeliveryThatTheClientCannotDecodeIsRouted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue, to: toStream})
	f.send(20)
	array := make([]any, 8193)
	for i := range array {
		array[i] = true
	}
	f.publishWith(amqp.Table{"many": array})
	f.send(50)
	f.start()
	f.finish(0)
	f.Router.CheckLogLength(maxLogLines)
}

func TestLinkThatBreaksDuringEachDeliveryHalts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue.linked(), to: toStream})
	breaking := links.New(t, f.node.Addr())
	breaking.BreakAfter(links.FromBroker, 32<<10)
	f.dialAs(brokers.Admin, breaking.Addr())
	f.publish(f.Batch(5, 64<<10))
	f.start()
	f.waitForHalt("was lost")
	f.startWithoutLink()
	f.finish(0)
}
