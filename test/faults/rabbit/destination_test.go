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
		s := newStage(t, setup{from: from, to: toQueue, out: quorum(capped(backlog / 4))})
		s.send(backlog)
		s.start()
		s.holding("on=out", "cause=nacked")
		before := s.endure()
		s.arrived()
		s.resumes(before)
		s.finish(0)
		s.quiet()
	}, fromStream, fromQueue)
}

func TestOnlyTheUnroutableAreParked(t *testing.T) {
	each(t, func(t *testing.T, from end) {
		s := newStage(t, setup{from: from, to: toExchange, route: `retry = { attempts = 3, delays = ["100ms"] }`})
		messages := s.batch(backlog, 256)
		for i := 50; i < len(messages); i += 100 {
			messages[i].Subject, s.doomed[messages[i].ID] = "in.nowhere", "unroutable"
		}
		s.publish(messages)
		s.start()
		s.finish(0)
		for _, p := range s.Parked() {
			if p.Attempts != 3 || p.Subject != "in.nowhere" {
				t.Errorf("want 3 attempts and the first subject: %+v", p)
			}
		}
	}, fromStream, fromQueue)
}

func TestDecimalHeaderIsDelivered(t *testing.T) {
	each(t, func(t *testing.T, to end) {
		s := newStage(t, setup{from: fromQueue, to: to})
		s.send(500)
		s.publishWith(amqp.Table{"rate": amqp.Decimal{Scale: 2, Value: 5}})
		s.send(499)
		s.start()
		s.finish(0)
	}, toStream, toQueue)
}

func (s *stage) deleteQueue(name string) {
	s.t.Helper()
	_, err := s.Channel().QueueDelete(name, false, false, false)
	rig.Must(s.t, err)
}

func TestDeletedSourceQueueIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue, to: toStream})
	s.warm()
	s.deleteQueue("in")
	s.holding("on=source", "cause=missing")
	before := s.endure()
	s.declareIn()
	s.send(100)
	s.resumes(before)
	s.finish(0)
	s.quiet()
}

// A single attempt would park whatever the router took for unroutable.
const oneAttempt = `retry = { attempts = 1 }`

func TestDeletedOutputQueueIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue, to: toQueue, route: oneAttempt})
	s.warm()
	s.deleteQueue("out")
	s.send(backlog)
	s.holding("on=out", "cause=missing")
	s.declareOut()
	s.resumes(len(s.taken))
	s.finish(0)
	s.quiet()
}

func TestDeletedExchangeIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue, to: end{"exchange", `{ broker = "rabbit", exchange = "orders" }`}, route: oneAttempt})
	// The alternate exchange routes from the first moment, which a binding made afterwards would not.
	declare := func() {
		rig.Must(t, s.Channel().ExchangeDeclare("orders", amqp.ExchangeDirect, true, false, false, false, amqp.Table{"alternate-exchange": "amq.direct"}))
	}
	declare()
	s.warm()
	rig.Must(t, s.Channel().ExchangeDelete("orders", false, false))
	s.send(backlog)
	s.holding("on=out", "cause=missing")
	before := s.endure()
	declare()
	s.resumes(before)
	s.finish(0)
	s.quiet()
}

func TestDeniedRoutingKeyParksOnlyItsMessage(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue, to: end{"exchange", `{ broker = "linked", exchange = "guarded" }`}, route: oneAttempt})
	rig.Must(t, s.Channel().ExchangeDeclare("guarded", amqp.ExchangeTopic, true, false, false, false, nil))
	rig.Must(t, s.Channel().QueueBind("out", "#", "guarded", false, nil))
	user, err := s.Vhost.AddUser(brokers.Everything, "management")
	rig.Must(t, err)
	_, err = s.node.API(http.MethodPut, fmt.Sprintf("topic-permissions/%s/%s", s.Vhost.Name, user.Name),
		`{"exchange": "guarded", "write": "^in[.]ok$", "read": ".*"}`)
	rig.Must(t, err)
	s.dialAs(user, s.node.Addr())
	messages := s.batch(300, 256)
	messages[100].Subject, s.doomed[messages[100].ID] = "in.secret", "unroutable"
	s.publish(messages)
	s.start()
	s.finish(inFlight)
}

func TestUnroutableIsParkedWhereRetryQueuesAreForbidden(t *testing.T) {
	t.Parallel()
	s := newStage(t, setup{from: fromQueue.linked(), to: toExchange.linked()})
	user, err := s.Vhost.AddUser(brokers.Permissions{Write: ".*", Read: ".*"}, "management")
	rig.Must(t, err)
	s.dialAs(user, s.node.Addr())
	messages := s.batch(300, 256)
	messages[100].Subject, s.doomed[messages[100].ID] = "in.nowhere", "unroutable"
	s.publish(messages)
	s.start()
	s.finish(0)
	if n := rig.CountLog(s.router.Log(), "message retried"); n > 0 {
		t.Errorf("%d messages were retried with no retry queue", n)
	}
}
