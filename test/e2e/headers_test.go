package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// back carries what route "main" put in stream OUT to the queue "out".
var back = "[routes.back]\nfrom = { broker = 'nats', stream = 'OUT' }\nto.out = " + onRabbit.to + "\n"

func TestTypesSurviveATripThroughNATS(t *testing.T) {
	t.Parallel()
	r, _ := start(t, route(onRabbit.from, onNATS.to, back))
	headers := amqp.Table{
		"urgent": true, "raw": []byte{0, 0xff}, "rate": amqp.Decimal{Scale: 2, Value: 5}, "a_b": "one", "a-b": "two",
		"nested": amqp.Table{"n": int32(7), "list": []any{"x", int64(1)}}, "地域 名": " 東京\n",
	}
	// The message expires from another queue, so that RabbitMQ writes the x-death.
	r.DeclareQueue("dying", amqp.Table{"x-message-ttl": int32(0), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "in"})
	at := time.Unix(1700000000, 0)
	rig.Must(t, r.Channel().Publish("", "dying", false, false,
		amqp.Publishing{MessageId: "a1", Headers: headers, ContentType: "text/plain", CorrelationId: "c1", Priority: 3, Timestamp: at}))
	d := receiveAMQP(t, r, "out")
	for name, want := range headers {
		rig.Equal(t, name, d.Headers[name], want)
	}
	rig.Equal(t, "properties", []any{d.MessageId, d.ContentType, d.CorrelationId, d.Priority, d.Timestamp.Unix(), d.DeliveryMode},
		[]any{"a1", "text/plain", "c1", uint8(3), at.Unix(), amqp.Persistent})
	rig.Equal(t, "x-death", d.Headers["x-death"], nil)
	deaths, _ := d.Headers["Router-Original-x-death"].([]any)
	rig.Equal(t, "deaths carried", len(deaths), 1)

	stream := r.Stream("OUT")
	midway, err := stream.GetMsg(t.Context(), 1)
	rig.Must(t, err)
	rig.Equal(t, "text on NATS", []string{midway.Header.Get("rate"), midway.Header.Get("urgent")}, []string{"0.05", "true"})
}

func TestOverlongRoutingKeyIsParkedAlone(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(onNATS.from, `{ broker = "rabbit", exchange = "amq.fanout" }`))
	r.CreateQueue("out")
	rig.Must(t, r.Channel().QueueBind("out", "", "amq.fanout", false, nil))
	sent := rig.Messages("m", 3, 64)
	sent[1].Subject = "in." + strings.Repeat("k", 297)
	onNATS.publish(r, sent)
	onRabbit.wait(r, 2)
	parked := r.WaitForParked(1)
	router.Stop()
	rig.ExactlyOnce(t, []rig.Message{sent[0], sent[2]}, onRabbit.read(r))
	rig.Equal(t, "parked", rig.ReasonsOf(t, parked), map[string]string{"m-1": "bad_address"})
	rig.Contains(t, parked[0].Detail, "key", "255")
}

func TestHeaderAboveFrameMaxIsParkedUnsent(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, ""), brokers.PrivateRabbit(t, "frame_max = 16384").NewVhost(t))
	r.Routes(rig.Brokers + route(onNATS.from, onRabbit.to))
	router := r.Start("main")
	sendNATS(t, r, &nats.Msg{Subject: "in.new", Header: nats.Header{"Nats-Msg-Id": {"wide"}, "Bulk": {strings.Repeat("x", 32<<10)}}})
	sent := rig.Messages("m", 2, 64)
	onNATS.publish(r, sent)
	onRabbit.wait(r, 2)
	parked := r.WaitForParked(1)
	router.Stop()
	rig.ExactlyOnce(t, sent, onRabbit.read(r))
	rig.Equal(t, "parked", rig.ReasonsOf(t, parked), map[string]string{"wide": "too_large"})
	rig.Contains(t, r.Show(parked[0]), "frame_max", `"Bulk"`, "sent: no")
	rig.Equal(t, "holds", rig.CountLog(router.Log(), "route holding"), 0)
}

func TestAnotherAccountsUserIDMovesToAHeader(t *testing.T) {
	t.Parallel()
	r, _ := start(t, route(onRabbit.from, onRabbit.to))
	producer, err := r.Vhost.AddUser(brokers.Everything)
	rig.Must(t, err)
	conn, err := amqp.Dial(r.Vhost.URLFor(producer, r.Vhost.Rabbit.Addr()))
	rig.Must(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	rig.Must(t, err)
	rig.PublishOn(t, ch, "", "in", amqp.Publishing{UserId: producer.Name})
	d := receiveAMQP(t, r, "out")
	rig.Equal(t, "user_id", d.UserId, "")
	rig.Equal[any](t, "header", d.Headers["Router-Original-user_id"], producer.Name)
}
