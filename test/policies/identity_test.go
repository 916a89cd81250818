package policies

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const queueToStream = `
[routes.main]
from = { broker = "rabbit", queue = "in", create = true }
to.out = { broker = "nats", stream = "OUT", subject = "out.all", when = "subject == 'in'" }
`

// identicalMessages returns n messages with one id and one body.
func identicalMessages(n int) []rig.Message {
	return slices.Repeat([]rig.Message{{ID: "same", Body: []byte(`{"tick":true}`)}}, n)
}

func TestIdenticalPublishesAreAllStoredAndAllParked(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("OUT", "out.>")
	r.Routes(rig.Unmanaged + queueToStream)
	router := r.Start("main")
	r.Bind("in", "amq.topic", "#")
	r.PublishQueue("in", identicalMessages(100))
	r.PublishExchange("amq.topic", "unwanted", identicalMessages(50))
	r.WaitForStream("OUT", 100)
	r.WaitForParked(50)
	r.WaitForEmptyQueue("in")
	router.Stop()
	rig.Equal(t, "stored", len(r.ReadStream("OUT")), 100)
	rig.Equal(t, "parked", len(r.Parked()), 50)
}

func TestIdenticalPublishesSurviveAKill(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	out := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 10, Discard: jetstream.DiscardNew}
	r.PutStream(out)
	r.Routes(rig.Unmanaged + queueToStream)
	router := r.Start("main")
	r.PublishQueue("in", identicalMessages(100))
	router.WaitForLog("route holding", "on=out")
	router.Kill()

	out.MaxMsgs = -1
	r.PutStream(out)
	router = r.Start("main")
	r.WaitForStream("OUT", 100)
	r.WaitForEmptyQueue("in")
	router.Stop()
	// The ten that were stored before the kill repeat if their acks were lost with it.
	if stored := len(r.ReadStream("OUT")); stored < 100 || stored > 110 {
		t.Errorf("the stream holds %d of 100 messages", stored)
	}
}

func TestCopyThatARouterResentIsStoredOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("OUT", "out.>")
	r.Routes(rig.Unmanaged + queueToStream + `
		[routes.upstream]
		from = { broker = "nats", stream = "UP", subjects = ["up.>"], create = true }
		to.out = { broker = "rabbit", queue = "in" }`)
	router := r.Start("main", "upstream")
	r.Output("pause", "main")
	// Two messages that agree in their id and body, and differ only in their place in the stream.
	for range 2 {
		_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "up.new", Header: nats.Header{"Router-Message-Id": {"same"}}})
		rig.Must(t, err)
	}
	r.WaitForQueue("in", 2)

	// The queue gets each a second time, as after a lost confirm.
	ch := r.Channel()
	var copies []amqp.Publishing
	for range 2 {
		d, _, err := ch.Get("in", true)
		rig.Must(t, err)
		copies = append(copies, amqp.Publishing{MessageId: d.MessageId, Headers: d.Headers, Body: d.Body})
	}
	for _, p := range slices.Concat(copies, copies) {
		rig.Must(t, ch.Publish("", "in", false, false, p))
	}
	r.WaitForQueue("in", 4)
	r.Output("resume", "main")
	r.WaitForEmptyQueue("in")
	router.Stop()
	rig.Equal(t, "stored", len(r.ReadStream("OUT")), 2)
}

// twoWayMirror has the routing key of messages towards RabbitMQ left open.
const twoWayMirror = `
[routes.to-rabbit]
from = { broker = "nats", stream = "EVENTS" }
ignore_from = ["to-nats"]
to.topic = { broker = "rabbit", exchange = "amq.fanout", key = %q }

[routes.to-nats]
from = { broker = "rabbit", queue = "events", exchange = "amq.fanout", keys = ["any"], create = true }
ignore_from = ["to-rabbit"]
to.stream = { broker = "nats", stream = "EVENTS", subject = "events.{subject}" }
`

