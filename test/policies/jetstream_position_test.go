package policies

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

var shortLivedConsumers = jetstream.StreamConsumerLimits{InactiveThreshold: 3 * time.Second, MaxAckPending: 5}

func TestARouteGoesOnAfterItsConsumerExpired(t *testing.T) {
	t.Parallel()
	for name, from := range map[string]string{"all": "", "new": `, start = "new"`} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, jetstream.StreamConfig{ConsumerLimits: shortLivedConsumers})
			old := r.send("in.good", "old", 5)
			if name == "new" {
				old = nil
			}
			r.route(from, toOutQueue)
			first := r.Start("main")
			before := r.send("in.good", "before", 20)
			r.WaitForQueue("out", len(old)+20)
			first.Stop()
			meanwhile := r.send("in.good", "meanwhile", 20)
			r.waitForNoConsumer("router-main")
			second := r.Start("main")
			r.endWith(second, old, before, meanwhile)
			incidents := streamIncidents("", first, second)
			if len(incidents) != 1 || incidents[0].Kind != "deleted" {
				t.Fatalf("incidents: %+v", incidents)
			}
			rig.Contains(t, incidents[0].Detail, `consumer "router-main"`, "sequence 26")
		})
	}
}

func TestStartNewIsSavedBeforeTheRouteFlows(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.send("in.good", "old", 5)
	r.route(`, start = "new"`, toOutQueue)
	r.Start("main").Kill()
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	meanwhile := r.send("in.good", "meanwhile", 20)
	r.endWith(r.Start("main"), meanwhile)
}

func TestANewConsumerBringsWaitingRetriesAndRepeatsNothing(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.route(`, subjects = ["in.good", "in.late"]`, toBoundKeys, retryLate)
	first := r.Start("main")
	late := r.send("in.late", "late", 3)
	r.send("in.other", "other", 3)
	good := r.send("in.good", "good", 20)
	r.WaitForQueue("out", 20)
	first.Stop()
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	r.Bind("out", "amq.direct", "in.late")
	r.endWith(r.Start("main"), late, good)
}

func TestReplicasShareThePosition(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.route(`, start = "new"`, toOutQueue)
	first, second := r.Start("main"), r.Start("main")
	before := r.send("in.good", "before", 200)
	r.waitForPending(0)
	first.Stop()
	later := r.send("in.good", "later", 20)
	r.waitForPending(0)
	second.Stop()
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	meanwhile := r.send("in.good", "meanwhile", 20)
	third, fourth := r.Start(), r.Start("main")
	third.WaitForLog("route flowing")
	r.waitForPending(0)
	third.Stop()
	r.endWith(fourth, before, later, meanwhile)
	rig.Equal(t, "incidents", len(streamIncidents("", first, second, third, fourth)), 1)
}

func TestAStreamThatWasMadeAgainIsReadFromItsStart(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.route(`, start = "new"`, toOutQueue)
	first := r.Start("main")
	before := r.send("in.good", "before", 10)
	r.WaitForQueue("out", 10)
	first.Stop()
	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "IN"))
	r.putSource(jetstream.StreamConfig{})
	after := r.send("in.good", "after", 20)
	second := r.Start("main")
	second.WaitForLog("incident", "kind=deleted")
	r.endWith(second, before, after)
	rig.Contains(t, streamIncidents("deleted", second)[0].Detail, `stream "IN" was deleted`)
}

func TestDeletingTheConsumerAndItsPositionStartsOver(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.route(`, start = "new"`, toOutQueue)
	r.Start("main").Stop()
	r.send("in.good", "unwanted", 20)
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	bucket, err := r.JetStream().KeyValue(t.Context(), "router_control")
	rig.Must(t, err)
	rig.Must(t, bucket.Delete(t.Context(), "position.main.IN"))
	router := r.Start("main")
	r.endWith(router, r.send("in.good", "wanted", 1))
}

func TestAConsumerDeletedDuringAPauseIsMadeAgain(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	r.route(`, start = "new"`, toOutQueue)
	router := r.Start("main")
	r.Output("pause", "main")
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	sent := r.send("in.good", "m", 20)
	router.WaitForLog("incident", "kind=deleted", "route=main")
	r.Output("resume", "main")
	r.endWith(router, sent)
}

