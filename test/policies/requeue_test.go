package policies

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// limitParkedStream lets the store take only records of up to maxBytes in all, or any number with -1.
func limitParkedStream(t *testing.T, r *rig.Rig, maxBytes int64) {
	t.Helper()
	stream := r.Stream("router_parked")
	conf := stream.CachedInfo().Config
	conf.MaxBytes = maxBytes
	r.PutStream(conf)
}

func TestMessageThatCannotBeParkedOutlastsRestarts(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.CreateQueue("in")
			r.Routes(rig.Unmanaged + fmt.Sprintf(`
				[routes.main]
				from = { broker = "rabbit", queue = "in" }
				ordered = %t
				to.out = { broker = "rabbit", queue = "out", when = "body.ok", create = true }`, ordered))
			r.Start("main").Stop()
			limitParkedStream(t, r, 1)
			r.PublishQueue("in", rig.Messages("bad", 1, 0))
			// RabbitMQ 4 deletes a message when it comes back for the 21st time.
			for range 23 {
				router := r.Start()
				router.WaitForLog("route holding", "on=store")
				router.Kill()
			}
			limitParkedStream(t, r, -1)
			router := r.Start()
			parked := r.WaitForParked(1)
			router.Stop()
			rig.Equal(t, "parked", []string{parked[0].MessageID, parked[0].Reason}, []string{"bad-0", "unmatched"})
			rig.Equal(t, "attempts", parked[0].Attempts, 1)
		})
	}
}

func TestHeldMessageOutlastsADeliveryLimitThatTheRouterCannotSee(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.SetPolicy("limit", ".*", `{"delivery-limit": 3}`)
	r.CreateQueue("in")
	out := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	r.PutStream(out)
	sent := rig.Messages("m", 2, 0)
	r.PublishNATS("out.all", sent[:1])
	r.PublishQueue("in", sent[1:])
	r.Routes(rig.Unmanaged + queueToStream)
	for round := range 8 {
		router := r.Start()
		// After a kill the route holds twice: for the redelivered message, and for its copy, which has no delivery counted.
		router.WaitForLogCount(1+min(round, 1), "route holding", "on=out")
		router.Kill()
	}
	out.MaxMsgs = -1
	r.PutStream(out)
	router := r.Start()
	r.WaitForStream("OUT", len(sent))
	router.Stop()
	if diff := rig.Account(sent, r.ReadStream("OUT")); len(diff.Missing) > 0 {
		t.Error(diff)
	}
	rig.Equal(t, "parked", len(r.Parked()), 0)
}

func TestMalformedFirstMessageAndAFullStoreStopNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("OUT", "out.>")
	r.Routes(rig.Unmanaged + queueToStream)
	r.Start("main").Stop()
	limitParkedStream(t, r, 1)
	rig.Must(t, r.Channel().Publish("", "in", false, false, amqp.Publishing{
		MessageId: "malformed", Headers: amqp.Table{"Router-Retry-Owner": "router/in", "Router-Retry-Attempts": "many"},
	}))
	r.WaitForQueue("in", 1)
	sent := rig.Messages("m", 20, 0)
	r.PublishQueue("in", sent)
	r.Start()
	r.WaitForStream("OUT", len(sent))
	limitParkedStream(t, r, -1)
	rig.Equal(t, "reason", r.WaitForParked(1)[0].Reason, "malformed")
}

func TestHealthyMessagesPassARedeliveryWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	store := brokers.PrivateNATS(t, "")
	r.CreateQueue("out")
	r.Routes(rig.Unmanaged + fmt.Sprintf(`
		[brokers.store]
		url = %q
		[store]
		broker = "store"
		[routes.main]
		from = { broker = "nats", stream = "IN", subjects = ["in.>"], create = true }
		retry = { attempts = 3, delays = ["3s", "50ms"] }
		to.out = { broker = "rabbit", queue = "{subject.2}", hold = "output" }`, store.URL()))
	router := r.Start("main")
	healed := rig.Messages("healed", 1, 0)
	r.PublishNATS("in.late", healed)
	r.PublishNATS("in.never", rig.Messages("bad", 1, 0))
	router.WaitForLog("message retried", "message_id=healed-0")
	router.WaitForLog("message retried", "message_id=bad-0")
	router.Signal(syscall.SIGSTOP) // or the retries could come before both steps are done
	rig.Must(t, store.Kill())
	r.CreateQueue("late")
	router.Signal(syscall.SIGCONT)
	r.WaitForQueue("late", 1)
	router.WaitForLog("route holding", "on=retry")
	sent := rig.Messages("m", 100, 0)
	r.PublishNATS("in.out", sent)
	r.WaitForQueue("out", len(sent))

	rig.Must(t, store.Start())
	parked := r.WaitForParked(1)
	router.Stop()
	rig.Equal(t, "parked", parked[0].MessageID, "bad-0")
	rig.Equal(t, "attempts", parked[0].Attempts, 3)
	rig.Equal(t, "retries of the bad message", rig.CountLog(router.Log(), "message retried", "message_id=bad-0"), 2)
	rig.ExactlyOnce(t, healed, r.DrainQueue("late"))
}
