package setups

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func natsConfigDenying(subject string) string {
	return fmt.Sprintf("no_auth_user: test\nauthorization { users: [{user: test, password: test}, "+
		"{user: router, password: secret, permissions: {publish: {deny: [%q]}}}] }", subject)
}

// newRigDenying has a route from the stream IN, which holds three messages, to the stream OUT.
func newRigDenying(t *testing.T, subject string) *rig.Rig {
	r := rig.On(t, brokers.PrivateNATS(t, natsConfigDenying(subject)), brokers.NewVhost(t))
	r.Env = append(r.Env, "NATS_URL=nats://router:secret@"+r.NATS.Addr())
	r.CreateStream("IN", "in.>")
	r.CreateStream("OUT", "out.>")
	r.PublishNATS("in.a", rig.Messages("before", 3, 64))
	r.Routes(rig.Unmanaged + rig.Route("main", `{ broker = "nats", stream = "IN" }`, `{ broker = "nats", subject = "out.a" }`))
	return r
}

func TestARouteHoldsWhileNATSDeniesItsPullsOrAcks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ deny, named string }{
		"pulls": {"$JS.API.CONSUMER.MSG.NEXT.IN.>", "$JS.API.CONSUMER.MSG.NEXT.IN.router-main"},
		"acks":  {"$JS.ACK.IN.>", "$JS.ACK.IN.router-main.>"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRigDenying(t, c.deny)
			router := r.Start()
			router.WaitForLog("route holding", "route=main", "on=source", "cause=denied")
			if log := router.Log(); !strings.Contains(log, c.named) {
				t.Errorf("the log does not name %s:\n%s", c.named, log)
			}

			flowing := rig.CountLog(router.Log(), "route flowing", "route=main")
			rig.Must(t, r.NATS.Configure(natsConfigDenying("unused")))
			rig.Must(t, r.NATS.Process().Signal(syscall.SIGHUP))
			router.WaitForLogCount(flowing+1, "route flowing", "route=main")
			r.PublishNATS("in.a", rig.Messages("after", 3, 64))
			r.WaitForStream("OUT", 6)
			rig.Eventually(t, func() error {
				consumer, err := r.JetStream().Consumer(t.Context(), "IN", "router-main")
				if err == nil && consumer.CachedInfo().AckFloor.Stream != 6 {
					err = fmt.Errorf("the ack floor is %d", consumer.CachedInfo().AckFloor.Stream)
				}
				return err
			})
		})
	}
}

func TestAStoreThatMayNotBeCreatedKeepsNoRouteFromStarting(t *testing.T) {
	t.Parallel()
	r := newRigDenying(t, "$JS.API.STREAM.CREATE.>")
	router := r.Start("main")
	r.WaitForStream("OUT", 3)
	router.WaitForLog("the store is not ready", `detail=the store: creating stream "router_parked": NATS denies this user the subject `+
		`"$JS.API.STREAM.CREATE.router_parked": allow it in the user's publish permissions`)
}
