package source_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/broker"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/natstest"
)

const positionRoutes = `
[brokers.source]
url = %q
[brokers.store]
url = %q
[store]
name = "test"
broker = "store"
[routes.read]
from = { broker = "source", stream = "WORK", subjects = ["a"] }
to.sink = { broker = "store", stream = "SINK", subject = "sink" }
`

// positionSource reads the subject "a", and keeps its position on the server at storeURL.
func positionSource(t *testing.T, sourceURL, storeURL string) broker.Source {
	plan := contract.Plan(t, fmt.Sprintf(positionRoutes, sourceURL, storeURL))
	adapter := natstest.Broker(t, plan.Brokers[0])
	adapter.UsePlan(plan, natstest.Store(t, storeURL))
	return adapter.Source(plan.Routes[0])
}

// savePosition does what the end of a route does.
func savePosition(t *testing.T, source broker.Source) {
	ended, end := context.WithCancel(t.Context())
	end()
	source.Maintain(ended)
}

// workStream creates the stream WORK with one message for each of the subjects.
func workStream(t *testing.T, url string, subjects ...string) jetstream.Stream {
	js := natstest.JetStream(t, url)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "WORK", Subjects: []string{"a", "b"}})
	contract.Must(t, err)
	for _, subject := range subjects {
		_, err := js.Publish(t.Context(), subject, nil)
		contract.Must(t, err)
	}
	return stream
}

// One script can create a stream on two servers within the same second.
func TestAPositionDoesNotApplyToAStreamOfTheSameNameOnAnotherServer(t *testing.T) {
	t.Parallel()
	first, second := brokers.PrivateNATS(t, "").URL(), brokers.PrivateNATS(t, "").URL()
	workStream(t, second, "a", "a", "a")
	workStream(t, first, "a", "a")
	source := positionSource(t, first, first)
	r := contract.Open(t, source, contract.Window)
	r.Ack(r.Take(2)...)
	r.End()
	savePosition(t, source)

	r = contract.Open(t, positionSource(t, second, first), contract.Window)
	if got := r.TakeAtLeast(1)[0].Sequence; got != 1 {
		t.Errorf("the route began at sequence %d of the other server's stream", got)
	}
}

func TestAFinishedRangeDoesNotCoverASubjectThatAnotherReplicaAdds(t *testing.T) {
	t.Parallel()
	url := brokers.PrivateNATS(t, "").URL()
	stream := workStream(t, url, "a", "a", "b", "a", "b")
	source := positionSource(t, url, url)
	r := contract.Open(t, source, contract.Window)
	got := r.Take(3)
	r.Settle([]broker.Settlement{{Tag: got[0].Tag, Action: broker.NakWithDelay, Delay: time.Hour}})
	r.Ack(got[1:]...)
	r.End()
	savePosition(t, source)
	contract.Must(t, stream.DeleteConsumer(t.Context(), "test-read"))

	r = contract.Open(t, positionSource(t, url, url), 0)
	consumer, err := stream.Consumer(t.Context(), "test-read")
	contract.Must(t, err)
	wider := consumer.CachedInfo().Config
	wider.FilterSubject, wider.FilterSubjects = "", []string{"a", "b"}
	_, err = stream.UpdateConsumer(t.Context(), wider)
	contract.Must(t, err)
	r.Limit(contract.Window)
	if got := r.TakeAtLeast(2)[1].Sequence; got != 3 {
		t.Errorf("the second message to be routed is at sequence %d, want 3", got)
	}
}
