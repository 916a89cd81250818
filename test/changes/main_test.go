// Package changes tests edits, splits and transforms with the built router on real brokers.
package changes

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.RunOverlapping(m)) }

// source is one kind of broker, as the stream IN or the queue "in".
type source struct {
	name, from string
	publish    func(r *rig.Rig, messages []rig.Message)
	// publishCompressed publishes a body that is in gzip, and says so.
	publishCompressed func(t *testing.T, r *rig.Rig, m rig.Message)
	// unacked counts what a stopped router has left in the source.
	unacked func(r *rig.Rig) int
}

var (
	fromNATS = source{
		name: "nats", from: rig.FromStream,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishNATS("in.new", messages) },
		publishCompressed: func(t *testing.T, r *rig.Rig, m rig.Message) {
			t.Helper()
			header := nats.Header{"Router-Content-Encoding": {"gzip"}}
			_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "in.new", Header: header, Data: m.Body}, jetstream.WithMsgID(m.ID))
			rig.Must(t, err)
		},
		unacked: func(r *rig.Rig) int {
			info := r.Consumer("IN", "router-main")
			return info.NumAckPending + int(info.NumPending)
		},
	}
	fromRabbit = source{
		name: "rabbit", from: rig.FromQueue,
		publish: func(r *rig.Rig, messages []rig.Message) { r.PublishExchange("amq.topic", "in.new", messages) },
		publishCompressed: func(_ *testing.T, r *rig.Rig, m rig.Message) {
			r.PublishAMQP("amq.topic", "in.new", amqp.Publishing{MessageId: m.ID, Body: m.Body, ContentEncoding: "gzip"})
		},
		unacked: func(r *rig.Rig) int { return r.Queue("in").Messages },
	}
)

// eachSource runs a test once for each kind of source, beside the other tests.
func eachSource(t *testing.T, test func(t *testing.T, from source)) {
	t.Parallel()
	for _, from := range []source{fromNATS, fromRabbit} {
		t.Run(from.name, func(t *testing.T) {
			t.Parallel()
			test(t, from)
		})
	}
}

// stop stops the router, and requires that it acked everything.
func (s source) stop(t *testing.T, r *rig.Rig, router *rig.Router) {
	t.Helper()
	router.Stop()
	rig.Eventually(t, func() error {
		if left := s.unacked(r); left > 0 {
			return fmt.Errorf("%d messages are left in the source", left)
		}
		return nil
	})
}

func newMessage(id, body string) rig.Message { return rig.Message{ID: id, Body: []byte(body)} }

// describe gives a line for each message, with its id, subject and body.
func describe(messages []rig.Message) (lines []string) {
	for _, m := range messages {
		lines = append(lines, fmt.Sprintf("%s %s %s", m.ID, m.Subject, m.Body))
	}
	return lines
}

func compress(t *testing.T, plain []byte) []byte {
	t.Helper()
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := w.Write(plain)
	rig.Must(t, err)
	rig.Must(t, w.Close())
	return compressed.Bytes()
}
