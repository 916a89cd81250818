// Package e2e tests the built router on real brokers.
package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

// side is one kind of broker, as the source "in" or the output "out".
type side struct {
	name, from, to string
	publish        func(r *rig.Rig, messages []rig.Message)
	wait           func(r *rig.Rig, n int)
	read           func(r *rig.Rig) []rig.Message
}

var (
	onNATS = side{
		name:    "nats",
		from:    rig.FromStream,
		to:      rig.ToStream,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishNATS("in.new", messages) },
		wait:    func(r *rig.Rig, n int) { r.WaitForStream("OUT", n) },
		read:    func(r *rig.Rig) []rig.Message { return r.ReadStream("OUT") },
	}
	onRabbit = side{
		name:    "rabbit",
		from:    rig.FromQueue,
		to:      rig.ToQueue,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishExchange("amq.topic", "in.new", messages) },
		wait:    func(r *rig.Rig, n int) { r.WaitForQueue("out", n) },
		read:    func(r *rig.Rig) []rig.Message { return r.DrainQueue("out") },
	}
	sides = []side{onNATS, onRabbit}
)

// route returns the route "main", with the output "out" and more lines.
func route(from, to string, more ...string) string {
	return rig.Route("main", from, to, more...)
}

// start runs the route "main" on new brokers.
func start(t *testing.T, routes string) (*rig.Rig, *rig.Router) {
	t.Helper()
	r := rig.New(t)
	r.Routes(rig.Brokers + routes)
	return r, r.Start("main")
}

// requireEmptySource requires that the source of a stopped router has nothing left to deliver.
func requireEmptySource(t *testing.T, r *rig.Rig, from side) {
	t.Helper()
	if from.name == onRabbit.name {
		rig.Equal(t, "messages left in the source", len(r.DrainQueue("in")), 0)
		return
	}
	rig.Eventually(t, func() error {
		if info := r.Consumer("IN", "router-main"); info.NumAckPending > 0 || info.NumPending > 0 {
			return fmt.Errorf("%d messages are unacked and %d unread", info.NumAckPending, info.NumPending)
		}
		return nil
	})
}

func sendNATS(t *testing.T, r *rig.Rig, m *nats.Msg) {
	t.Helper()
	_, err := r.JetStream().PublishMsg(t.Context(), m)
	rig.Must(t, err)
}

func receiveAMQP(t *testing.T, r *rig.Rig, queue string) amqp.Delivery {
	t.Helper()
	r.WaitForQueue(queue, 1)
	d, _, err := r.Channel().Get(queue, true)
	rig.Must(t, err)
	return d
}

// eachSource runs a test once for each kind of source, beside the other tests.
func eachSource(t *testing.T, test func(t *testing.T, from side)) {
	t.Parallel()
	for _, from := range sides {
		t.Run(from.name, func(t *testing.T) {
			t.Parallel()
			test(t, from)
		})
	}
}

// stats is what a route says that it did, when it stops.
type stats struct{ Delivered, Parked, Retried, Discarded, Ignored, Returned int }

func statsOf(t *testing.T, router *rig.Router, route string) (counts stats) {
	t.Helper()
	for line := range strings.Lines(router.Log()) {
		if rig.CountLog(line, "route stopped", "route="+route) > 0 {
			rig.Must(t, json.Unmarshal([]byte(line), &counts))
			return counts
		}
	}
	t.Fatalf("route %s did not say that it stopped", route)
	return counts
}
