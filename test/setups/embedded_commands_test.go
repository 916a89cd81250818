package setups

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

func TestCommandsOpenAnEmbeddedStoreThemselves(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	head := fmt.Sprintf("brokers.rabbit.url = '${AMQP_URL}'\nbrokers.nats.embedded = { dir = 'data', listen = %q }\n", rig.FreeAddr(t))
	r.Routes(head + rig.Route("main", rig.FromQueue, rig.With(rig.ToQueue, "when = 'body.ok'")))
	rig.Contains(t, r.Output("check", "--live"), "is valid")
	if _, err := os.Stat(filepath.Join(r.Dir, "data")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("check --live left the store's directory behind: %v", err)
	}

	router := r.Start("main")
	sent := []rig.Message{{ID: "a", Body: []byte("{")}, {ID: "b", Body: []byte("{")}, {ID: "c", Body: []byte("{")}, {ID: "d", Body: []byte("{")}}
	r.PublishQueue("in", sent)
	r.WaitForParked(len(sent))
	router.Stop()

	r.Routes(head + rig.Route("main", rig.FromQueue, rig.ToQueue))
	rig.Contains(t, r.Output("parked"), "condition_failed")
	rig.Contains(t, r.Output("status"), "No replica is running.")
	rig.Contains(t, r.Output("check", "--live"), "is valid")
	rig.Contains(t, r.Output("pause", "main"), "on 0 replicas")
	rig.Contains(t, r.Output("redrive", "--all", "--limit", "1", "--op", "first"), "1 delivered")
	rig.Contains(t, r.Output("ops"), "first")

	// A router starts while one command serves the store and another uses it.
	watch := r.Background("status", "--watch")
	rig.Eventually(t, func() error {
		if !strings.Contains(watch.Log(), "No replica is running.") {
			return errors.New("status has printed nothing")
		}
		return nil
	})
	redrive := r.Background("redrive", "--all", "--rate", "1")
	r.WaitForQueue("out", 2)
	router = r.Start()
	router.WaitForLog("route paused", "route=main")
	rig.Equal(t, "status of the redrive", redrive.Wait(), 0)
	rig.Equal(t, "parked", len(r.Parked()), 0)
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}
