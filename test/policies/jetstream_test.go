package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

// The outputs of a streamRig's route.
const (
	// toOutQueue shows every repeat, because RabbitMQ does not deduplicate.
	toOutQueue = `to.out = { broker = "rabbit", queue = "out" }`
	// toOutStream can be made to hold with fillOutput.
	toOutStream = `to.out = { broker = "nats", stream = "OUT", subject = "out" }`
	// toBoundKeys delivers in.good to the queue "out". Any other subject is unroutable, and waits for a retry.
	toBoundKeys = `to.out = { broker = "rabbit", exchange = "amq.direct" }`
	retryLate   = `retry = { attempts = 5, delays = ["1h"] }`
)

// streamRig runs the route "main" from the stream IN, which takes in.>.
type streamRig struct {
	*rig.Rig
	t  *testing.T
	in jetstream.Stream
}

func newStreamRig(t *testing.T, conf jetstream.StreamConfig) *streamRig {
	t.Helper()
	t.Parallel()
	r := &streamRig{Rig: rig.New(t), t: t}
	r.putSource(conf)
	r.CreateStream("OUT", "out")
	r.DeclareQueue("out", nil)
	r.Bind("out", "amq.direct", "in.good")
	return r
}

func (r *streamRig) putSource(conf jetstream.StreamConfig) {
	conf.Name, conf.Subjects = "IN", []string{"in.>"}
	r.in = r.PutStream(conf)
}

// route writes the file. from has further keys of the source, each after a comma.
func (r *streamRig) route(from string, lines ...string) {
	r.Routes(rig.Unmanaged + "[routes.main]\nfrom = { broker = \"nats\", stream = \"IN\"" + from + " }\n" + strings.Join(lines, "\n"))
}

func (r *streamRig) send(subject, prefix string, n int) []rig.Message {
	r.t.Helper()
	messages := rig.Messages(prefix, n, 64)
	r.PublishNATS(subject, messages)
	return messages
}

// fillOutput leaves no room in the stream OUT, and returns the function that empties it again.
func (r *streamRig) fillOutput() (empty func()) {
	conf := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	out := r.PutStream(conf)
	r.send("out", "filler", 1)
	return func() {
		conf.MaxMsgs = -1
		r.PutStream(conf)
		rig.Must(r.t, out.DeleteMsg(r.t.Context(), 1))
	}
}

func (r *streamRig) waitForConsumer(what string, holds func(*jetstream.ConsumerInfo) bool) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		consumer, err := r.in.Consumer(r.t.Context(), "router-main")
		if err == nil && !holds(consumer.CachedInfo()) {
			return fmt.Errorf("the consumer is not %s: %+v", what, consumer.CachedInfo())
		}
		return err
	})
}

func (r *streamRig) waitForPending(n int) {
	r.t.Helper()
	r.waitForConsumer("caught up", func(c *jetstream.ConsumerInfo) bool { return c.NumPending == 0 && c.NumAckPending == n })
}

func (r *streamRig) waitForNoConsumer(name string) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if _, err := r.in.Consumer(r.t.Context(), name); !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return fmt.Errorf("consumer %s is still there: %w", name, err)
		}
		return nil
	})
}

// waitOut returns when the server has deleted a consumer that was unused for so long.
func (r *streamRig) waitOut(unused time.Duration) {
	r.t.Helper()
	canary, err := r.JetStream().CreateConsumer(r.t.Context(), "OUT", jetstream.ConsumerConfig{InactiveThreshold: unused})
	rig.Must(r.t, err)
	rig.Eventually(r.t, func() error {
		if _, err := canary.Info(r.t.Context()); !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return fmt.Errorf("the canary is still there: %w", err)
		}
		return nil
	})
}

func (r *streamRig) waitForEmptySource() {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		info, err := r.in.Info(r.t.Context())
		if err == nil && info.State.Msgs > 0 {
			return fmt.Errorf("the source still has %d messages", info.State.Msgs)
		}
		return err
	})
}

// streamIncident is a line of the log.
type streamIncident struct {
	Msg, Kind, Detail, Fix string
	Messages               int
}

// streamIncidents lists the incidents of a kind, or with "" of every kind.
func streamIncidents(kind string, routers ...*rig.Router) (found []streamIncident) {
	for _, router := range routers {
		for line := range strings.Lines(router.Log()) {
			var i streamIncident
			if json.Unmarshal([]byte(line), &i) == nil && i.Msg == "incident" && (kind == "" || i.Kind == kind) {
				found = append(found, i)
			}
		}
	}
	return found
}

func discardedFromStream(routers ...*rig.Router) (total int) {
	for _, incident := range streamIncidents("discarded", routers...) {
		total += incident.Messages
	}
	return total
}

// endWith waits for the messages in the queue "out", stops the router, and checks that each came once.
func (r *streamRig) endWith(router *rig.Router, batches ...[]rig.Message) {
	r.t.Helper()
	want := slices.Concat(batches...)
	r.WaitForQueue("out", len(want))
	r.waitForConsumer("at the end", func(c *jetstream.ConsumerInfo) bool { return c.NumPending == 0 })
	router.Stop()
	rig.ExactlyOnce(r.t, want, r.DrainQueue("out"))
}
