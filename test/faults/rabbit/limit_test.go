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
func (s *stage) fill(n int) {
	filler := s.batch(n, 256)
	s.PublishQueue("out", filler)
	s.sent = append(s.sent, filler...)
}

func TestLongHoldIsGivenBackOnce(t *testing.T) {
	t.Parallel()
	const held = 50
	s := newStage(t, setup{from: fromQueue, to: toQueue, in: quorum(amqp.Table{"x-consumer-timeout": 8000}), out: capped(100)})
	s.warm()
	s.fill(100)
	s.send(held)
	s.holding("on=source", "cause=timeout")
	s.WaitForQueue("in", held)
	s.endure()
	if q := s.peek("in"); q.Messages != held || q.Consumers != 0 {
		t.Errorf("while the output is full the source has %d messages ready and %d consumers, want %d and 0", q.Messages, q.Consumers, held)
	}
	s.resumes(len(s.arrived()))
	s.finish(1) // the probe, whose delivery had gone back
	if n := rig.CountLog(s.router.Log(), "route holding", "on=source"); n != 1 {
		t.Errorf("deliveries were given back %d times", n)
	}
}

func TestParkedOnTheDeliveryBeforeTheLast(t *testing.T) {
	t.Parallel()
	// The queue allows four deliveries, so the third is the one.
	s := newStage(t, setup{from: fromQueue, to: toQueue, in: quorum(amqp.Table{"x-delivery-limit": 3}), out: capped(10)})
	s.fill(10)
	messages := s.batch(20, 256)
	s.doomed[messages[0].ID] = "delivery_limit"
	s.publish(messages)
	for range 2 {
		s.start()
		s.holding("on=out", "cause=nacked", "held=1")
		s.router.Kill()
		s.WaitForQueue("in", len(messages))
	}
	if parked := s.Parked(); len(parked) > 0 {
		t.Fatalf("parked too early: %+v", parked)
	}
	s.start()
	s.WaitForParked(1)
	s.finish(0)
}

func TestDeliveryPastTheLimitIsCounted(t *testing.T) {
	t.Parallel()
	// The file understates the limit, and with no management API the router must believe it.
	s := newStage(t, setup{from: fromQueue.with("delivery_limit = 2"), to: toStream})
	s.Routes(strings.Replace(rig.Brokers, "management_url", "# management_url", 1) + s.routeText())
	s.send(1)
	for range 3 {
		s.WaitForQueue("in", 1)
		ch := s.Channel()
		if _, ok, err := ch.Get("in", false); !ok {
			t.Fatalf("the message is gone: %v", err)
		}
		rig.Must(t, ch.Close())
	}
	s.WaitForQueue("in", 1)
	s.start()
	s.finish(0)
	s.stoppedWith("past_limit=1", "delivered=2")
}

// halts waits for the halt, and requires that the route then leaves its source alone.
func (s *stage) halts(detail string) {
	s.t.Helper()
	s.router.WaitForLog(halted)
	s.endure()
	// The broker can take seconds to clear up after the last broken connection.
	rig.Eventually(s.t, func() error {
		if q := s.peek("in"); q.Consumers > 0 {
			return fmt.Errorf("the halted route has %d consumers", q.Consumers)
		}
		return nil
	})
	s.router.Stop()
	if !strings.Contains(s.router.Log(), detail) {
		s.t.Errorf("the log does not say %q", detail)
	}
}

func TestDeliveryThatTheClientCannotDecodeIsRouted(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue, to: toStream})
	s.send(20)
	array := make([]any, 8193)
	for i := range array {
		array[i] = true
	}
	s.publishWith(amqp.Table{"many": array})
	s.send(50)
	s.start()
	s.finish(0)
	s.quiet()
}

func TestLinkThatBreaksDuringEachDeliveryHalts(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue.linked(), to: toStream})
	brittle := links.New(t, s.node.Addr())
	brittle.BreakAfter(links.FromBroker, 32<<10)
	s.dialAs(brokers.Admin, brittle.Addr())
	s.publish(s.batch(5, 64<<10))
	s.start()
	s.halts("was lost")
	s.replace()
	s.finish(0)
}
