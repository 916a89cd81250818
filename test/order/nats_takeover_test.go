package order

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// writeRetryingRoute writes a route to an exchange that takes only in.new, so that in.late waits for a retry.
func (f *natsFixture) writeRetryingRoute(more ...string) {
	f.toQueue = true
	f.Bind("out", "amq.direct", "in.new")
	to := `{ broker = "rabbit", exchange = "amq.direct", hold = "output" }`
	f.Routes(rig.Brokers + rig.Route("main", f.source(), to, more...))
}

func TestNATSKeyWaitsForItsRetryAloneUntilItIsParked(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.New(t))
	f.from = natsNeverRedelivers
	f.writeRetryingRoute(natsOrderBy, "in_flight = 100", `retry = { attempts = 2, delays = ["1h"] }`)
	first := f.Start("main")
	rig.Equal(t, "max_ack_pending", f.Consumer("IN", f.consumer).Config.MaxAckPending, 100)
	f.publish("in.late", "stuck", 1, 1)
	// The stuck key takes nine tenths of the window, spread over more sequences than one step of a search.
	for range 9 {
		f.publish("in.new", "stuck", 10, 1)
		f.publish("in.new", "k", 600, 50)
	}
	f.waitForOutput(9 * 600)
	rig.Eventually(t, func() error {
		control, err := f.JetStream().KeyValue(t.Context(), "router_control")
		rig.Must(t, err)
		entry, err := control.Get(t.Context(), "lease.main.IN")
		rig.Must(t, err)
		var lease struct{ Unacked []int }
		rig.Must(t, json.Unmarshal(entry.Value(), &lease))
		if !slices.Contains(lease.Unacked, 1) {
			return fmt.Errorf("the lease lists %v", lease.Unacked)
		}
		return nil
	})
	rig.Equal(t, "messages that arrived", f.Queue("out").Messages, 9*600)
	first.Kill()

	// The next owner makes the last attempt.
	second := f.Start("main")
	rig.Equal(t, "the parked message", f.WaitForParked(1)[0].MessageID, "m-0")
	f.sent = f.sent[1:]
	f.finish(second)
}

func TestNATSReloadToOrderByTakesWaitingRetriesFirst(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.New(t))
	rig.Must(t, f.JetStream().DeleteStream(t.Context(), "IN"))
	f.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: jetstream.WorkQueuePolicy})
	const retry = `retry = { attempts = 5, delays = ["1h"] }`
	f.writeRetryingRoute(retry)
	router := f.Start("main")
	f.publish("in.late", "late", 300, 10)
	f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.Retrying != nil && *s.Retrying == 300 })
	f.Bind("out", "amq.direct", "in.late")
	f.writeRetryingRoute(retry, natsOrderBy, "in_flight = 20")
	// Until the reload each message has a key of its own, since nothing orders them.
	f.publish("in.new", "k", 2000, 1<<20)
	router.Reload()
	f.waitForOutput(2001)
	f.publish("in.new", "late", 500, 10)
	rig.Equal(t, "duplicates", f.finish(router), 0)
}

func TestNATSOrderAfterDelayedNaks(t *testing.T) {
	t.Parallel()
	natsTestDelayedNaks(t, 6000, 100)
}

// natsTestDelayedNaks starts a route on a consumer that has far more unacked messages than the window.
func natsTestDelayedNaks(t *testing.T, n, window int) {
	f := natsNew(t, rig.New(t))
	f.useNamed(jetstream.ConsumerConfig{AckWait: time.Hour, MaxAckPending: -1})
	f.Env = append(f.Env, "FAR_URL="+f.NATS.URL())
	f.writeRoutes(natsOrderBy, fmt.Sprint("in_flight = ", window))
	f.publish("in.new", "k", n+500, 50)
	for range n / 1000 {
		for _, msg := range f.take(1000) {
			rig.Must(t, msg.NakWithDelay(time.Hour))
		}
	}
	f.finish(f.Start("main"))
}

