package control

import (
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestPauseWaitsForEveryReplicaAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.FarBroker+rig.Route("main", queue("in"), rig.ToFarQueue, "in_flight = 8"))
	slow, link := startVia(t, r, "FAR_URL", "main")
	quick := r.Start("main")
	link.Delay(links.FromBroker, 1500*time.Millisecond)
	sent := rig.Messages("early", 200, 64)
	r.PublishQueue("in", sent)
	r.WaitForQueue("out", 1)
	rig.Contains(t, r.Output("pause", "main"), "is paused, on 2 replicas")
	for _, replica := range []*rig.Router{slow, quick} {
		rig.Equal(t, "routes stopped when pause returned", rig.CountLog(replica.Log(), "route stopped"), 1)
	}
	rig.Equal(t, "consumers", r.Queue("in").Consumers, 0)
	link.Restore()

	late := rig.Messages("late", 20, 64)
	r.PublishQueue("in", late)
	slow.Stop()
	quick.Stop()
	restarted := r.Start()
	restarted.WaitForLog("route paused")
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.State == "paused" && s.Replicas == 1 && s.Backlog >= len(late) })
	rig.Equal(t, "consumers after a restart", r.Queue("in").Consumers, 0)
	var left []rig.Message
	for ch := r.Channel(); ; {
		d, ok, err := ch.Get("in", true)
		rig.Must(t, err)
		if !ok {
			break
		}
		left = append(left, rig.FromAMQP(&d))
		if d.Redelivered {
			t.Errorf("%s has used up a delivery: %v", d.MessageId, d.Headers)
		}
	}

	for i := range left {
		left[i].Subject = ""
	}
	r.PublishQueue("in", left)
	rig.Contains(t, r.Output("resume", "main"), "is resumed, on 1 replica")
	r.WaitForQueue("out", len(sent)+len(late))
	restarted.Stop()
	rig.ExactlyOnce(t, append(sent, late...), r.DrainQueue("out"))
}

func TestPausesUnderLoadRepeatNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Route("main", stream("in"), queue("out"), "in_flight = 4"))
	router := r.Start("main")
	var sent []rig.Message
	for i := range 4 {
		batch := rig.Messages(fmt.Sprint(i), 300, 64)
		r.PublishNATS("in.new", batch)
		sent = append(sent, batch...)
		r.Output("pause", "main")
		consumer, err := r.JetStream().Consumer(t.Context(), "in", "router-main")
		rig.Must(t, err)
		rig.Equal(t, "pulls that wait on a paused route", consumer.CachedInfo().NumWaiting, 0)
		r.Output("resume", "main")
	}
	r.WaitForQueue("out", len(sent))
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

func TestPauseWaitsForAReplicaWhoseReportHasExpired(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Route("main", queue("in"), queue("out")))
	cutOff, link := startVia(t, r, "NATS_URL", "main")
	near := r.Start("main")
	link.Cut()
	reports := r.Stream("KV_router_status")
	rig.Must(t, reports.Purge(t.Context())) // as an outage of 15 s does

	pause := r.Background("pause", "main")
	near.WaitForLog("route paused")
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.State == "paused" })
	link.Restore()
	rig.Equal(t, "exit status", pause.Wait(), 0)
	rig.Contains(t, pause.Log(), "on 2 replicas")
	rig.Equal(t, "routes stopped when pause returned", rig.CountLog(cutOff.Log(), "route stopped"), 1)
}

