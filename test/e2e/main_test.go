// Package e2e tests the built router on real brokers.
package e2e

import (
	"context"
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
		from:    `{ broker = "nats", stream = "IN", subjects = ["in.>"], create = true }`,
		to:      `{ broker = "nats", stream = "OUT", subject = "out.{subject}", create = true }`,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishNATS("in.new", messages) },
		wait:    func(r *rig.Rig, n int) { r.WaitForStream("OUT", n) },
		read:    func(r *rig.Rig) []rig.Message { return r.ReadStream("OUT") },
	}
	onRabbit = side{
		name:    "rabbit",
		from:    `{ broker = "rabbit", queue = "in", exchange = "amq.topic", keys = ["in.#"], create = true }`,
		to:      `{ broker = "rabbit", queue = "out", create = true }`,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishExchange("amq.topic", "in.new", messages) },
		wait:    func(r *rig.Rig, n int) { r.WaitForQueue("out", n) },
		read:    func(r *rig.Rig) []rig.Message { return r.DrainQueue("out") },
	}
	sides = []side{onNATS, onRabbit}
)

// route returns the route "main", with the output "out" and more lines.
func route(from, to string, more ...string) string {
	return fmt.Sprintf("[routes.main]\nfrom = %s\nto.out = %s\n%s\n", from, to, strings.Join(more, "\n"))
}

// start runs the route "main" on new brokers.
func start(t *testing.T, routes string) (*rig.Rig, *rig.Router) {
	t.Helper()
	r := rig.New(t)
	r.Routes(rig.Brokers + routes)
	return r, r.Start("main")
}

// reasons maps each parked message's id to its reason. Nothing may be parked twice.
func reasons(t *testing.T, parked []rig.Parked) map[string]string {
	t.Helper()
	byID := map[string]string{}
	for _, p := range parked {
		byID[p.MessageID] = p.Reason
	}
	rig.Equal(t, "parked records", len(parked), len(byID))
	return byID
}

// settled requires that the source of a stopped router has nothing left to deliver.
func settled(t *testing.T, r *rig.Rig, from side) {
	t.Helper()
	if from.name == onRabbit.name {
		rig.Equal(t, "messages left in the source", len(r.DrainQueue("in")), 0)
		return
	}
	rig.Eventually(t, func() error {
		consumer, err := r.JetStream().Consumer(t.Context(), "IN", "router-main")
		rig.Must(t, err)
		if info := consumer.CachedInfo(); info.NumAckPending > 0 || info.NumPending > 0 {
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

// sendAMQP publishes to the queue "in".
func sendAMQP(t *testing.T, ch *amqp.Channel, m amqp.Publishing) {
	t.Helper()
	rig.Must(t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm("", "in", true, false, m)
	rig.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	if acked, err := confirm.WaitContext(ctx); !acked {
		t.Fatalf("RabbitMQ did not confirm: %v", err)
	}
}

func receiveAMQP(t *testing.T, r *rig.Rig, queue string) amqp.Delivery {
	t.Helper()
	r.WaitForQueue(queue, 1)
	d, _, err := r.Channel().Get(queue, true)
	rig.Must(t, err)
	return d
}

func declare(t *testing.T, r *rig.Rig, queue string, arguments amqp.Table) {
	t.Helper()
	_, err := r.Channel().QueueDeclare(queue, true, false, false, false, arguments)
	rig.Must(t, err)
}

func bind(t *testing.T, r *rig.Rig, queue, exchange, key string) {
	t.Helper()
	rig.Must(t, r.Channel().QueueBind(queue, key, exchange, false, nil))
}

// with adds keys to an inline table.
func with(table, keys string) string { return strings.Replace(table, "{", "{ "+keys+",", 1) }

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

// tally is what a route says that it did, when it stops.
type tally struct{ Delivered, Parked, Retried, Discarded, Ignored, Returned int }

func tallyOf(t *testing.T, router *rig.Router, route string) (counts tally) {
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
