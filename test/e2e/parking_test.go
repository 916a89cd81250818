package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const toDirect = `{ broker = "rabbit", exchange = "amq.direct" }`

func TestExactlyTheUnroutableAreParked(t *testing.T) {
	t.Parallel()
	for _, from := range sides {
		t.Run(from.name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.CreateQueue("out")
			rig.Must(t, r.Channel().QueueBind("out", "in.bound", "amq.direct", false, nil))
			r.Routes(rig.Brokers + route(from.from, toDirect, "retry.attempts = 1"))
			r.Start("main").Stop()
			// Twice the default window waits for the router.
			sent := rig.Messages("m", 2048, 64)
			var routable []rig.Message
			unroutable := map[string]string{}
			for i := 0; i < len(sent); i += 2 {
				sent[i].Subject, sent[i+1].Subject = "in.bound", "in.unbound"
				routable, unroutable[sent[i+1].ID] = append(routable, sent[i]), "unroutable"
			}
			from.publish(r, sent)
			router := r.Start("main")
			r.WaitForQueue("out", len(routable))
			r.WaitForParked(len(unroutable))
			router.Stop()
			rig.ExactlyOnce(t, routable, r.DrainQueue("out"))
			rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), unroutable)
			requireEmptySource(t, r, from)
			rig.Contains(t, r.Output("parked", "list"), "These are the oldest 100.")
		})
	}
}

func TestRetryThenPark(t *testing.T) {
	t.Parallel()
	for _, from := range sides {
		t.Run(from.name, func(t *testing.T) {
			t.Parallel()
			r, router := start(t, route(from.from, toDirect, `retry = { attempts = 3, delays = ["200ms", "400ms"] }`,
				`to.copy = { broker = "rabbit", queue = "copy", create = true }`))
			sent, before := rig.Messages("m", 1, 64), time.Now()
			from.publish(r, sent)
			router.WaitForLog("message parked")
			router.Stop()
			parked := r.WaitForParked(1)
			rig.Equal(t, "parked", rig.ReasonsOf(t, parked), map[string]string{"m-0": "unroutable"})
			rig.Equal(t, "attempts", parked[0].Attempts, 3)
			rig.Equal(t, "subject", parked[0].Subject, "in.new")
			if waited := parked[0].ParkedAt.Sub(before); waited < 600*time.Millisecond {
				t.Errorf("parked after %s, before both delays had passed", waited)
			}
			// An output that confirmed is left out of the retries.
			rig.ExactlyOnce(t, sent, r.DrainQueue("copy"))
			requireEmptySource(t, r, from)
		})
	}
}

func TestBodyAboveMaxPayloadIsParkedWhole(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(onRabbit.from, onNATS.to))
	sent := rig.Messages("m", 3, 64)
	sent[1].Body = make([]byte, 3*r.JetStream().Conn().MaxPayload())
	_, _ = rand.Read(sent[1].Body) // it never fails
	onRabbit.publish(r, sent)
	onNATS.wait(r, 2)
	parked := r.WaitForParked(1)
	router.Stop()
	rig.ExactlyOnce(t, []rig.Message{sent[0], sent[2]}, onNATS.read(r))
	rig.Equal(t, "parked", rig.ReasonsOf(t, parked), map[string]string{"m-1": "too_large"})
	rig.Equal(t, "--body is the body", r.Show(parked[0], "--body") == string(sent[1].Body), true)
	var record struct{ Body []byte }
	rig.Must(t, json.Unmarshal([]byte(r.Show(parked[0], "--json")), &record))
	rig.Equal(t, "--json has the body", bytes.Equal(record.Body, sent[1].Body), true)
	rig.Contains(t, r.Show(parked[0]), "max_payload", "as hex", "--body writes all of it")
	requireEmptySource(t, r, onRabbit)
}

// The guest tests run without the race detector, under which compiling a module takes many seconds.

