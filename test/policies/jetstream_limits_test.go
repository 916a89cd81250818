package policies

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestARetryThatWouldComeAfterItsMessageExpiresIsParked(t *testing.T) {
	t.Parallel()
	t.Run("max_age", func(t *testing.T) {
		r := newStreamRig(t, jetstream.StreamConfig{MaxAge: 30 * time.Minute})
		r.route("", toBoundKeys, retryLate)
		r.Start("main")
		r.send("in.late", "m", 100)
		r.WaitForParked(100)
	})
	t.Run("max_age set later", func(t *testing.T) {
		r := newStreamRig(t, jetstream.StreamConfig{})
		r.route("", toBoundKeys, retryLate)
		r.Start("main")
		r.send("in.late", "waiting", 10)
		r.waitForPending(10)
		r.putSource(jetstream.StreamConfig{MaxAge: 30 * time.Minute})
		probes := 0
		rig.Eventually(t, func() error {
			probes++
			r.send("in.late", fmt.Sprint("probe", probes), 1)
			if len(r.Parked()) == 0 {
				return fmt.Errorf("none of %d is parked", probes)
			}
			return nil
		})
	})
	t.Run("a message's own TTL", func(t *testing.T) {
		r := newStreamRig(t, jetstream.StreamConfig{AllowMsgTTL: true, MaxAge: 24 * time.Hour})
		r.route("", toBoundKeys, retryLate)
		r.Start("main")
		for _, ttl := range []string{"never", "5h", "30m", "1800"} {
			_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "in.late", Header: nats.Header{"Nats-TTL": {ttl}, "Nats-Msg-Id": {ttl}}})
			rig.Must(t, err)
		}
		r.waitForPending(2)
		parked := map[string]bool{}
		for _, p := range r.Parked() {
			parked[p.MessageID] = true
		}
		rig.Equal(t, "parked", parked, map[string]bool{"30m": true, "1800": true})
	})
}

func TestARetryThatItsStreamEvictsIsParked(t *testing.T) {
	t.Parallel()
	for name, conf := range map[string]jetstream.StreamConfig{"max_msgs": {MaxMsgs: 10}, "max_msgs_per_subject": {MaxMsgsPerSubject: 10}} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, conf)
			r.send("in.other", "other", 1)
			r.route(`, subjects = ["in.late"]`, toBoundKeys, retryLate)
			router := r.Start("main")
			r.send("in.late", "evicted", 10)
			r.waitForPending(10)
			r.send("in.late", "kept", 10)
			for _, p := range r.WaitForParked(10) {
				rig.Contains(t, p.MessageID, "evicted")
			}
			router.Stop()
			rig.Equal(t, "incidents", streamIncidents("", router), nil)
		})
	}
}

func TestWhatExpiresDuringAHoldIsReported(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"delivered", "stopped", "killed"} {
		t.Run(end, func(t *testing.T) {
			r := newStreamRig(t, jetstream.StreamConfig{MaxAge: 5 * time.Second})
			empty := r.fillOutput()
			r.route("", toOutStream, "in_flight = 10", `drain_timeout = "1s"`)
			routers := []*rig.Router{r.Start("main")}
			r.send("in.good", "m", 500)
			r.waitForEmptySource()
			routers[0].WaitForLog("incident", "kind=discarded")
			switch end {
			case "stopped":
				routers[0].Stop()
			case "killed":
				r.waitOut(5 * time.Second) // it saves every 2 s how many messages it alone still has
				routers[0].Kill()
			}
			if end != "delivered" {
				routers = append(routers, r.Start("main"))
			}
			empty()
			accounted := func() error {
				if arrived, discarded := len(r.ReadStream("OUT")), discardedFromStream(routers...); arrived+discarded != 500 {
					return fmt.Errorf("%d arrived, and %d were reported", arrived, discarded)
				}
				return nil
			}
			rig.Eventually(t, accounted)
			routers[len(routers)-1].Stop()
			rig.Must(t, accounted())
		})
	}
}