// startTwoWayMirror also binds the queue "service", which gets all that reaches RabbitMQ.
func startTwoWayMirror(t *testing.T, key string, transform *jetstream.SubjectTransformConfig) (*rig.Rig, *rig.Router) {
	t.Helper()
	r := rig.New(t)
	r.PutStream(jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}, SubjectTransform: transform})
	r.CreateQueue("service")
	r.Bind("service", "amq.fanout", "")
	r.Routes(rig.Unmanaged + fmt.Sprintf(twoWayMirror, key))
	return r, r.Start("to-rabbit", "to-nats")
}

func TestNewEventWithCopiedHeadersIsNoEcho(t *testing.T) {
	t.Parallel()
	r, router := startTwoWayMirror(t, "{subject}", nil)
	r.PublishNATS("events.order", rig.Messages("order", 1, 0))
	r.WaitForQueue("service", 1)
	ch := r.Channel()
	cause, _, err := ch.Get("service", true)
	rig.Must(t, err)
	cause.Headers["Router-Hops"] = int32(16) // as after a long chain of services
	for _, event := range []rig.Message{
		{ID: "other-id", Subject: cause.RoutingKey, Body: cause.Body},
		{ID: cause.MessageId, Subject: cause.RoutingKey, Body: []byte("other body")},
	} {
		rig.Must(t, ch.Publish("amq.fanout", event.Subject, false, false, amqp.Publishing{MessageId: event.ID, Headers: cause.Headers, Body: event.Body}))
	}
	cause.Headers["Router-Hops"] = int32(1)
	rig.Must(t, ch.Publish("amq.fanout", "other.key", false, false, amqp.Publishing{MessageId: cause.MessageId, Headers: cause.Headers, Body: cause.Body}))
	r.WaitForQueue("service", 3)
	r.WaitForStream("EVENTS", 4)
	r.WaitForEmptyQueue("events")
	r.Output("pause", "to-nats")
	if stored := r.ReadStream("EVENTS"); len(stored) != 4 {
		t.Fatalf("the stream holds %d messages, want the order and three events", len(stored))
	}

	// A service on NATS does the same, with no id of its own.
	stream := r.Stream("EVENTS")
	onNATS, err := stream.GetMsg(t.Context(), 2)
	rig.Must(t, err)
	rig.Equal(t, "hops of a new event", onNATS.Header.Get("Router-Hops"), "1")
	onNATS.Header.Del(jetstream.MsgIDHeader)
	_, err = r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: onNATS.Subject, Header: onNATS.Header, Data: []byte("from NATS")})
	rig.Must(t, err)
	r.WaitForQueue("service", 4)
	router.Stop()
	arrived := r.DrainQueue("service")
	rig.Equal(t, "messages on RabbitMQ", len(arrived), 4)
	if last := arrived[3]; string(last.Body) != "from NATS" || last.ID == onNATS.Header.Get("Router-Message-Id") {
		t.Errorf("the new event arrived as %+v", last)
	}
	rig.Equal(t, "parked", len(r.Parked()), 0)
}

func TestEchoIsKnownUnderAnEmptyKeyAndATransformedSubject(t *testing.T) {
	t.Parallel()
	r, router := startTwoWayMirror(t, "", &jetstream.SubjectTransformConfig{Source: "events.>", Destination: "stored.>"})
	var sent []rig.Message
	// Each message queues behind the echoes of those before it.
	for round := range 2 {
		fromNATS, fromRabbit := rig.Messages(fmt.Sprint("nats", round), 1, 0), rig.Messages(fmt.Sprint("rabbit", round), 1, 0)
		sent = slices.Concat(sent, fromNATS, fromRabbit)
		r.PublishNATS("events.new", fromNATS)
		r.PublishExchange("amq.fanout", "new", fromRabbit)
		r.WaitForStream("EVENTS", len(sent))
		r.WaitForQueue("service", len(sent))
	}
	router.Stop()
	rig.ExactlyOnce(t, sent, r.ReadStream("EVENTS"))
	rig.ExactlyOnce(t, sent, r.DrainQueue("service"))
}
