package inspect

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"wasmrouter/test/rig"
)

const tailRoutes = rig.Brokers + `
[routes.orders]
from = { broker = "rabbit", queue = "in", create = true }
in_flight = 8
unmatched = "drop"
retry = { attempts = 2, delays = ["50ms"] }
to.archive = { broker = "nats", stream = "OUT", subject = "out.{subject}", create = true, when = "body.kind == nil || body.kind != 'drop'" }
to.nowhere = { broker = "rabbit", exchange = "amq.topic", when = "body.kind == 'lost'" }

[requests.prices]
from = { broker = "nats", subject = "price.>" }
timeout = "1m"
to.server = { broker = "nats", subject = "server.{subject}" }
`

func waitForText(t *testing.T, command *rig.Router, text string, times int) {
	t.Helper()
	rig.Eventually(t, func() error {
		if strings.Count(command.Log(), text) < times {
			return fmt.Errorf("%q is not %d times in: %s", text, times, command.Log())
		}
		return nil
	})
}

// startTail returns once both replicas are watched.
func startTail(t *testing.T, r *rig.Rig, args ...string) *rig.Router {
	t.Helper()
	tail := r.Background(append([]string{"tail"}, args...)...)
	waitForText(t, tail, "Watching ", 2)
	return tail
}

type sample struct {
	Replica, Outcome, Reason string
	Message                  struct{ ID string }
	To                       []struct{ Output, Address, Outcome string }
	BodyJSON                 struct{ Kind string } `json:"body_json"`
}

func samplesOf(t *testing.T, tail *rig.Router) []sample {
	t.Helper()
	return rig.JSONLines[sample](t, strings.Join(regexp.MustCompile(`(?m)^\{.*\n`).FindAllString(tail.Log(), -1), ""))
}

func TestTailShowsWhereMessagesWentOnEveryReplica(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(tailRoutes)
	rig.Contains(t, r.Command("tail", "order").Stderr, `did you mean "orders"`)
	rig.Equal(t, "the status after a bad condition", r.Command("tail", "orders", "--where", "body.").Status, 2)
	rig.Contains(t, r.Command("tail", "orders").Stderr, "no router is running")
	replicas := []*rig.Router{r.Start("orders", "prices"), r.Start("orders", "prices")}

	all := startTail(t, r, "orders", "--json")
	rare := startTail(t, r, "orders", "--where", "body.kind != nil", "--limit", "4")
	requests := startTail(t, r, "prices", "--limit", "2")
	startTail(t, r, "orders", "--where", "false").Kill()

	const common = 1000
	r.PublishQueue("in", rig.Messages("common", common, 100))
	r.PublishQueue("in", []rig.Message{
		{ID: "a\x1b[2J", Body: []byte("{\"kind\":\"\u202egood\"}")}, {ID: "b", Body: []byte(`{"kind":"drop"}`)}, {ID: "c", Body: []byte(`{"kind":"lost"}`)},
	})
	rig.Equal(t, "the status at the limit", rare.Wait(), 0)
	rig.Contains(t, rare.Log(), `a\x1b[2J  delivered → to.archive out.in`, `{"kind":"\u202egood"}`, "b  dropped: no output takes it",
		"c  retried, again in 50ms → to.archive out.in, to.nowhere in (rejected); unroutable: ", "c  parked as 1 → to.nowhere in (rejected); unroutable: ",
		"Showed 4 messages")
	rig.Equal(t, "raw control characters", strings.ContainsAny(rare.Log(), "\x1b\u202e"), false)

	askTwice(t, r)
	rig.Equal(t, "the status at the limit", requests.Wait(), 0)
	rig.Contains(t, requests.Log(), "answered in ", "→ to.server server.price.tea", "no_responder", "3 bytes: one")

	for _, replica := range replicas {
		replica.WaitForLog("tail ended", "detail=its watcher is gone")
		replica.Stop()
	}
	waitForText(t, all, "Not watching ", 2)
	all.Signal(os.Interrupt)
	rig.Equal(t, "the status after Ctrl-C", all.Wait(), 0)
	samples, byReplica := samplesOf(t, all), map[string]bool{}
	for _, s := range samples {
		byReplica[s.Replica] = true
		if strings.HasPrefix(s.Message.ID, "common") {
			rig.Equal(t, "a sample", fmt.Sprint(s.Outcome, s.To), "delivered[{archive out.in confirmed}]")
		}
	}
	rig.Equal(t, "replicas that sent samples", len(byReplica), 2)
	rig.Contains(t, all.Log(), "Showed "+strconv.Itoa(len(samples))+" messages, and skipped "+strconv.Itoa(common+4-len(samples))+".")
}

// askTwice sends a request that is answered, and one that nobody listens for.
func askTwice(t *testing.T, r *rig.Rig) {
	t.Helper()
	conn := r.JetStream().Conn()
	_, err := conn.Subscribe("server.price.tea", func(m *nats.Msg) { _ = m.Respond(nil) })
	rig.Must(t, err)
	_, err = conn.Request("price.tea", []byte("one"), time.Minute)
	rig.Must(t, err)
	if _, err = conn.Request("price.coffee", nil, time.Minute); !errors.Is(err, nats.ErrNoResponders) {
		t.Fatalf("a request that nobody listens for: %v", err)
	}
}