func TestStoredSamplesOpenAndADeadReplicaIsWaitedForOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Route("main", queue("in"), queue("out"))+rig.Route("other", queue("in2"), queue("out")))
	r.Output("resume", "main") // makes the bucket
	for _, key := range []string{"routes", "replicas"} {
		sample, err := os.ReadFile("../../engine/cluster/testdata/v1/" + key + ".json")
		rig.Must(t, err)
		_, err = r.JetStream().Publish(t.Context(), "$KV.router_control."+key, sample)
		rig.Must(t, err)
	}
	r.Start("other").WaitForLog("route paused", "route=main", "by=ops@host (pid 7)")
	rig.Equal(t, "paused by", r.Status()["main"].PausedBy, "ops@host (pid 7)")

	first := r.Command("pause", "other")
	rig.Equal(t, "exit status", first.Status, 1)
	rig.Contains(t, first.Stderr, "replica router@gone (pid 9) has been silent", "may still run on router@gone (pid 9)")
	rig.Equal(t, "the next order", r.Command("resume", "other"), rig.Result{Stdout: "route other is resumed, on 1 replica\n"})

	const newer = `{"version":2}`
	_, err := r.JetStream().Publish(t.Context(), "$KV.router_control.routes", []byte(newer))
	rig.Must(t, err)
	refused := r.Command("resume", "main")
	rig.Equal(t, "exit status with a newer format", refused.Status, 1)
	rig.Contains(t, refused.Stderr, "paused routes", "version 2")
	bucket, err := r.JetStream().KeyValue(t.Context(), "router_control")
	rig.Must(t, err)
	entry, err := bucket.Get(t.Context(), "routes")
	rig.Must(t, err)
	rig.Equal(t, "the newer value", string(entry.Value()), newer)
}

func TestResumeEndsAHalt(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.HTTP+rig.Route("main", queue("in"), queue("out")))
	web := r.Listen()
	// The queue has a delivery limit, and the link breaks during each delivery.
	r.CreateQueue("in")
	sent := rig.Messages("m", 10, 64<<10)
	r.PublishQueue("in", sent)
	link := r.LinkRabbit("AMQP_URL")
	link.BreakAfter(links.FromBroker, 32<<10)
	router := r.Start()
	halted := r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.State == "halted" })
	rig.Contains(t, halted.Hold.Detail, "was lost")
	rig.Contains(t, r.Output("status"), "router resume main")
	web.WaitFor(t, "/readyz", http.StatusServiceUnavailable, "route main is halted")

	link.Cut()
	link.Restore()
	r.Output("resume", "main")
	r.WaitForQueue("out", len(sent))
	web.WaitFor(t, "/readyz", http.StatusOK)
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

func TestRoutingWithoutNATSGoesOnWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.HTTP+rig.Route("main", queue("in"), queue("out"))+rig.Route("held", queue("in2"), queue("out")))
	web := r.Listen()
	router := r.Start("main", "held")
	r.Output("pause", "held")
	rig.Must(t, r.NATS.Stop())
	web.WaitFor(t, "/metrics", http.StatusOK, "router_store_up 0")
	sent := rig.Messages("m", 100, 64)
	r.PublishQueue("in", sent)
	r.WaitForQueue("out", len(sent))
	web.WaitFor(t, "/readyz", http.StatusOK)
	rig.Equal(t, "exit status of pause", r.Command("pause", "main").Status, 1)

	lateWeb := r.Listen()
	late := r.Start()
	lateWeb.WaitFor(t, "/readyz", http.StatusServiceUnavailable, "route main is waiting", "route held is waiting")
	rig.Equal(t, "consumers of the route that runs", r.Queue("in").Consumers, 1)
	rig.Must(t, r.NATS.Start())
	late.WaitForLog("route flowing", "route=main")
	lateWeb.WaitFor(t, "/readyz", http.StatusOK)
	rig.Equal(t, "consumers of the paused route", r.Queue("in2").Consumers, 0)
	router.Stop()
	late.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

func TestResumeOfARouteThatIsRefusedEndsNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Route("main", `{ broker = "nats", stream = "in" }`, queue("out"))+rig.Route("other", queue("in"), queue("out")))
	conf := jetstream.StreamConfig{Name: "in", Subjects: []string{"in.>"}}
	_, err := r.JetStream().CreateStream(t.Context(), conf)
	rig.Must(t, err)
	r.Output("pause", "main")
	router := r.Start("other")
	router.WaitForLog("route paused")
	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "in"))
	r.Output("resume", "main")
	router.WaitForLog("route refused", "route=main")
	_, err = r.JetStream().CreateStream(t.Context(), conf)
	rig.Must(t, err)
	router.WaitForLog("route flowing", "route=main")
}
