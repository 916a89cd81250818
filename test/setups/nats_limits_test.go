package setups

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

func (s natsSetup) checkFails(t *testing.T, parts ...string) {
	t.Helper()
	result := s.Command("check", "--live")
	if result.Status == 0 {
		t.Fatalf("the check passed: %s", result)
	}
	rig.Contains(t, result.String(), parts...)
}

func TestAStoreAtItsMaxBytesHoldsAndEvictsNothing(t *testing.T) {
	t.Parallel()
	const maxBytes = 3 << 19
	for name, messages := range map[string][]rig.Message{
		"router_parked":     rig.Messages("small", 20, 100<<10),
		"OBJ_router_bodies": rig.Messages("large", 2, 1<<20-100),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := brokers.PrivateNATS(t, "")
			s := newNATSSetup(t, server, server.URL())
			s.CreateQueue("out")
			s.Bind("out", "amq.topic", "in.good")
			s.writeRoutes("[store]\nmax_bytes = '1536KiB'")
			s.Start("down")
			// Two large bodies at once could each take half of the room.
			s.PublishNATS("in.bad", messages[:1])
			s.WaitForParked(1)
			s.PublishNATS("in.bad", messages[1:])
			s.WaitForStatus("down", func(status rig.RouteStatus) bool { return strings.Contains(status.Hold.Detail, "the store is full") })
			rig.Equal(t, "max_bytes", s.Stream(name).CachedInfo().Config.MaxBytes, maxBytes)
			rig.Contains(t, s.Command("status").String(), `stream "`+name+`" has reached its max_bytes`)

			// The first redrive makes room, so that the waiting messages can be parked in their turn.
			s.Bind("out", "amq.topic", "in.bad")
			rig.Eventually(t, func() error {
				s.Output("redrive", "--route", "down")
				if arrived := s.Queue("out").Messages; arrived < len(messages) {
					return fmt.Errorf("%d of %d messages have arrived", arrived, len(messages))
				}
				return nil
			})
			rig.ExactlyOnce(t, messages, s.DrainQueue("out"))

			s.writeRoutes("[store]\nmax_bytes = '2MiB'")
			rig.Contains(t, s.Command("check", "--live").String(), "nats stream edit "+name+" --max-bytes 2097152")
			s.Start("down")
			rig.Equal(t, "max_bytes after a change of the key", s.Stream(name).CachedInfo().Config.MaxBytes, maxBytes)
		})
	}
}

func TestCreatedStreamsHaveTheirLimitsAndHoldWhenFull(t *testing.T) {
	t.Parallel()
	s := hostedAccount(t, "")
	s.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxBytes: 1 << 20})
	s.Routes("[brokers.nats]\n" + s.broker + rig.Route("main",
		`{ broker = "nats", stream = "IN", subjects = ["in.>"], create = { max_bytes = "2MiB" } }`,
		`{ broker = "nats", stream = "OUT", subject = "out.{subject}", create = { max_bytes = "64KiB", max_age = "1h", replicas = 1 } }`))
	s.Start("main")
	out := s.Stream("OUT").CachedInfo().Config
	rig.Equal(t, "limits", []any{out.MaxBytes, out.MaxAge, out.Discard}, []any{int64(64 << 10), time.Hour, jetstream.DiscardNew})
	rig.Equal(t, "max_bytes of the stream that existed", s.Stream("IN").CachedInfo().Config.MaxBytes, 1<<20)

	sent := rig.Messages("m", 10, 10<<10)
	s.PublishNATS("in.new", sent)
	s.WaitForStatus("main", func(status rig.RouteStatus) bool { return status.State == "holding" })
	out.MaxBytes = 1 << 20
	s.PutStream(out)
	s.WaitForStream("OUT", len(sent))
	rig.Equal(t, "parked", len(s.Parked()), 0)
}

func TestCheckFindsWhatKeepsTheStoreFromWorking(t *testing.T) {
	t.Parallel()
	t.Run("permissions", func(t *testing.T) {
		t.Parallel()
		s := hostedAccount(t, `publish: { deny: ["$ROUTER.router.parked.>", "$JS.API.STREAM.CREATE.KV_router_status"] }`)
		seen, err := s.JetStream().Conn().SubscribeSync("$ROUTER.>")
		rig.Must(t, err)
		rig.Must(t, s.JetStream().Conn().Flush())
		s.writeRoutes("")
		s.checkFails(t, `"$ROUTER.router.parked.check.check"`, `"$JS.API.STREAM.CREATE.KV_router_status"`, "publish permissions")
		account, err := s.JetStream().AccountInfo(context.Background())
		rig.Must(t, err)
		rig.Equal(t, "streams after the check", account.Streams, 0)
		published, _, err := seen.Pending()
		rig.Must(t, err)
		rig.Equal(t, "messages of the check", published, 0)
	})
	t.Run("limits", func(t *testing.T) {
		t.Parallel()
		s := hostedAccount(t, "")
		s.writeRoutes("[store]\nmax_bytes = '7MiB'")
		s.checkFails(t, "store.max_bytes", "lower it")
		s.writeRoutes("[store]\nreplicas = 3")
		s.checkFails(t, "store.replicas", "not in a cluster")
		for _, name := range []string{"A", "B", "C", "D"} {
			s.PutStream(jetstream.StreamConfig{Name: name, MaxBytes: 1 << 10})
		}
		s.writeRoutes("")
		s.checkFails(t, "max_streams of 8")
	})
	t.Run("import", func(t *testing.T) {
		t.Parallel()
		s := importedJetStream(t, `"$ROUTER.`)
		s.CreateStream("router_parked", "$ROUTER.router.parked.>")
		s.writeRoutes("")
		s.checkFails(t, `must export the service "$ROUTER.router.parked.>"`)
	})
}

func TestAWrongConnectionKeyGetsAdvice(t *testing.T) {
	t.Parallel()
	hub, leaf := brokers.PrivateNATSLeaf(t, "hub", "edge", "")
	s := newNATSSetup(t, hub, leaf.URL())
	s.CreateStream("IN", "in.>")
	for keys, advice := range map[string]string{
		"":                           "set brokers.nats.domain",
		"domain = 'hbu'":             `no JetStream answers in the domain "hbu"`,
		"api_prefix = 'shared.API'":  "check brokers.nats.api_prefix",
		"tls.handshake_first = true": "remove tls.handshake_first",
	} {
		s.Routes("[brokers.nats]\n" + s.broker + keys + "\n" + rig.Route("main", `{ broker = "nats", stream = "IN" }`, rig.ToStream))
		s.checkFails(t, advice)
	}
}
