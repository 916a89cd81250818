package recipes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const mirrorRecipe = "docs/rabbitmq-to-jetstream.md to-nats,to-rabbit"

// mirror is the two-way recipe with a subscriber's queue. Events are known by their bodies,
// because a service that copies headers also copies the id.
type mirror struct {
	*recipe
	// inStream and inQueue are the bodies that each broker should have, in order.
	inStream, inQueue []string
}

func testMirror(r *recipe) {
	for _, queue := range []string{"subscriber", "audit"} {
		r.DeclareQueue(queue, nil)
		r.Bind(queue, "amq.topic", "events.#")
	}
	router := r.Start("to-rabbit", "to-nats")
	m := &mirror{recipe: r}

	// A service on each broker answers the other's event with a new one, and copies the headers as tracing code does.
	// The chain is longer than the limit on hops.
	var header nats.Header
	for i := range 10 {
		d := m.fromNATS(fmt.Sprintf("nats-%d", i), header)
		header = m.fromRabbit(fmt.Sprintf("rabbit-%d", i), d.Headers)
	}
	m.recoverBadAddresses()

	// Each of these follows all earlier copies through its route, so any copy that came back is there by now.
	m.fromNATS("last-nats", nil)
	m.fromRabbit("last-rabbit", nil)
	router.Stop()
	rig.Equal(r.t, "the stream's events", bodies(r.ReadStream("EVENTS")), slices.Sorted(slices.Values(m.inStream)))
	rig.Equal(r.t, "the exchange's events", bodies(r.DrainQueue("audit")), slices.Sorted(slices.Values(m.inQueue)))
	r.awaitParked(rig.Reasons{})
}

func bodies(all []rig.Message) (sorted []string) {
	for _, m := range all {
		sorted = append(sorted, string(m.Body))
	}
	slices.Sort(sorted)
	return sorted
}

// fromNATS publishes an event on NATS, and returns it as a subscriber on RabbitMQ gets it.
func (m *mirror) fromNATS(body string, header nats.Header) amqp.Delivery {
	m.t.Helper()
	_, err := m.JetStream().PublishMsg(m.t.Context(), &nats.Msg{Subject: "events.nats", Header: header, Data: []byte(body)}, jetstream.WithMsgID(body))
	rig.Must(m.t, err)
	m.inStream, m.inQueue = append(m.inStream, body), append(m.inQueue, body)
	for {
		if d := m.take("subscriber"); string(d.Body) == body {
			return d
		}
	}
}

// fromRabbit publishes an event on RabbitMQ, and returns the header that a consumer on NATS gets.
func (m *mirror) fromRabbit(body string, headers amqp.Table) (header nats.Header) {
	m.t.Helper()
	m.PublishAMQP("amq.topic", "events.rabbit", amqp.Publishing{MessageId: body, Headers: headers, Body: []byte(body)})
	m.inStream, m.inQueue = append(m.inStream, body), append(m.inQueue, body)
	stream, err := m.JetStream().Stream(m.t.Context(), "EVENTS")
	rig.Must(m.t, err)
	rig.Eventually(m.t, func() error {
		last, err := stream.GetLastMsgForSubject(m.t.Context(), "events.rabbit")
		if err != nil || string(last.Data) != body {
			return fmt.Errorf("%s has not reached the stream", body)
		}
		header = last.Header
		return nil
	})
	return header
}

// recoverBadAddresses follows an event in each direction whose address the other broker does not allow.
func (m *mirror) recoverBadAddresses() {
	m.PublishNATS("events."+strings.Repeat("x", 300), messages("long", 1, "long"))
	m.PublishExchange("amq.topic", "events.two words", messages("spaced", 1, "spaced"))
	failed := rig.Reasons{"long-0": "bad_address", "spaced-0": "bad_address"}
	m.awaitParked(failed)
	m.redriveFails(failed)

	// The running router keeps the recipe as it was, and must not send the redriven copies back.
	m.edit("routes.to-rabbit.to.topic.key", "events.renamed")
	m.edit("routes.to-nats.to.stream.subject", "events.renamed")
	m.redriveWorks()
	m.inStream, m.inQueue = append(m.inStream, "long", "spaced"), append(m.inQueue, "long", "spaced")
}

// TestMovingAConsumer follows the steps of docs/rabbitmq-to-jetstream.md, with producers on both brokers.
// The old version of the service reads a queue, and the new version reads a JetStream consumer.
func TestMovingAConsumer(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, blockText(t, mirrorRecipe))
	r.DeclareQueue("billing", quorumQueue)
	r.Bind("billing", "amq.topic", "events.orders.#")
	router := r.Start("to-rabbit", "to-nats")
	published := 0
	publish := func(step string) []rig.Message {
		onNATS, onRabbit := messages(step+"-nats", 5, "{}"), messages(step+"-rabbit", 5, "{}")
		r.PublishNATS("events.orders.new", onNATS)
		r.PublishExchange("amq.topic", "events.orders.new", onRabbit)
		published += len(onNATS) + len(onRabbit)
		r.WaitForStream("EVENTS", published)
		return slices.Concat(onNATS, onRabbit)
	}

	before := publish("before")
	consumer, err := r.JetStream().CreateConsumer(t.Context(), "EVENTS", jetstream.ConsumerConfig{
		Durable: "billing", DeliverPolicy: jetstream.DeliverNewPolicy, FilterSubject: "events.orders.>",
	})
	rig.Must(t, err)
	during := publish("during")
	r.WaitForQueue("billing", published)
	rig.Must(t, r.Channel().QueueUnbind("billing", "events.orders.#", "amq.topic", nil))
	after := publish("after")
	router.Stop()

	expectQueue(t, r.Rig, "billing", before, during)
	batch, err := consumer.FetchNoWait(published)
	rig.Must(t, err)
	var arrived []rig.Message
	for m := range batch.Messages() {
		id := cmp.Or(m.Headers().Get("Router-Message-Id"), m.Headers().Get(jetstream.MsgIDHeader))
		arrived = append(arrived, rig.Message{ID: id, Body: m.Data()})
	}
	rig.ExactlyOnce(t, slices.Concat(during, after), arrived)
	r.awaitParked(rig.Reasons{})
}
