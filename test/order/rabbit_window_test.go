package order

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// The stuck key leaves room for one message. If acks waited for a tick, the 1,500 others would outlast rig.Patience.
func TestRabbitStuckKeyHoldsNoOtherUntilItIsParked(t *testing.T) {
	t.Parallel()
	for _, setup := range []rabbitSetup{rabbitQuorumToQueue, rabbitClassicToQueue} {
		t.Run(setup.queueType, func(t *testing.T) {
			t.Parallel()
			r := rabbitNewRig(t, rig.New(t), setup)
			r.Bind("out", "amq.direct", "open")
			route := func(delay string) {
				r.routeTo(`{ broker = "rabbit", exchange = "amq.direct", key = "{body.to}", hold = "output" }`,
					"in_flight = 64", fmt.Sprintf("retry = { attempts = 2, delays = [%q] }", delay))
			}
			const stuckKey, behind, others = 1000, 62, 1500
			r.PublishQueue("in", []rig.Message{{ID: "stuck", Body: fmt.Appendf(nil, `{"key":%d,"to":"nowhere"}`, stuckKey)}})
			r.PublishQueue("in", r.batch(behind, stuckKey, 1))
			r.send(others, 500)
			route("1h")
			r.watch()
			router := r.Start()
			r.await(others)
			first, _ := r.firstCopies()
			rig.Equal(t, "messages of the stuck key", len(r.byKey(first)[stuckKey]), 0)

			route("10ms")
			router.Reload()
			rig.Equal(t, "parked", r.WaitForParked(1)[0].MessageID, "stuck")
			r.requireOrder()
		})
	}
}

func TestRabbitSlowRateLeavesMessagesInTheQueue(t *testing.T) {
	rabbitEachSetup(t, func(t *testing.T, r *rabbitRig) {
		r.send(200, 5)
		r.route(`rate = "1/h"`)
		r.watch()
		router := r.Start()
		r.await(1)
		r.awaitConsumers(0)
		rig.Equal(t, "ready at a limit of 0", r.ready(), 199)

		r.route(`rate = "10/s"`)
		router.Reload()
		r.await(10)
		// It takes two seconds of messages ahead, and the newest may not have reached the test yet.
		if taken := len(r.sent) - r.ready() - r.count(); taken > 25 {
			t.Errorf("the route has taken %d messages ahead", taken)
		}
		router.Kill()
		r.route(`rate = "200/s"`)
		r.Start()
		r.requireOrder()
	})
}

func TestRabbitHoldStopsTheFlowAndKeepsOrder(t *testing.T) {
	t.Parallel()
	for _, setup := range []rabbitSetup{rabbitQuorumToStream, rabbitClassicToStream} {
		t.Run(setup.queueType, func(t *testing.T) {
			t.Parallel()
			r := rabbitNewRig(t, rig.New(t), setup)
			out := r.Stream("OUT").CachedInfo().Config
			out.MaxMsgs, out.Discard = 100, jetstream.DiscardNew
			r.PutStream(out)
			r.send(1000, 40)
			r.route("in_flight = 50")
			r.watch()
			r.Start().WaitForLog("route holding", "on=out")
			if ready := r.ready(); ready < 1000-100-50 {
				t.Errorf("only %d messages are left in the queue", ready)
			}
			out.MaxMsgs = -1
			r.PutStream(out)
			r.requireOrder()
		})
	}
}

func TestRabbitQueuesThatCannotKeepOrderAreRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arguments amqp.Table
		consumer  bool
		reason    string
		// ordered is whether `ordered = true` runs on the queue.
		ordered bool
	}{
		"another consumer":       {amqp.Table{"x-queue-type": "quorum"}, true, "competing workers", false},
		"single active consumer": {amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}, true, "competing workers", true},
		"priorities":             {amqp.Table{"x-queue-type": "classic", "x-max-priority": 5}, false, "x-max-priority", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.DeclareQueue("in", c.arguments)
			if c.consumer {
				_, err := r.Channel().Consume("in", "", false, false, false, false, nil)
				rig.Must(t, err)
			}
			check := func(line string) rig.Result {
				r.Routes(rig.Brokers + rig.Route("main", `{ broker = "rabbit", queue = "in" }`, rig.ToQueue, line))
				return r.Command("check", "--live")
			}
			result := check(`order_by = "body.key"`)
			rig.Equal(t, "status", result.Status, 2)
			rig.Contains(t, result.String(), "routes.main.order_by", c.reason)
			rig.Equal(t, "ordered = true passes", check("ordered = true").Status == 0, c.ordered)
		})
	}
}

func TestRabbitRouteWaitsWhileALaterConsumerCompetes(t *testing.T) {
	rabbitEachSetup(t, func(t *testing.T, r *rabbitRig) {
		r.route()
		r.watch()
		router := r.Start("main")
		rival := r.Channel()
		_, err := rival.Consume("in", "", false, false, false, false, nil)
		rig.Must(t, err)
		router.WaitForLog("route holding", "on=source")
		rig.Contains(t, router.Log(), "competing workers")
		rig.Must(t, rival.Close())
		r.send(200, 5)
		r.requireOrder()
	})
}

// The queue is deleted if the route is ever without a consumer, as it changes its prefetch or stops at a limit of 0.
func TestRabbitAutoDeleteQueueKeepsOrder(t *testing.T) {
	t.Parallel()
	for name, connections := range map[string]int{"idle consumer with no credit": -1, "idle consumer that holds a message": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rabbitNewRig(t, rig.New(t), rabbitSetup{"classic", true, rig.Unmanaged})
			r.DeleteQueue("in")
			_, err := r.Channel().QueueDeclare("in", true, true, false, false, amqp.Table{"x-queue-type": "classic"})
			rig.Must(t, err)
			user, err := r.Vhost.AddUser(brokers.Everything)
			rig.Must(t, err)
			_, err = r.Vhost.Rabbit.API(http.MethodPut, "user-limits/"+user.Name+"/max-connections", fmt.Sprintf(`{"value": %d}`, connections))
			rig.Must(t, err)
			r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(user, r.Vhost.Rabbit.Addr()))
			r.send(1000, 1)
			r.route(`rate = "1/h"`)
			r.watch()
			router := r.Start()
			r.await(1)
			r.route("in_flight = 50")
			router.Reload()
			r.await(100)
			r.Output("pause", "main")
			r.send(100, 1)
			r.Output("resume", "main")
			r.requireOrder()
		})
	}
}
