// Package deadletters runs the recipes of docs/dead-letters.md against applications that fail.
package deadletters

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/docs"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

const route = "billing-dead"

// The recipes, in the order of the page.
const (
	jetStreamRecipe = iota
	privateSubjectRecipe
	rabbitRecipe
	springRecipe
	expressionsRecipe
	policyRecipe
	recipeCount
)

func recipe(t *testing.T, n int) string {
	root, err := brokers.Root()
	rig.Must(t, err)
	var recipes []string
	for _, block := range docs.ReadPage(t, root, "docs/dead-letters.md").Blocks {
		if block.Language == "toml" {
			recipes = append(recipes, block.Text)
		}
	}
	if len(recipes) != recipeCount {
		t.Fatalf("the page has %d recipes, and the tests know %d", len(recipes), recipeCount)
	}
	return recipes[n]
}

// app is an application that fails the messages whose id ends in 0, until it is fixed.
type app struct {
	mu        sync.Mutex
	fixed     bool
	processed map[string]int
	// failed has the time at which it gave up on each.
	failed map[string][]time.Time
}

func newApp() *app { return &app{processed: map[string]int{}, failed: map[string][]time.Time{}} }

// handle reports success. final is whether a failure now is the end of the message.
func (a *app) handle(id string, final bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fixed || !strings.HasSuffix(id, "0") {
		a.processed[id]++
		return true
	}
	if final {
		a.failed[id] = append(a.failed[id], time.Now())
	}
	return false
}

func (a *app) fix() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fixed = true
}

func (a *app) await(t *testing.T, processed, failed int) {
	t.Helper()
	rig.Eventually(t, func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if len(a.processed) != processed || len(a.failed) != failed {
			return fmt.Errorf("%d are processed and %d failed, want %d and %d", len(a.processed), len(a.failed), processed, failed)
		}
		return nil
	})
}

// side is an application on one broker.
type side struct {
	name, reason string
	recipe       int
	// death is what `parked show` says of it.
	death   string
	start   func(t *testing.T, r *rig.Rig) *app
	publish func(r *rig.Rig, messages []rig.Message)
}

var sides = []side{
	{
		name: "nats", reason: "consumer_exhausted", recipe: jetStreamRecipe, death: `consumer "billing" gave up after 2 deliveries: max_deliveries`,
		start: func(t *testing.T, r *rig.Rig) *app {
			return startOnNATS(t, r, jetstream.LimitsPolicy, jetstream.Msg.Nak)
		},
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishNATS("orders.new", messages) },
	},
	{
		name: "rabbit", reason: "dead_lettered", recipe: rabbitRecipe, death: `died in queue "billing", from exchange "amq.topic" with key "orders.new", count 1: rejected`,
		start:   startOnRabbit,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishExchange("amq.topic", "orders.new", messages) },
	},
}

func startOnNATS(t *testing.T, r *rig.Rig, retention jetstream.RetentionPolicy, fail func(jetstream.Msg) error) *app {
	subjects := []string{"orders.>", "redo.billing"}
	stream, err := r.JetStream().CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: subjects, Retention: retention})
	rig.Must(t, err)
	consumer, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing", MaxDeliver: 2, FilterSubjects: subjects, AckWait: time.Hour})
	rig.Must(t, err)
	a := newApp()
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		meta, _ := m.Metadata()
		id := m.Headers().Get("Router-Message-Id")
		if id == "" {
			id = m.Headers().Get(jetstream.MsgIDHeader)
		}
		// A reply that is lost shows as a count that is never reached.
		if a.handle(id, meta.NumDelivered == 2) {
			_ = m.Ack()
		} else {
			_ = fail(m)
		}
	})
	rig.Must(t, err)
	t.Cleanup(consuming.Stop)
	return a
}

// startOnRabbit also makes the queue "sibling", which is bound as the application's is.
// Only a message with its own routing key reaches the dead-letter queue.
func startOnRabbit(t *testing.T, r *rig.Rig) *app {
	r.CreateQueue("billing.dead")
	r.CreateQueue("sibling")
	ch := r.Channel()
	_, err := ch.QueueDeclare("billing", true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "dlx"})
	rig.Must(t, err)
	rig.Must(t, ch.ExchangeDeclare("dlx", amqp.ExchangeTopic, true, false, false, false, nil))
	rig.Must(t, ch.QueueBind("billing.dead", "orders.#", "dlx", false, nil))
	for _, queue := range []string{"billing", "sibling"} {
		rig.Must(t, ch.QueueBind(queue, "orders.#", "amq.topic", false, nil))
	}
	deliveries, err := ch.Consume("billing", "", false, false, false, false, nil)
	rig.Must(t, err)
	a := newApp()
	var running sync.WaitGroup
	running.Go(func() {
		for d := range deliveries {
			if a.handle(d.MessageId, true) {
				_ = d.Ack(false)
			} else {
				_ = d.Reject(false)
			}
		}
	})
	t.Cleanup(func() {
		_ = ch.Close()
		running.Wait()
	})
	return a
}
