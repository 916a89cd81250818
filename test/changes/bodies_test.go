package changes

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestBodiesAreReadAsProducersSendThem(t *testing.T) {
	eachSource(t, func(t *testing.T, from source) {
		r := rig.New(t)
		r.Routes(rig.Brokers + rig.Route("main", from.from,
			`{ broker = "nats", stream = "OUT", subject = "out.{body.region}", when = "body.amount > 10", remove = ["body.card"], create = true }`,
			`to.tombstones = { broker = "nats", stream = "OUT", subject = "out.gone", when = "body == nil", create = true }`))
		router := r.Start("main")
		const order, edited = `{"amount":1.50e2,"card":"4111","region":"eu"}`, `{"amount":1.50e2,"region":"eu"}`
		from.publish(r, []rig.Message{newMessage("marked", "\ufeff"+order), newMessage("tombstone", "")})
		r.WaitForStream("OUT", 2)
		from.publishCompressed(t, r, rig.Message{ID: "gzip", Body: compress(t, []byte(order))})
		r.WaitForStream("OUT", 3)
		from.stop(t, r, router)

		arrived := r.ReadStream("OUT")
		plain, err := gzip.NewReader(bytes.NewReader(arrived[2].Body))
		rig.Must(t, err)
		arrived[2].Body, err = io.ReadAll(plain)
		rig.Must(t, err)
		lines := describe(arrived)
		slices.Sort(lines)
		rig.Equal(t, "messages", lines, []string{"gzip out.eu " + edited, "marked out.eu \ufeff" + edited, "tombstone out.gone "})
	})
}

func TestLargeNumbersAreExactOrAnError(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream,
		`{ broker = "nats", stream = "OUT", subject = "out.{body.id}", when = "body.id == 18446744073709551615", set.body.text = "string(body.id)", create = true }`,
		`to.square = { broker = "nats", stream = "OUT", subject = "out.square", otherwise = true, set.body = "body.id * body.id", create = true }`))
	router := r.Start("main")
	fromNATS.publish(r, []rig.Message{
		newMessage("largest", `{"id":18446744073709551615}`),
		newMessage("overflows", `{"id":9007199254740993}`),
	})
	parked := r.WaitForParked(1)
	fromNATS.stop(t, r, router)
	rig.Equal(t, "messages", describe(r.ReadStream("OUT")),
		[]string{`largest out.18446744073709551615 {"id":18446744073709551615,"text":"18446744073709551615"}`})
	rig.Equal(t, "parked messages", rig.ReasonsOf(t, parked), rig.Reasons{"overflows": "transform_failed"})
}

func TestTypeRoutesAMessageWhoseStackTraceIsRemoved(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromQueue,
		`{ broker = "nats", stream = "OUT", subject = "out.{properties.type}", when = "properties.type == 'Failed'", remove = ["headers.x-stacktrace"], create = true }`,
		`to.rest = { broker = "nats", stream = "OUT", subject = "out.rest", otherwise = true, create = true }`))
	router := r.Start("main")
	headers := amqp.Table{"x-stacktrace": strings.Repeat("\tat a.B.c(B.java:1)\n", 3000), "kept": "yes"}
	r.PublishAMQP("amq.topic", "in.new", amqp.Publishing{MessageId: "stripped", Type: "Failed", Headers: headers, Body: []byte("not JSON")})
	r.PublishAMQP("amq.topic", "in.new", amqp.Publishing{MessageId: "whole", Type: "Other", Headers: headers})
	parked := r.WaitForParked(1)
	r.WaitForStream("OUT", 1)
	fromRabbit.stop(t, r, router)

	rig.Equal(t, "parked messages", rig.ReasonsOf(t, parked), rig.Reasons{"whole": "too_large"})
	rig.Equal(t, "messages", describe(r.ReadStream("OUT")), []string{"stripped out.Failed not JSON"})
	stored, err := r.Stream("OUT").GetMsg(t.Context(), 1)
	rig.Must(t, err)
	rig.Equal(t, "the kept and the removed header", []string{stored.Header.Get("kept"), stored.Header.Get("x-stacktrace")}, []string{"yes", ""})
}
