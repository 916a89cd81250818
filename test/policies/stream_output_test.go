package policies

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

const streamToStream = `
[routes.main]
from = { broker = "nats", stream = "IN", subjects = ["in.>"], create = true }
retry = { attempts = 2, delays = ["50ms"] }
to.out = { broker = "nats", stream = "OUT", subject = "out.{subject.2}", hold = "output" }
`

func TestInterestStreamWithATransformKeepsEveryMessage(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	out := r.PutStream(jetstream.StreamConfig{
		Name: "OUT", Subjects: []string{"out.*"}, Retention: jetstream.InterestPolicy,
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "out.*", Destination: "stored.{{wildcard(1)}}"},
	})
	consume := func(name string) {
		_, err := out.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: name, FilterSubject: "stored." + name})
		rig.Must(t, err)
	}
	consume("wanted")
	r.Routes(rig.Unmanaged + streamToStream)
	router := r.Start("main")
	r.PublishNATS("in.wanted", rig.Messages("wanted", 1, 0))
	r.WaitForStream("OUT", 1)
	r.PublishNATS("in.later", rig.Messages("later", 5, 0))
	router.WaitForLog("route holding", "on=out", "cause=unfit")
	consume("later")
	r.WaitForStream("OUT", 6)
	router.Stop()
	rig.Equal(t, "parked", len(r.Parked()), 0)
}

func TestFullSubjectFailsAloneAndFullStreamHolds(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	out := jetstream.StreamConfig{
		Name: "OUT", Subjects: []string{"out.*"}, MaxMsgs: 3, MaxMsgsPerSubject: 2, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
	}
	r.PutStream(out)
	r.Routes(rig.Unmanaged + streamToStream)
	router := r.Start("main")
	r.PublishNATS("in.full", rig.Messages("fits", 2, 0))
	r.WaitForStream("OUT", 2)
	r.PublishNATS("in.full", rig.Messages("extra", 1, 0))
	parked := r.WaitForParked(1)
	rig.Equal(t, "parked", []string{parked[0].MessageID, parked[0].Reason}, []string{"extra-0", "unroutable"})
	rig.Contains(t, parked[0].Detail, "max_msgs_per_subject")

	r.PublishNATS("in.other", rig.Messages("other", 2, 0))
	router.WaitForLog("route holding", "on=out", "cause=nacked")
	out.MaxMsgs = -1
	r.PutStream(out)
	r.WaitForStream("OUT", 4)
	router.Stop()
	rig.Equal(t, "parked", len(r.Parked()), 1)
}
