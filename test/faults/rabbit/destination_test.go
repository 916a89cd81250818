package rabbit

import (
	"fmt"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// The source queue has RabbitMQ's default delivery limit, which waiting by requeueing would use up.
func TestFullQueueHoldsTheRoute(t *testing.T) {
	each(t, func(t *testing.T, from end) {
		f := newFixture(t, setup{from: from, to: toQueue, out: quorum(capped(backlog / 4))})
		f.send(backlog)
		f.start()
		f.waitForHold("on=out", "cause=nacked")
		before := f.letFaultLast()
		f.arrived()
		f.waitForFlow(before)
		f.finish(0)
		f.Router.CheckLogLength(maxLogLines)
	}, fromStream, fromQueue)
}

func TestOnlyTheUnroutableAreParked(t *testing.T) {
	each(t, func(t *testing.T, from end) {
		f := newFixture(t, setup{from: from, to: toExchange, route: `retry = { attempts = 3, delays = ["100ms"] }`})
		messages := f.Batch(backlog, 256)
		for i := 50; i < len(messages); i += 100 {
			messages[i].Subject, f.MustPark[messages[i].ID] = "in.nowhere", "unroutable"
		}
		f.publish(messages)
		f.start()
		f.finish(0)
		for _, p := range f.Parked() {
			if p.Attempts != 3 || p.Subject != "in.nowhere" {
				t.Errorf("want 3 attempts and the first subject: %+v", p)
			}
		}
	}, fromStream, fromQueue)
}

func TestDecimalHeaderIsDelivered(t *testing.T) {
	each(t, func(t *testing.T, to end) {
		f := newFixture(t, setup{from: fromQueue, to: to})
		f.send(500)
		f.publishWith(amqp.Table{"rate": amqp.Decimal{Scale: 2, Value: 5}})
		f.send(499)
		f.start()
		f.finish(0)
	}, toStream, toQueue)
}

func TestDeletedSourceQueueIsWaitedFor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue, to: toStream})
	f.warmUp()
	f.DeleteQueue("in")
	f.waitForHold("on=source", "cause=missing")
	before := f.letFaultLast()
	f.declareIn()
	f.send(100)
	f.waitForFlow(before)
	f.finish(0)
	f.Router.CheckLogLength(maxLogLines)
}

// A single attempt would park whatever the router took for unroutable.
const oneAttempt = `retry = { attempts = 1 }`

func TestDeletedOutputQueueIsWaitedFor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue, to: toQueue, route: oneAttempt})
	f.warmUp()
	f.DeleteQueue("out")
	f.send(backlog)
	f.waitForHold("on=out", "cause=missing")
	f.declareOut()
	f.waitForFlow(len(f.taken))
	f.finish(0)
	f.Router.CheckLogLength(maxLogLines)
}

func TestDeletedExchangeIsWaitedFor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue, to: end{"exchange", `{ broker = "rabbit", exchange = "orders" }`}, route: oneAttempt})
	// The alternate exchange routes from the first moment, which a binding made afterwards would not.
	declare := func() {
		rig.Must(t, f.Channel().ExchangeDeclare("orders", amqp.ExchangeDirect, true, false, false, false, amqp.Table{"alternate-exchange": "amq.direct"}))
	}
	declare()
	f.warmUp()
	rig.Must(t, f.Channel().ExchangeDelete("orders", false, false))
	f.send(backlog)
	f.waitForHold("on=out", "cause=missing")
	before := f.letFaultLast()
	declare()
	f.waitForFlow(before)
	f.finish(0)
	f.Router.CheckLogLength(maxLogLines)
}

func TestDeniedRoutingKeyParksOnlyItsMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue, to: end{"exchange", `{ broker = "linked", exchange = "guarded" }`}, route: oneAttempt})
	rig.Must(t, f.Channel().ExchangeDeclare("guarded", amqp.ExchangeTopic, true, false, false, false, nil))
	rig.Must(t, f.Channel().QueueBind("out", "#", "guarded", false, nil))
	user, err := f.Vhost.AddUser(brokers.Everything, "management")
	rig.Must(t, err)
	_, err = f.node.API(http.MethodPut, fmt.Sprintf("topic-permissions/%s/%s", f.Vhost.Name, user.Name),
		`{"exchange": "guarded", "write": "^in[.]ok$", "read": ".*"}`)
	rig.Must(t, err)
	f.dialAs(user, f.node.Addr())
	messages := f.Batch(300, 256)
	messages[100].Subject, f.MustPark[messages[100].ID] = "in.secret", "unroutable"
	f.publish(messages)
	f.start()
	f.finish(inFlight)
}

func TestUnroutableIsParkedWhereRetryQueuesAreForbidden(t *testing.T) {
	t.Parallel()
	f := newFixture(t, setup{from: fromQueue.linked(), to: toExchange.linked()})
	user, err := f.Vhost.AddUser(brokers.Permissions{Write: ".*", Read: ".*"}, "management")
	rig.Must(t, err)
	f.dialAs(user, f.node.Addr())
	messages := f.Batch(300, 256)
	messages[100].Subject, f.MustPark[messages[100].ID] = "in.nowhere", "unroutable"
	f.publish(messages)
	f.start()
	f.finish(0)
	if n := rig.CountLog(f.Router.Log(), "message retried"); n > 0 {
		t.Errorf("%d messages were retried with no retry queue", n)
	}
}
