package policies

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// newAttemptsRig retries every message until the queue "out" is bound to amq.direct by "out".
func newAttemptsRig(t *testing.T, settings string) *rig.Rig {
	r := rig.New(t)
	r.CreateStream("IN", "in")
	r.DeclareQueue("out", nil)
	r.Routes(rig.Unmanaged + `
		[routes.main]
		from = { broker = "nats", stream = "IN" }
		to.out = { broker = "rabbit", exchange = "amq.direct", key = "out" }
		` + settings)
	return r
}

func TestAStopLeavesNoAttemptsOfDeliveredMessages(t *testing.T) {
	t.Parallel()
	r := newAttemptsRig(t, "in_flight = 64\n"+`retry = { attempts = 1000, delays = ["3s"] }`)
	router := r.Start("main")
	sent := rig.Messages("m", 3000, 16)
	r.PublishNATS("in", sent)
	r.WaitForStream("router_attempts", len(sent))
	r.Bind("out", "amq.direct", "out")
	r.WaitForQueue("out", len(sent))
	router.Stop()
	rig.Equal(t, "entries", r.StreamLength("router_attempts"), 0)
}

func TestAttemptsLeftByAnEarlierRouterAreDeleted(t *testing.T) {
	t.Parallel()
	r := newAttemptsRig(t, "")
	r.PutStream(jetstream.StreamConfig{Name: "router_attempts", Subjects: []string{"$ROUTER.router.attempts.>"}, MaxMsgsPerSubject: 1})
	left := rig.Messages("left", 200, 16)
	for i := range left {
		left[i].Subject = fmt.Sprintf("$ROUTER.router.attempts.main.%032x", i)
		left[i].Body = []byte(`{"version":1,"identity":"00","attempts":1}`)
	}
	left[0].Body = []byte(`{"version":2}`)
	left[1].Subject = "$ROUTER.router.attempts.other.00"
	r.PublishNATS("", left)
	r.Start("main")
	rig.Eventually(t, func() error {
		if n := r.StreamLength("router_attempts"); n != 2 {
			return fmt.Errorf("%d entries, want the one of a newer format and the one of another route", n)
		}
		return nil
	})
}

func TestAttemptsOutlastADelayLongerThanTheStreamsMaxAge(t *testing.T) {
	t.Parallel()
	r := newAttemptsRig(t, `retry = { attempts = 2, delays = ["13s"] }`)
	r.PutStream(jetstream.StreamConfig{
		Name: "router_attempts", Subjects: []string{"$ROUTER.router.attempts.>"}, MaxMsgsPerSubject: 1, MaxAge: 12 * time.Second,
	})
	r.Start("main")
	r.PublishNATS("in", rig.Messages("m", 1, 16))
	r.WaitForStream("router_parked", 1)
	rig.Equal(t, "attempts", r.Parked()[0].Attempts, 2)
}
