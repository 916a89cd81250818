// Package distance tests routes whose brokers are far away.
package distance

import (
	"fmt"
	"os"
	"testing"
	"time"

	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

const (
	firstWindow = 1024
	// oneWay is so long that even a slow machine has to wait for the link.
	oneWay = 400 * time.Millisecond
)

// TestGrownWindowCarriesEachMessageOnce has a run of unroutable messages that is longer than the first window.
func TestGrownWindowCarriesEachMessageOnce(t *testing.T) {
	const toExchange = `{ broker = "rabbit", exchange = "amq.direct", hold = "output" }`
	for name, from := range map[string]string{
		"nats":   rig.FromStream,
		"rabbit": `{ broker = "rabbit", queue = "in", exchange = "amq.topic", keys = ["in.*"], create = true }`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.NoRace = true
			r.CreateQueue("out")
			r.Bind("out", "amq.direct", "in.good")
			r.Routes(rig.Unmanaged + rig.HTTP + rig.Route("main", from, toExchange, "retry.attempts = 1"))
			r.Listen()
			r.Start("main").Stop()
			publish := r.PublishNATS
			if name == "rabbit" {
				publish = func(key string, messages []rig.Message) { r.PublishExchange("amq.topic", key, messages) }
			}
			good, bad, last := rig.Messages("good", 12*firstWindow, 64), rig.Messages("bad", 2*firstWindow, 64), rig.Messages("last", 100, 64)
			publish("in.good", good)
			publish("in.bad", bad)
			publish("in.good", last)

			direct := r.Env
			r.LinkRabbit("AMQP_URL").Delay(links.FromBroker, oneWay)
			web := r.Listen()
			router := r.Start("main")
			r.Env = direct
			rig.Eventually(t, func() error {
				routes := rig.JSONLines[struct{ Routes []rig.RouteStatus }](t, web.Get(t, "/status"))[0].Routes
				if routes[0].InFlight <= firstWindow {
					return fmt.Errorf("%d messages are in flight", routes[0].InFlight)
				}
				return nil
			})
			r.WaitForQueue("out", len(good)+len(last))
			r.WaitForParked(len(bad))
			router.Stop()
			rig.ExactlyOnce(t, append(good, last...), r.DrainQueue("out"))
		})
	}
}

// TestOverlappingPullsCarryEachMessageOnce stops the router once while its pulls overlap. RabbitMQ would keep any repeat.
func TestOverlappingPullsCarryEachMessageOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NoRace = true
	r.CreateQueue("out")
	r.Routes(rig.Unmanaged + rig.Route("main", rig.FromStream, `{ broker = "rabbit", queue = "out" }`))
	r.Start("main").Stop()
	var sent []rig.Message
	for i, size := range []int{17 << 10, 100, 900 << 10, 17 << 10} {
		sent = append(sent, rig.Messages(fmt.Sprint("m", i), min(1000, 16<<20/size), size)...)
	}
	r.PublishNATS("in.a", sent)

	r.LinkNATS("NATS_URL").Delay(links.FromBroker, 20*time.Millisecond)
	router := r.Start("main")
	rig.Eventually(t, func() error {
		if arrived := r.Queue("out").Messages; arrived < 200 {
			return fmt.Errorf("%d messages have arrived", arrived)
		}
		return nil
	})
	router.Stop()
	router = r.Start()
	r.WaitForQueue("out", len(sent))
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}