func TestNATSOtherClientsAreRefusedAtStartAndHoldTheRouteLater(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.New(t))
	f.useNamed(jetstream.ConsumerConfig{AckWait: time.Hour, MaxAckPending: -1})
	f.slowed()
	stop := f.compete()
	for _, command := range [][]string{{"check", "--live"}, {"run"}} {
		result := f.Command(command...)
		rig.Equal(t, "the command fails", result.Status != 0, true)
		rig.Contains(t, result.String(), "routes.main.order_by", "other clients pull")
	}
	stop()

	router := f.Start("main")
	f.Output("check", "--live")
	stop = f.compete()
	f.publish("in.new", "k", 600, 25)
	status := f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.State == "holding" })
	rig.Contains(t, status.Hold.Detail, "other clients pull")
	stop()
	f.finish(router)
}

func TestNATSConsumerThatDeliversOneAtATimeMayBeShared(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.New(t))
	f.useNamed(jetstream.ConsumerConfig{AckWait: time.Hour, MaxAckPending: 1})
	f.slowed().writeRoutes("ordered = true")
	stop := f.compete()
	f.Output("check", "--live")
	stop()
	f.publish("in.new", "k", 20, 1)
	f.take(1)
	f.finish(f.Start("main"))
}

func TestNATSTakeoverOnOtherSetups(t *testing.T) {
	t.Parallel()
	const accounts = `no_auth_user: data
		accounts {
			DATA { jetstream: enabled, users: [{ user: data }], exports: [
				{ service: "$JS.API.>", response_type: Stream }, { service: "$JS.ACK.>" }, { service: "$ROUTER.>" }, { service: "$KV.>" } ] }
			APP { users: [{ user: router, password: secret }], imports: [
				{ service: { account: DATA, subject: "$JS.API.>" }, to: "shared.API.>" }, { service: { account: DATA, subject: "$JS.ACK.>" } },
				{ service: { account: DATA, subject: "$ROUTER.>" } }, { service: { account: DATA, subject: "$KV.>" }, to: "shared.API.$KV.>" } ] }
		}`
	for name, start := range map[string]func(t *testing.T) (server *brokers.NATS, keys string){
		"domain": func(t *testing.T) (*brokers.NATS, string) {
			hub, leaf := brokers.PrivateNATSLeaf(t, "hub", "edge", "")
			return hub, fmt.Sprintf("url = %q\ndomain = 'hub'", leaf.URL())
		},
		"import": func(t *testing.T) (*brokers.NATS, string) {
			server := brokers.PrivateNATS(t, accounts)
			return server, fmt.Sprintf("url = 'nats://router:secret@%s'\napi_prefix = 'shared.API'", server.Addr())
		},
		"account limit": func(t *testing.T) (*brokers.NATS, string) {
			server := brokers.PrivateNATS(t, "no_auth_user: test\naccounts { APP { jetstream { max_ack_pending: 50 }, users: [{ user: test }] } }")
			return server, fmt.Sprintf("url = %q", server.URL())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, keys := start(t)
			f := natsNew(t, rig.On(t, server, brokers.NewVhost(t)))
			f.toQueue, f.from = true, natsNeverRedelivers
			f.slowed().Routes("[brokers.nats]\n" + keys + "\n" + rig.FarBroker + rig.Route("main", f.source(), rig.ToFarQueue, natsOrderBy, "in_flight = 200"))
			first := f.Start("main")
			f.startFlow()
			first.Kill()
			f.finish(f.Start("main"))
		})
	}
}

func TestNATSLastDeliveryThatCannotWaitForItsTurnIsParked(t *testing.T) {
	t.Parallel()
	f := natsNew(t, rig.New(t))
	f.useNamed(jetstream.ConsumerConfig{AckWait: time.Hour, MaxAckPending: -1, MaxDeliver: 2})
	f.Env = append(f.Env, "FAR_URL="+f.NATS.URL())
	f.writeRoutes(natsOrderBy, "in_flight = 10", "retry = { attempts = 1 }")
	f.publish("in.new", "k", 100, 5)
	f.take(100)
	router := f.Start("main")
	f.waitUntilAcked()
	router.Stop()
	ended := f.ReadStream("OUT")
	for _, parked := range f.Parked() {
		rig.Equal(t, "reason", parked.Reason, "delivery_limit")
		ended = append(ended, rig.Message{ID: parked.MessageID})
	}
	rig.Equal(t, "messages that arrived or were parked", len(ended), len(f.sent))
}