func TestUnparseableBodiesDoNotStopAClassifier(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NoRace = true
	r.AddTriage()
	r.Routes(rig.Brokers + `
		[guests.triage]
		file = "guests/triage.wasm"
		config = { threshold = 1000 }
		timeout = "10s"
		[routes.main]
		from = ` + onRabbit.from + `
		classify = "triage"
		in_flight = 2
		to.normal = { broker = "rabbit", queue = "normal", create = true }
		to.review = { broker = "rabbit", queue = "review", create = true }`)
	router := r.Start("main")
	bodies := map[string]string{"empty": "", "brace": "{", "byte": "\xff", "small": `{"amount":5}`, "large": `{"amount":5000}`}
	var sent []rig.Message
	for _, id := range []string{"empty", "brace", "byte", "small", "large"} {
		sent = append(sent, rig.Message{ID: id, Body: []byte(bodies[id])})
	}
	onRabbit.publish(r, sent)
	review := receiveAMQP(t, r, "review")
	r.WaitForQueue("normal", 1)
	parked := r.WaitForParked(3)
	router.Stop()
	rig.Equal(t, "the guest's header", review.Headers["Triage-Reason"], "amount 5000 is above 1000")
	rig.ExactlyOnce(t, sent[3:4], r.DrainQueue("normal"))
	rig.Equal(t, "parked", rig.ReasonsOf(t, r.Parked()), map[string]string{"empty": "refused", "brace": "refused", "byte": "refused"})
	for _, p := range parked {
		rig.Equal(t, p.MessageID, r.Show(p, "--body"), bodies[p.MessageID])
	}
}

func TestAGuestsLongReasonIsBounded(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NoRace = true
	r.AddGuest("test/e2e/testdata/longreason")
	r.Routes(rig.Brokers + route(onRabbit.from, onNATS.to, `classify = "longreason"`, `retry.attempts = 1`,
		`[guests.longreason]`, `file = "guests/longreason.wasm"`, `timeout = "10s"`))
	router := r.Start("main")
	onRabbit.publish(r, rig.Messages("m", 1, 64))
	p := r.WaitForParked(1)[0]
	router.Stop()
	if p.Detail == "" || len(p.Detail) > 4096 || len(router.Log()) > 16<<10 {
		t.Errorf("the detail has %d bytes and the log %d", len(p.Detail), len(router.Log()))
	}
	requireEmptySource(t, r, onRabbit)
}

func TestControlCharactersStayText(t *testing.T) {
	t.Parallel()
	const controls = "a\x1b[2J\r\nforged\x07\x7f\u009b\u202e"
	requireEscaped := func(t *testing.T, what, text string) {
		t.Helper()
		rig.Contains(t, text, "forged")
		if strings.Contains(text, "\nforged") || strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && !unicode.IsGraphic(c) }) {
			t.Errorf("%s has raw control characters: %q", what, text)
		}
	}
	for _, format := range []string{"text", "json"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.LogFormat = format
			r.CreateQueue("in")
			rig.Must(t, r.Channel().QueueBind("in", "", "amq.fanout", false, nil))
			r.Routes(rig.Brokers + route(`{ broker = "rabbit", queue = "in" }`, onNATS.to))
			rig.Must(t, r.Channel().Publish("amq.fanout", controls, false, false,
				amqp.Publishing{MessageId: controls, Type: controls, Headers: amqp.Table{controls: controls}, Body: []byte(controls)}))
			router := r.Start()
			p := r.WaitForParked(1)[0]
			router.Stop()
			rig.Equal(t, "record", []string{p.Reason, p.MessageID, p.Subject}, []string{"bad_address", controls, controls})
			requireEscaped(t, "the log", router.Log())
			var flags []string
			if format == "json" {
				flags = []string{"--json"}
			}
			requireEscaped(t, "parked list", r.Output(append([]string{"parked", "list"}, flags...)...))
			requireEscaped(t, "parked show", r.Show(p, flags...))
		})
	}
}

func TestParkedSelectors(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(onNATS.from, `{ broker = "rabbit", queue = "out", when = "body.ok", create = true }`))
	rig.Contains(t, r.Output("parked", "list"), "No parked messages.")
	onNATS.publish(r, []rig.Message{{ID: "a", Body: []byte("{}")}, {ID: "b", Body: []byte("{")}, {ID: "c", Body: []byte("{}")}})
	first := r.WaitForParked(3)[0]
	router.Stop()
	for flags, want := range map[string]int{"--reason unmatched": 2, "--route main": 3, "--limit 1": 1} {
		listed, err := rig.ParseParked(r.Output(strings.Fields("parked list --json " + flags)...))
		rig.Must(t, err)
		rig.Equal(t, flags, len(listed), want)
	}
	rig.Contains(t, r.Show(first), first.Reason, "IN, sequence", "in.new")
	absent := r.Command("parked", "show", "99")
	rig.Equal(t, "status", absent.Status, 1)
	rig.Contains(t, absent.Stderr, "no message is parked with id 99")
}
