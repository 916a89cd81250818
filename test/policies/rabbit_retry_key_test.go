package policies

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// produceByKey sends messages to the queue "in" with a routing key that is not the queue's name.
func produceByKey(r *rig.Rig) []rig.Message {
	sent := rig.Messages("m", 5, 64)
	r.Bind("in", "amq.topic", "orders.*")
	r.PublishExchange("amq.topic", "orders.new", sent)
	return sent
}

func TestSourceQueueDeadLettersARetriedMessageByItsOwnKey(t *testing.T) {
	t.Parallel()
	for name, boundKey := range map[string]string{"the producer's key": "orders.new", "the queue's name": "in"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.DeclareQueue("in", amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "amq.direct"})
			r.CreateQueue("dead")
			r.Bind("dead", "amq.direct", boundKey)
			r.Routes(rig.Unmanaged + patientRoute("6s"))
			router := r.Start("main")
			sent := produceByKey(r)
			r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying == 5 })
			router.Stop()
			r.WaitForQueue("in", len(sent))
			ch := r.Channel()
			for range sent {
				d, _, err := ch.Get("in", false)
				rig.Must(t, err)
				rig.Must(t, d.Reject(false))
			}
			r.WaitForQueue("dead", len(sent))
		})
	}
}

func TestMessagesWithTheirOwnKeyAreRetried(t *testing.T) {
	t.Parallel()
	for retryQueue, leastPermissions := range map[string]bool{
		"router.router.retry.4000ms-keyed.in": false,
		"router.router.retry.4000ms.in":       true,
	} {
		t.Run(retryQueue, func(t *testing.T) {
			t.Parallel()
			r := newRetryRig(t)
			r.CreateQueue("orders.new")
			if leastPermissions {
				useDocumentedPermissions(t, r)
			}
			r.Routes(rig.Unmanaged + patientRoute("4s"))
			router := r.Start("main")
			sent := produceByKey(r)
			r.WaitForQueue(retryQueue, len(sent))
			bindOut(r)
			r.WaitForQueue("out", len(sent))
			router.Stop()
			d, _, err := r.Channel().Get("out", true)
			rig.Must(t, err)
			rig.Equal(t, "a carried CC header", d.Headers["Router-Original-CC"], nil)
			rig.Equal(t, "messages in the queue that the key names", len(r.DrainQueue("orders.new")), 0)
		})
	}
}

func TestRetriesReturnToASourceQueueThatWasDeclaredAgain(t *testing.T) {
	t.Parallel()
	r := newRetryRig(t)
	r.Routes(rig.Unmanaged + retryingRoute("12s"))
	router := r.Start("main")
	sent := produceByKey(r)
	r.WaitForQueue("router.router.retry.12000ms-keyed.in", len(sent))
	_, err := r.Channel().QueueDelete("in", false, false, false)
	rig.Must(t, err)
	r.CreateQueue("in")
	bindOut(r)
	r.WaitForQueue("out", len(sent))
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}
