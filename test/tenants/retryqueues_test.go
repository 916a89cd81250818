package tenants

import (
	"errors"
	"maps"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// existingQueue is fromQueue for a queue that the test declares.
func existingQueue() source {
	from := fromQueue
	from.from = `{ broker = "rabbit", queue = "in" }`
	return from
}

func (f *fixture) declareSource(arguments amqp.Table) {
	f.DeclareQueue("in", arguments)
	f.Bind("in", "amq.topic", "in.#")
}

func TestMessageIsUnchangedByHundredsOfDeferrals(t *testing.T) {
	f := newFixture(t, existingQueue(), queues)
	f.to.to = rig.With(queues.to, `headers = { From = "{exchange}", Key = "{subject}" }`)
	f.declareSource(amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": int64(5)})
	f.SetPolicy("hurry", `^router\.router\.retry\.[0-9]+ms-deferred\.in$`, `{"message-ttl": 1}`)
	f.add("a")
	f.start(`to.audit = { broker = "rabbit", queue = "audit", create = true }`)
	for _, tenant := range []string{"a", "late"} {
		f.PublishAMQP("amq.topic", "in."+tenant, amqp.Publishing{
			MessageId: tenant, Expiration: "600000", Priority: 3, Body: []byte("{}"),
			Headers: amqp.Table{"Count": int32(7), "x-death": []any{amqp.Table{"queue": "in", "reason": "expired", "count": int64(1)}}},
		})
	}
	f.waitForDeferrals(200)
	f.add("late")
	take := func(queue string) amqp.Delivery {
		f.WaitForQueue(queue, 1)
		d, _, err := f.Channel().Get(queue, true)
		rig.Must(t, err)
		return d
	}
	direct, late := take("t.a"), take("t.late")
	f.Router.Stop()
	rig.Equal(t, "the headers", slices.Sorted(maps.Keys(late.Headers)), slices.Sorted(maps.Keys(direct.Headers)))
	rig.Equal(t, "the earlier death", late.Headers["Router-Original-x-death"], direct.Headers["Router-Original-x-death"])
	rig.Equal(t, "the message", []any{late.MessageId, late.Expiration, late.Priority, late.Headers["Count"], late.Headers["From"], late.Headers["Key"]},
		[]any{"late", "600000", uint8(3), int32(7), "amq.topic", "in.late"})
	rig.Equal(t, "the other output's messages", f.Queue("audit").Messages, 2)
	f.CheckParked(rig.Reasons{})
}

func TestDeferredMessagesAreCountedInQueuesThatAreKept(t *testing.T) {
	f := newFixture(t, fromQueue, queues)
	f.start(`retry.delays = ["50ms"]`)
	f.send("late", many)
	f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying > window })
	f.Router.Stop()
	f.restart()
	rig.Eventually(t, func() error {
		if f.Queue("router.router.retry.1000ms-deferred.in").Consumers == 0 {
			return errors.New("no consumer keeps the retry queue from expiring")
		}
		return nil
	})
	f.add("late")
	f.finish("late")
}

func TestMessagesWaitInTheWindowWithoutSafeRetryQueues(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*fixture){
		"forbidden": func(f *fixture) {
			user, err := f.Vhost.AddUser(brokers.Permissions{Configure: `^in$`, Write: ".*", Read: ".*"})
			rig.Must(f.T, err)
			f.Env = append(f.Env, "AMQP_URL="+f.Vhost.URLFor(user, f.Vhost.Rabbit.Addr()))
			f.Routes(rig.Unmanaged + rig.Route("main", f.from.from, f.to.to, "retry.attempts = 1"))
			rig.Contains(f.T, f.Command("check", "--live").String(), "may not have retry queues", "full or missing address")
		},
		"unsafe policy": func(f *fixture) { f.SetPolicy("drop", `^router\.`, `{"overflow": "drop-head"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, existingQueue(), queues)
			f.declareSource(nil)
			prepare(f)
			f.add("a")
			f.start()
			f.send("late", window/2)
			f.send("a", many)
			f.waitFor("a")
			f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.HeldAddresses.Messages >= window/2-1 })
			f.add("late")
			f.waitFor("late")
			rig.Equal(t, "deferrals", f.deferred(), 0)
			f.finish("a", "late")
		})
	}
}