// createBusyConsumer pulls from a new consumer until release, so that it cannot expire while a router starts.
func (r *streamRig) createBusyConsumer(conf jetstream.ConsumerConfig) (release func()) {
	r.t.Helper()
	consumer, err := r.in.CreateConsumer(r.t.Context(), conf)
	rig.Must(r.t, err)
	pulling, err := consumer.Consume(func(jetstream.Msg) {})
	rig.Must(r.t, err)
	r.t.Cleanup(pulling.Stop)
	return func() {
		closed := pulling.Closed()
		pulling.Stop()
		<-closed
	}
}

// An interest stream deletes the messages of a consumer that expires.
func TestAConsumerOutlastsItsInactiveThresholdWhileARouterRuns(t *testing.T) {
	t.Parallel()
	for name, from := range map[string]string{"own": "", "bound": `, consumer = "theirs"`} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, jetstream.StreamConfig{Retention: jetstream.InterestPolicy, ConsumerLimits: shortLivedConsumers})
			release := func() {}
			if name == "bound" {
				release = r.createBusyConsumer(jetstream.ConsumerConfig{Durable: "theirs", MaxDeliver: 20})
			}
			r.route(from, toOutStream)
			router := r.Start("main")
			release()
			r.Output("pause", "main")
			sent := r.send("in.good", "m", 20)
			r.waitOut(5 * time.Second)
			empty := r.fillOutput()
			r.Output("resume", "main")
			router.WaitForLog("route holding")
			r.waitOut(5 * time.Second)
			empty()
			r.WaitForStream("OUT", 20)
			router.Stop()
			rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
			rig.Equal(t, "incidents", streamIncidents("", router), nil)
		})
	}
}

func TestAnInterestStreamsLossWithItsConsumerIsReported(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{Retention: jetstream.InterestPolicy})
	r.route("", toOutQueue)
	r.Start("main").Stop()
	r.send("in.good", "m", 20)
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	r.waitForEmptySource()
	r.Start("main").WaitForLog("incident", "kind=discarded", "messages=20")
}

func TestConsumerLimitsStopNeitherRetriesNorAReplay(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{ConsumerLimits: shortLivedConsumers})
	r.route("", toBoundKeys, retryLate)
	router := r.Start("main")
	r.send("in.late", "late", 10)
	good := r.send("in.good", "good", 20)
	r.endWith(router, good)
	r.Output("replay", "main", "--from-seq", "11")
	rig.ExactlyOnce(t, good, r.DrainQueue("out"))
}

func TestDeadLettersOfAStreamWithConsumerLimits(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{ConsumerLimits: shortLivedConsumers})
	r.route(`, dead_letters_of = "app"`, toOutQueue)
	r.Start("main")
	r.terminate(r.send("in.good", "m", 3))
	r.WaitForParked(3)
}

// terminate has the application's consumer give up on each message.
func (r *streamRig) terminate(messages []rig.Message) {
	r.t.Helper()
	app, err := r.in.CreateConsumer(r.t.Context(), jetstream.ConsumerConfig{Durable: "app"})
	rig.Must(r.t, err)
	for range messages {
		msg, err := app.Next()
		rig.Must(r.t, err)
		rig.Must(r.t, msg.Term())
	}
}

// runFix runs the command that an incident gives, as a shell would.
func (r *streamRig) runFix(incident streamIncident) {
	r.t.Helper()
	command, quoted, hasQuoted := strings.Cut(incident.Fix, "'")
	words := strings.Fields(command)
	if hasQuoted {
		words = append(words, strings.TrimSuffix(quoted, "'"))
	}
	if len(words) < 2 || words[0] != "router" {
		r.t.Fatalf("the fix is no command: %+v", incident)
	}
	r.Output(words[1:]...)
}

