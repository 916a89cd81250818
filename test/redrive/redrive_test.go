package redrive

import (
	"bytes"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestRateAndLimit(t *testing.T) {
	t.Parallel()
	r, sent := parked(t, 30, rig.ToStream)
	began := time.Now()
	run(t, r, "redrive --all --limit 11 --rate 5", 0, "11 delivered")
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("11 messages at 5 a second took only %s", took)
	}
	rig.Equal(t, "the oldest left", r.Parked()[0].ID, 12)
	run(t, r, "redrive --route main", 0, "19 delivered")
	rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
	run(t, r, "parked", 0, "No parked messages.")
}

func TestAFailureStaysParkedAndConfirmsAreKept(t *testing.T) {
	t.Parallel()
	const toCopy = `to.copy = { broker = "rabbit", queue = "copy", create = true }`
	r, sent := parked(t, 100, rig.ToStream)
	route(r, rig.FromStream, `{ broker = "rabbit", exchange = "amq.direct" }`, toCopy)
	for range 2 {
		run(t, r, "redrive --all", 1, "completed", "100 parked")
		rig.Equal(t, "unroutable", len(rig.JSONLines[rig.Parked](t, run(t, r, "parked list --json --reason unroutable", 0))), 100)
		rig.Equal(t, "parked", r.StreamLength(storeName), 100)
	}
	route(r, rig.FromStream, rig.ToQueue, toCopy)
	run(t, r, "redrive --all", 0, "100 delivered")
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
	rig.ExactlyOnce(t, sent, r.DrainQueue("copy"))
}

func TestAMQPMessagesComeOutWhole(t *testing.T) {
	t.Parallel()
	const from = `{ broker = "rabbit", queue = "in", create = true }`
	r := rig.New(t)
	route(r, from, `{ broker = "rabbit", exchange = "amq.direct" }`)
	router := r.Start("main")
	m := amqp.Publishing{
		MessageId: "a", ContentType: "image/png", ContentEncoding: "raw", CorrelationId: "c", ReplyTo: "r", Type: "t", AppId: "app",
		Priority: 3, Timestamp: time.Unix(1700000000, 0), DeliveryMode: amqp.Persistent, Body: make([]byte, 10<<20),
		Headers: amqp.Table{
			"short": int16(-2), "long": int64(1) << 60, "float": float32(1.5), "yes": true, "bytes": []byte{0, 255}, "nil": nil,
			"decimal": amqp.Decimal{Scale: 2, Value: 5}, "time": time.Unix(5, 0), "nested": amqp.Table{"list": []any{int32(1), "x"}},
		},
	}
	_, _ = rand.Read(m.Body) // it never fails
	rig.Must(t, r.Channel().Publish("", "in", true, false, m))
	r.WaitForStream(storeName, 1)
	router.Stop()
	run(t, r, "redrive --all", 1, "1 parked")
	objects, err := r.JetStream().ObjectStore(t.Context(), "router_bodies")
	rig.Must(t, err)
	held, err := objects.List(t.Context())
	rig.Must(t, err)
	rig.Equal(t, "objects after a failed redrive", len(held), 1)

	route(r, from, rig.ToQueue)
	run(t, r, "redrive --all", 0, "1 delivered")
	r.WaitForQueue("out", 1)
	d, _, err := r.Channel().Get("out", true)
	rig.Must(t, err)
	rig.Equal(t, "the body is intact", bytes.Equal(d.Body, m.Body), true)
	for name, want := range m.Headers {
		got, ok := d.Headers[name]
		rig.Equal(t, name, []any{got, ok}, []any{want, true})
	}
	rig.Equal(t, "properties",
		[]any{d.MessageId, d.ContentType, d.ContentEncoding, d.CorrelationId, d.ReplyTo, d.Type, d.AppId, d.Priority, d.Timestamp},
		[]any{m.MessageId, m.ContentType, m.ContentEncoding, m.CorrelationId, m.ReplyTo, m.Type, m.AppId, m.Priority, m.Timestamp})
	held, err = objects.List(t.Context())
	if !errors.Is(err, jetstream.ErrNoObjectsFound) {
		t.Errorf("objects left: %v, %v", held, err)
	}
}

func TestTheDuplicateWindowSwallowsNothing(t *testing.T) {
	t.Parallel()
	r, sent := parked(t, 1, rig.ToStream)
	run(t, r, "replay main --all --op once", 0)
	run(t, r, "replay main --op once", 0, "already completed")
	rig.Equal(t, "after a replay", r.StreamLength("OUT"), 1)
	run(t, r, "redrive --all", 0)
	rig.Equal(t, "after a redrive", r.StreamLength("OUT"), 2)
	router := r.Start("main")
	r.PublishNATS("in.new", []rig.Message{{ID: "live", Body: sent[0].Body}})
	r.WaitForStream("OUT", 3)
	router.Stop()
	run(t, r, "replay main --all", 0, "2 delivered")
	rig.Equal(t, "after a replay of what was delivered", r.StreamLength("OUT"), 5)
}

func TestReplayLeavesTheConsumerAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	route(r, rig.FromStream, rig.ToQueue)
	r.Start("main").Stop()
	sent := rig.Messages("m", 9, 64)
	sent[4].Body = nil
	r.PublishNATS("in.new", sent[:4])
	// A client takes an empty message with this header for the end of a pull.
	_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "in.new", Header: nats.Header{"Status": {"404"}}}, jetstream.WithMsgID(sent[4].ID))
	rig.Must(t, err)
	r.PublishNATS("in.new", sent[5:])
	at := func(sequence uint64) string {
		m, err := r.Stream("IN").GetMsg(t.Context(), sequence)
		rig.Must(t, err)
		return m.Time.Format(time.RFC3339Nano)
	}
	for flags, want := range map[string][]rig.Message{
		"--all": sent, "--from-seq 2 --to-seq 5": sent[1:5], "--from-seq 4 --limit 3": sent[3:6],
		"--since " + at(5) + " --until " + at(6): sent[4:5], "--since " + at(6): sent[5:], "--until 1h": nil, "--since 0s": nil,
	} {
		t.Log(flags)
		run(t, r, "replay main "+flags, 0)
		rig.ExactlyOnce(t, want, r.DrainQueue("out"))
	}
	consumer, err := r.JetStream().Consumer(t.Context(), "IN", "router-main")
	rig.Must(t, err)
	info := consumer.CachedInfo()
	rig.Equal(t, "delivered and pending", []uint64{info.Delivered.Consumer, info.NumPending}, []uint64{0, 9})
}

// A slow redrive leaves its temporary consumer idle for so long that the server deletes it.
func TestARedriveOutlivesItsConsumer(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), rig.Messages("m", 100, 64<<10)
	route(r, rig.FromStream, toNowhere)
	park(r, sent)
	route(r, rig.FromStream, rig.ToStream)
	command := r.Background("redrive", "--all", "--rate", "20")
	r.WaitForStream("OUT", 1)
	store, deleted := r.Stream(storeName), 0
	for name := range store.ConsumerNames(t.Context()).Name() {
		rig.Must(t, store.DeleteConsumer(t.Context(), name))
		deleted++
	}
	rig.Equal(t, "consumers deleted", deleted, 1)
	rig.Equal(t, "status", command.Wait(), 0)
	rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
}
