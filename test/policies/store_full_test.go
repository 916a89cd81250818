package policies

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// storeRoute parks every message until the queue "out" is bound to amq.direct by "out".
const storeRoute = rig.Unmanaged + `
[routes.main]
from = { broker = "rabbit", queue = "in" }
retry = { attempts = 1 }
to.out = { broker = "rabbit", exchange = "amq.direct", key = "out" }
`

// newStoreRig adds natsConfig to the server's own, with STORE_DIR for its directory.
func newStoreRig(t *testing.T, natsConfig string) *rig.Rig {
	r := rig.New(t)
	if natsConfig != "" {
		rig.Must(t, r.NATS.Configure(strings.ReplaceAll(natsConfig, "STORE_DIR", strconv.Quote(r.NATS.Dir))))
		rig.Must(t, r.NATS.Restart())
	}
	r.CreateQueue("in")
	r.CreateQueue("out")
	r.Routes(storeRoute)
	return r
}

// fillJetStream publishes to the stream FILLER until not even an empty message fits.
func fillJetStream(t *testing.T, r *rig.Rig) {
	r.CreateStream("FILLER", "filler")
	for _, size := range []int{512 << 10, 8 << 10, 0} {
		var err error
		for err == nil {
			_, err = r.JetStream().Publish(t.Context(), "filler", make([]byte, size))
		}
		if _, refused := errors.AsType[*jetstream.APIError](err); !refused {
			t.Fatal(err)
		}
	}
}

func succeedsOnFullStore(t *testing.T, r *rig.Rig, command string) string {
	t.Helper()
	result := r.Command(strings.Fields(command)...)
	if result.Status != 0 {
		t.Fatalf("router %s: %s", command, result)
	}
	rig.Contains(t, strings.ToLower(result.Stdout+result.Stderr), "the store is full")
	return result.Stdout
}

func TestCommandsWorkWhenJetStreamIsFull(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"server": "jetstream { store_dir: STORE_DIR, max_file_store: 8MB, max_memory_store: 0 }",
		"account": `no_auth_user: u
			accounts { A { jetstream { max_file: 8MB, max_mem: 0 }, users [{ user: u, password: p }] } }`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newStoreRig(t, config)
			router := r.Start("main")
			sent := rig.Messages("m", 20, 100)
			r.PublishQueue("in", sent)
			r.WaitForParked(len(sent))
			r.PublishQueue("in", rig.Messages("large", 1, 2<<20))
			large := r.WaitForParked(len(sent) + 1)[len(sent)]
			fillJetStream(t, r)

			rig.Contains(t, succeedsOnFullStore(t, r, "pause main"), "on 1 replica")
			router.Stop()
			rig.Must(t, r.NATS.Restart())
			router = r.Start()
			router.WaitForLog("route paused")
			rig.Contains(t, succeedsOnFullStore(t, r, "status"), fmt.Sprintf("(pid %d)", router.PID()))
			rig.Contains(t, succeedsOnFullStore(t, r, "resume main"), "on 1 replica")

			// Messages that fail again cannot be parked anew, so their records stay.
			again := r.Command("redrive", "--limit", "5", "--all")
			rig.Equal(t, "exit status", again.Status, 1)
			rig.Contains(t, again.Stderr, "5 messages failed")
			rig.Equal(t, "records", len(r.Parked()), len(sent)+1)

			succeedsOnFullStore(t, r, fmt.Sprintf("parked purge --yes --id %d", large.ID))
			bodies := r.Stream("OBJ_router_bodies")
			rig.Equal(t, "bytes of the large record", bodies.CachedInfo().State.Bytes, 0)

			fillJetStream(t, r)
			r.Bind("out", "amq.direct", "out")
			succeedsOnFullStore(t, r, "redrive --all --op fixed")
			rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
			rig.Contains(t, r.Output("ops"), "fixed", "20 delivered", "1 of 1 deleted")
		})
	}
}

func TestPausesWrittenToAFullStoreMoveToTheBucketsOnceThereIsRoom(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t, "jetstream { store_dir: STORE_DIR, max_file_store: 2MB, max_memory_store: 0 }")
	fillJetStream(t, r)
	succeedsOnFullStore(t, r, "pause main")
	router := r.Start()
	router.WaitForLog("route paused")
	rig.Contains(t, succeedsOnFullStore(t, r, "status"), fmt.Sprintf("(pid %d)", router.PID()))

	rig.Must(t, r.JetStream().DeleteStream(t.Context(), "FILLER"))
	control, err := r.JetStream().KeyValue(t.Context(), "router_control")
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		_, err := control.Get(t.Context(), "routes")
		return err
	})
	rig.Equal(t, "routes that began to flow", rig.CountLog(router.Log(), "route flowing"), 0)
	rig.Equal(t, "resume", r.Command("resume", "main"), rig.Result{Stdout: "route main is resumed, on 1 replica\n"})
}

func TestCommandsWorkWhenTheParkedStreamIsAtItsLimit(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t, "")
	r.PutStream(jetstream.StreamConfig{
		Name: "router_parked", Subjects: []string{"$ROUTER.router.parked.>"}, Discard: jetstream.DiscardNew, MaxBytes: 8 << 10,
	})
	router := r.Start("main")
	r.PublishQueue("in", rig.Messages("m", 20, 1000))
	rig.Eventually(t, func() error {
		if !strings.Contains(router.Log(), "maximum bytes exceeded") {
			return errors.New("the store has refused nothing")
		}
		return nil
	})
	succeedsOnFullStore(t, r, "status")
	router.Kill()
	before := r.Parked()
	again := r.Command("redrive", "--all")
	rig.Equal(t, "exit status", again.Status, 1)
	rig.Equal(t, "records", r.Parked(), before)
	succeedsOnFullStore(t, r, "parked purge --all --yes")
	rig.Equal(t, "records", len(r.Parked()), 0)
}