func TestMessagesPassedOverUnderAWrongFilterCanBeReplayed(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"reload", "restart"} {
		t.Run(how, func(t *testing.T) {
			r := newStreamRig(t, jetstream.StreamConfig{})
			var routers []*rig.Router
			apply := func(filter string) *rig.Router {
				r.route(fmt.Sprintf(`, subjects = ["in.audit.*", %q]`, filter), toOutQueue)
				if len(routers) > 0 && how == "reload" {
					routers[0].Signal(syscall.SIGHUP)
				} else {
					routers = append(routers, r.Start("main"))
				}
				r.waitForConsumer("updated", func(c *jetstream.ConsumerInfo) bool { return slices.Contains(c.Config.FilterSubjects, filter) })
				return routers[len(routers)-1]
			}
			var sent []rig.Message
			flow := func(router *rig.Router, prefix string) {
				sent = slices.Concat(sent, r.send("in.orders", prefix, 50), r.send("in.audit.x", prefix+"-audit", 2), r.send("in.orders", prefix+"-tail", 5))
				r.waitForPending(0)
				r.waitOut(2 * time.Second) // a pull moves the consumer past what it does not match
				if how == "restart" {
					router.Stop()
				}
			}
			flow(apply("in.orders"), "right")
			flow(apply("in.ordres"), "wrong")
			flow(apply("in.odrers"), "worse")
			if how == "restart" { // these wait for the consumer, and must not be replayed as well
				sent = append(sent, r.send("in.orders", "stopped", 7)...)
			}
			router := apply("in.orders")
			rig.Eventually(t, func() error {
				if incidents := streamIncidents("", routers...); len(incidents) != 2 {
					return fmt.Errorf("incidents: %+v", incidents)
				}
				return nil
			})
			// Messages that come just as one wrong filter replaces the other may count under either.
			skipped := 0
			for _, incident := range streamIncidents("skipped", routers...) {
				skipped += incident.Messages
				r.runFix(incident)
			}
			rig.Equal(t, "skipped messages", skipped, 2*55)
			r.endWith(router, sent)
		})
	}
}

func TestABoundConsumerThatWasMadeAgainFurtherOnIsReported(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	create := func() {
		_, err := r.in.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "router-main", DeliverPolicy: jetstream.DeliverNewPolicy})
		rig.Must(t, err)
	}
	create()
	r.route(`, consumer = "router-main"`, toOutQueue)
	r.Start("main").Stop()
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	sent := r.send("in.good", "m", 20)
	create()
	router := r.Start("main")
	router.WaitForLog("incident", "kind=deleted")
	router.WaitForLog("incident", "kind=skipped", "messages=20")
	r.runFix(streamIncidents("skipped", router)[0])
	r.endWith(router, sent)
}

// newStreamRigWithStore keeps the store on a server of its own, which the test can stop.
func newStreamRigWithStore(t *testing.T) (*streamRig, *brokers.NATS) {
	t.Helper()
	r, store := newStreamRig(t, jetstream.StreamConfig{}), brokers.PrivateNATS(t, "")
	r.route(`, start = "new"`, toOutQueue, "[store]", `broker = "store"`, "[brokers.store]", fmt.Sprintf("url = %q", store.URL()))
	return r, store
}

func TestAConsumerIsMadeAgainWhileTheStoreIsDown(t *testing.T) {
	r, store := newStreamRigWithStore(t)
	router := r.Start("main")
	rig.Must(t, store.Stop())
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	sent := r.send("in.good", "m", 20)
	router.WaitForLog("incident", "kind=deleted", "route=main")
	r.endWith(router, sent)
}

func TestAStartWithoutTheStoreDoesNotGuessThePosition(t *testing.T) {
	r, store := newStreamRigWithStore(t)
	r.Start("main").Stop()
	rig.Must(t, store.Stop())
	rig.Must(t, r.in.DeleteConsumer(t.Context(), "router-main"))
	sent := r.send("in.good", "m", 20)
	router := r.Start()
	router.WaitForLog("route waiting")
	rig.Must(t, store.Start())
	router.WaitForLog("route flowing")
	r.endWith(router, sent)
}

// The server cannot copy from a stream that has such limits.
func TestAdvisoriesThatConsumerLimitsKeepBackAreReported(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{})
	events := jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.>"}, ConsumerLimits: shortLivedConsumers}
	r.PutStream(events)
	r.route(`, dead_letters_of = "app"`, toOutQueue)
	router := r.Start("main")
	r.terminate(r.send("in.good", "m", 3))
	router.WaitForLog("incident", "kind=skipped", "route=main")
	events.ConsumerLimits = jetstream.StreamConsumerLimits{}
	r.PutStream(events)
	r.WaitForParked(3)
}
