package policies

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestWhatIsRemovedFromTheMiddleOfAStreamIsReportedBeforeTheRouteReachesIt(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{MaxMsgsPerSubject: 20})
	r.route("", toBoundKeys, retryLate)
	router := r.Start("main")
	r.send("in.late", "waiting", 1) // it stays at the start of the stream
	router.WaitForLog("message retried")
	r.Output("pause", "main")
	router.WaitForLog("route paused")
	r.send("in.good", "evicted", 30)
	kept := r.send("in.good", "kept", 20)
	router.WaitForLog("incident", "kind=discarded")
	r.Output("resume", "main")
	r.endWith(router, kept)
	rig.Equal(t, "discarded", discardedFromStream(router), 30)
}

func TestEvictedRetriesOfAKilledRouterAreReportedAsAnEstimate(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{MaxMsgs: 20})
	r.route("", toBoundKeys, retryLate)
	first := r.Start("main")
	r.send("in.late", "waiting", 5)
	r.waitForPending(5)
	r.waitOut(3 * time.Second) // by then the server has each retry's delay
	first.Kill()
	second := r.Start("main")
	r.endWith(second, r.send("in.good", "kept", 20))
	rig.Contains(t, fmt.Sprint(streamIncidents("", second)), "removed about 5 messages")
}

func TestAnInterestOutputWhoseConsumerCanExpireIsARisk(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.route("", toOutStream)
	conf := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out"}, Retention: jetstream.InterestPolicy}
	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "OUT"))
	_, err := r.PutStream(conf).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "app", InactiveThreshold: time.Hour})
	rig.Must(t, err)
	rig.Contains(t, r.Command("check", "--live").Stdout, "unused for 1h0m0s", "nats consumer edit OUT app --inactive-threshold=-1s")
	conf.ConsumerLimits.InactiveThreshold = 2 * time.Hour
	r.PutStream(conf)
	rig.Contains(t, r.Command("check", "--live").Stdout, "any consumer that is unused for 2h0m0s", "consumer_limits")
}