func TestWhatIsPurgedDuringAPauseIsReportedByOneReplica(t *testing.T) {
	t.Parallel()
	for name, from := range map[string]string{"unfiltered": "", "filtered": `, subjects = ["in.good"]`} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, jetstream.StreamConfig{})
			r.route(from, toOutQueue)
			first, second := r.Start("main"), r.Start("main")
			r.Output("pause", "main")
			r.send("in.good", "m", 30)
			r.waitOut(5 * time.Second) // under a filter the router must have seen that they were its own
			rig.Must(t, r.in.Purge(t.Context()))
			r.waitOut(3 * time.Second)
			first.Stop()
			second.Stop()
			rig.Equal(t, "discarded", discardedFromStream(first, second), 30)
		})
	}
}

func TestWhatIsDiscardedWhileTheRouterIsStoppedIsReportedOnce(t *testing.T) {
	t.Parallel()
	for name, from := range map[string]string{"30 messages": "", "up to 30 messages": `, subjects = ["in.good", "in.late"]`} {
		t.Run(name, func(t *testing.T) {
			r := newStreamRig(t, jetstream.StreamConfig{MaxMsgs: 20})
			r.route(from, toBoundKeys, retryLate)
			first := r.Start("main")
			r.send("in.late", "waiting", 5)
			first.WaitForLog("message retried")
			r.waitForPending(5)
			first.Stop()
			r.send("in.good", "evicted", 25)
			kept := r.send("in.good", "kept", 20)
			second := r.Start("main")
			r.endWith(second, kept)
			third := r.Start("main")
			third.Stop()
			incidents := streamIncidents("", first, second, third)
			if len(incidents) != 1 || incidents[0].Messages != 30 {
				t.Fatalf("incidents: %+v", incidents)
			}
			rig.Contains(t, incidents[0].Detail, "removed "+name)
		})
	}
}

func TestNormalFlowRaisesNoIncident(t *testing.T) {
	t.Parallel()
	for name, conf := range map[string]jetstream.StreamConfig{
		"work queue": {Retention: jetstream.WorkQueuePolicy},
		"interest":   {Retention: jetstream.InterestPolicy},
		"max_age":    {MaxAge: 5 * time.Second},
	} {
		for kind, from := range map[string]string{"unfiltered": "", "filtered": `, subjects = ["in.good"]`} {
			t.Run(name+" "+kind, func(t *testing.T) {
				r := newStreamRig(t, conf)
				r.route(from, toOutStream)
				first, second := r.Start("main"), r.Start("main")
				for round := range 4 {
					r.send("in.good", fmt.Sprint("good", round), 200)
					r.send("in.other", fmt.Sprint("other", round), 50)
					r.waitOut(time.Second)
				}
				r.waitForPending(0)
				first.Stop()
				r.Output("pause", "main")
				if conf.MaxAge > 0 {
					r.waitForEmptySource()
				}
				second.Stop()
				third := r.Start()
				third.WaitForLog("route paused")
				third.Stop()
				rig.Equal(t, "incidents", streamIncidents("", first, second, third), nil)
			})
		}
	}
}

func TestADeadLetterWhoseRetryWouldComeTooLateIsParkedWithItsBody(t *testing.T) {
	r := newStreamRig(t, jetstream.StreamConfig{MaxAge: 30 * time.Minute})
	r.AddGuest("guests/examples/policy")
	r.route(`, dead_letters_of = "app"`, toOutQueue, retryLate, `dead_letter_policy = "policy"`,
		"[guests.policy]", `file = "guests/policy.wasm"`, `config = { retry = ["consumer_exhausted"] }`)
	r.Start("main")
	sent := r.send("in.good", "m", 1)
	r.terminate(sent)
	rig.Equal(t, "body", r.Show(r.WaitForParked(1)[0], "--body"), string(sent[0].Body))
}
