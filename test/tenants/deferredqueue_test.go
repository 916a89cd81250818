package tenants

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const (
	deferredQueue = "router.router.deferred.in"
	// sourceLimit is the max-length of a source that drops its head.
	sourceLimit = 2 * window
)

// deferBeyondSourceLimit starts a router that cannot see its source's limit, and has it defer several
// times as many messages for the tenant "late". The producer never has more in the source than that holds.
func deferBeyondSourceLimit(t *testing.T) *fixture {
	f := newFixture(t, existingQueue(), queues)
	f.SetPolicy("short", `^in$`, fmt.Sprintf(`{"max-length": %d}`, sourceLimit))
	f.declareSource(nil)
	f.add("a")
	f.start()
	for range 4 * sourceLimit / window {
		f.send("late", window)
		f.send("a", 1)
		f.waitFor("a")
	}
	return f
}

// stopUntilAllAreDue stops the router, and waits until every delay has passed.
func (f *fixture) stopUntilAllAreDue() {
	f.T.Helper()
	f.Router.Stop()
	// What the router gave back may reach the source only after it has ended.
	rig.Eventually(f.T, func() error {
		if due, want := f.Queue(deferredQueue).Messages+f.Queue("in").Messages, len(f.sent["late"]); due < want {
			return fmt.Errorf("%d of %d messages are due", due, want)
		}
		return nil
	})
}

func TestDeferredMessagesPushNothingOutOfASourceThatDropsItsHead(t *testing.T) {
	f := deferBeyondSourceLimit(t)
	f.stopUntilAllAreDue()
	f.send("a", window)
	f.add("late")
	f.restart()
	f.finish("a", "late")
}

// restartWithOutputHold gives each message one retry after the delay.
func (f *fixture) restartWithOutputHold(delay string) {
	f.stopUntilAllAreDue()
	f.Routes(rig.Unmanaged + rig.HTTP + rig.Route("main", f.from.from, rig.With(queues.to, `hold = "output"`),
		"retry.attempts = 2", fmt.Sprintf("retry.delays = [%q]", delay)))
	f.restart()
}

func TestDeferredMessagesAreParkedAfterAChangeOfHold(t *testing.T) {
	f := deferBeyondSourceLimit(t)
	f.restartWithOutputHold("50ms")
	f.WaitForParked(len(f.sent["late"]))
	f.Router.Stop()
	rig.Equal(t, "parked messages", len(f.Parked()), len(f.sent["late"]))
}

func TestRetriesOfDeferredMessagesAreCountedAndKeptApart(t *testing.T) {
	f := deferBeyondSourceLimit(t)
	f.restartWithOutputHold("1m")
	f.Router.WaitForLog("message retried")
	f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying == len(f.sent["late"]) })
	rig.Eventually(t, func() error {
		if n := f.Queue("router.router.retry.60000ms-deferred.in").Messages; n <= sourceLimit {
			return fmt.Errorf("%d retries will return to the deferred queue", n)
		}
		return nil
	})
}

func TestRouteThatBecomesOrderedTakesItsDeferredMessages(t *testing.T) {
	f := deferBeyondSourceLimit(t)
	f.stopUntilAllAreDue()
	f.add("late")
	f.start("ordered = true")
	f.send("a", window)
	f.finish("a", "late")
}

func TestAnotherReplicaTakesOverTheDeferredMessages(t *testing.T) {
	f := newFixture(t, fromQueue, queues)
	f.start()
	first := f.Router
	f.send("late", many)
	f.waitForDeferrals(many)
	f.restart()
	first.Stop()
	f.add("late")
	f.finish("late")
}

func TestDeferredMessageIsDeadLetteredByItsSourceQueue(t *testing.T) {
	f := newFixture(t, existingQueue(), queues)
	f.from.from = rig.With(f.from.from, "native_dead_letter = true")
	f.DeclareQueue("dead", nil)
	f.Bind("dead", "amq.direct", "in.late")
	f.declareSource(amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
		"x-dead-letter-exchange": "amq.direct", "x-dead-letter-strategy": "at-least-once",
	})
	f.startWith(rig.Brokers)
	f.send("late", few)
	f.waitForDeferrals(few)
	f.stopUntilAllAreDue()
	f.to.to = rig.With(queues.to, `hold = "output"`)
	f.startWith(rig.Brokers)
	f.WaitForQueue("dead", few)
	f.Router.Stop()
	rig.ExactlyOnce(t, f.sent["late"], f.DrainQueue("dead"))
	f.CheckParked(rig.Reasons{})
}

func TestDeferredMessagesOutliveAPolicyThatExpiresThem(t *testing.T) {
	f := newFixture(t, fromQueue, queues)
	f.SetPolicy("brief", `^router\.router\.deferred\.`, `{"message-ttl": 200}`)
	f.start()
	f.send("late", many)
	f.waitForDeferrals(many)
	f.Router.Stop()
	f.WaitForQueue("in", many)
	f.add("late")
	f.restart()
	f.finish("late")
}

func TestNothingIsDeferredIfAPolicyWouldMoveItToASourceThatDropsItsHead(t *testing.T) {
	f := newFixture(t, existingQueue(), queues)
	f.SetPolicy("short", `^in$`, fmt.Sprintf(`{"max-length": %d}`, sourceLimit))
	f.SetPolicy("brief", `^router\.router\.deferred\.`, `{"message-ttl": 200}`)
	f.declareSource(nil)
	f.add("a")
	f.startWith(rig.Brokers)
	f.send("late", window/2)
	f.send("a", window)
	f.waitFor("a")
	f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.HeldAddresses.Messages >= window/2-1 })
	f.add("late")
	f.waitFor("late")
	rig.Equal(t, "deferrals", f.deferred(), 0)
	f.finish("a", "late")
}
