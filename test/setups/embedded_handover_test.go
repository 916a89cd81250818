package setups

import (
	"fmt"
	"sync"
	"testing"

	"wasmrouter/test/rig"
)

func TestASlowRedriveHandsTheEmbeddedServerToARouter(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("out")
	r.Bind("out", "amq.topic", "other")
	r.Routes(fmt.Sprintf("brokers.store.embedded = { dir = 'data', listen = %q }\nbrokers.rabbit.url = '${AMQP_URL}'\n", rig.FreeAddr(t)) +
		rig.Route("main", `{ broker = "rabbit", queue = "in", create = true }`, `{ broker = "rabbit", exchange = "amq.topic" }`, "retry.attempts = 1"))
	router := r.Start("main")
	sent := rig.Messages("m", 60, 100)
	r.PublishQueue("in", sent)
	r.WaitForParked(len(sent))
	router.Stop()

	var commands sync.WaitGroup
	for range 3 {
		commands.Go(func() {
			if result := r.Command("parked"); result.Status != 0 {
				t.Errorf("one of several commands at once: %s", result)
			}
		})
	}
	commands.Wait()

	r.Bind("out", "amq.topic", "in")
	redrive := r.Background("redrive", "--route", "main", "--rate", "10")
	r.WaitForQueue("out", 1)
	router = r.Start("main")
	rig.Contains(t, r.Command("run").Stderr, "another router is using")
	router.Stop() // the redrive takes the server back
	if status := redrive.Wait(); status != 0 {
		t.Fatalf("the redrive ended with status %d:\n%s", status, redrive.Log())
	}
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
	rig.Equal(t, "parked", len(r.Parked()), 0)
}
