package headers_test

import (
	"bytes"
	"context"
	"maps"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/adapters/nats/natswire"
	"wasmrouter/adapters/rabbit/amqpwire"
	"wasmrouter/engine/message"
)

const (
	key      = "router-AAAAAAAAAAAAAAAAAAAA-_"
	queue    = "orders"
	owner    = "router/orders"
	patience = 30 * time.Second
)

// failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

// link is a connection to a NATS server in this process.
type link struct {
	conn *nats.Conn
	sub  *nats.Subscription
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func connect(t *testing.T) link {
	t.Helper()
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir()})
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the NATS server did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(s))
	must(t, err)
	t.Cleanup(conn.Close)
	sub, err := conn.SubscribeSync("wire")
	must(t, err)
	return link{conn, sub}
}

// send returns the headers that a subscriber gets for m.
func (l link) send(t failer, m *message.Message) nats.Header {
	t.Helper()
	h, failure := natswire.Encode(m, key)
	if failure != nil {
		t.Fatalf("encoding for NATS: %v", failure)
	}
	must(t, l.conn.PublishMsg(&nats.Msg{Subject: "wire", Header: h, Data: m.Body}))
	got, err := l.sub.NextMsg(patience)
	must(t, err)
	return got.Header
}

func (l link) cross(t failer, m *message.Message) *message.Message {
	t.Helper()
	got := natswire.Decode(m.Subject, l.send(t, m), m.Body)
	got.Origin = m.Origin
	return got
}

// stream makes a stream of the subject "stored".
func (l link) stream(t *testing.T) jetstream.JetStream {
	t.Helper()
	js, err := jetstream.New(l.conn, jetstream.WithDefaultTimeout(patience))
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "STORED", Subjects: []string{"stored"}})
	must(t, err)
	return js
}

func deliver(t failer, p amqp.Publishing, failure *message.Failure, routingKey string) amqp.Delivery {
	t.Helper()
	if failure != nil {
		t.Fatalf("encoding for AMQP: %v", failure)
	}
	must(t, p.Headers.Validate())
	return amqp.Delivery{
		Headers: maps.Clone(p.Headers), RoutingKey: routingKey, MessageId: p.MessageId, Body: p.Body, UserId: p.UserId,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo,
		Expiration: p.Expiration, Type: p.Type, AppId: p.AppId, Priority: p.Priority, Timestamp: p.Timestamp,
	}
}

func toAMQP(t failer, m *message.Message) amqp.Delivery {
	t.Helper()
	p, failure := amqpwire.Encode(m, "1", 0)
	return deliver(t, p, failure, m.Subject)
}

func fromAMQP(t failer, d amqp.Delivery) *message.Message {
	t.Helper()
	m, _, failure := amqpwire.Decode(&d, queue, owner)
	if failure != nil {
		t.Fatalf("decoding from AMQP: %v", failure)
	}
	return m
}

func same(t failer, got, want *message.Message) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := got.MarshalJSON()
		w, _ := want.MarshalJSON()
		t.Fatalf("got  %s\nwant %s\nsame body: %v", g, w, bytes.Equal(got.Body, want.Body))
	}
}

func equal[T any](t failer, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %#v\nwant %#v", got, want)
	}
}
