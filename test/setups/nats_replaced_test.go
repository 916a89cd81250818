package setups

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// The sequences of a stream that was empty cannot go back, so they do not show that it was replaced.
func TestEmptyOutputStreamIsReplacedByOneThatKeepsNothing(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, ""), brokers.NewVhost(t))
	r.CreateStream("IN", "in.>")
	r.CreateStream("A", "out.in.a")
	r.CreateStream("B", "out.in.b")
	r.Routes(rig.Unmanaged + rig.Route("main", `{ broker = "nats", stream = "IN" }`, `{ broker = "nats", subject = "out.{subject}" }`))
	router := r.Start("main")
	r.PublishNATS("in.a", rig.Messages("a", 1, 64))
	r.WaitForStream("A", 1)

	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "B"))
	r.PutStream(jetstream.StreamConfig{Name: "B", Subjects: []string{"out.in.b"}, Retention: jetstream.InterestPolicy})
	time.Sleep(300 * time.Millisecond) // the router trusts a look at a stream for a quarter of a second
	r.PublishNATS("in.b", rig.Messages("b", 1, 64))
	router.WaitForLog("route holding", "route=main")
	r.PutConsumer("B", jetstream.ConsumerConfig{Durable: "reader", AckPolicy: jetstream.AckExplicitPolicy})
	r.WaitForStream("B", 1)
}
