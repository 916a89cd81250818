package move

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestNothingIsCopiedUnasked(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 5})
	r.CreateQueue("out")
	r.PublishQueue("in", numbered(3))

	move(t, r, fromQueue+toQueue+"--dry-run", 0, "--allow-copies", "3 messages at the source, none read")
	move(t, r, fromQueue+toQueue+"--dry-run --from-management-url ${MANAGEMENT_URL}", 0, "--allow-copies", "3 messages at the source, none read")
	move(t, r, fromQueue+"--to ${AMQP_URL} --to-queue missing --dry-run", 1, "does not exist")
	move(t, r, fromQueue+toQueue+"--where body.n==1", 1, "--allow-copies")
	first, _, err := r.Channel().Get("in", true)
	rig.Must(t, err)
	if first.MessageId != "m-0" || first.Redelivered || first.Headers["Router-Publish-Id"] != nil {
		t.Errorf("the first message was changed: %+v", first)
	}
}

// A quorum queue hands out the copy of a message of high priority before older messages of normal priority.
func TestCopiesOfHighPriorityHideNoMessage(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(60)
	r.CreateQueue("in")
	for i, m := range sent {
		r.PublishAMQP("", "in", amqp.Publishing{MessageId: m.ID, Body: m.Body, Priority: []uint8{9, 0, 0}[i%3]})
	}
	move(t, r, fromQueue+allowCopies+"--to x.jsonl --dry-run", 0, "60 of 60 would move") // so the next move reads another's copies
	move(t, r, fromQueue+allowCopies+"--to x.jsonl --where body.n%3!=0 --rate 50", 0, "40 of 60 moved, 20 passed over")
	rig.Equal(t, "what stayed", len(drainSource(r, 20)), 20)
}

func TestCopiesPushNothingOutOfAFullQueue(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{
		"drop-head":      `"max-length": 90`,
		"bytes":          `"max-length-bytes": 810`,
		"reject-publish": `"max-length": 90, "overflow": "reject-publish"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, sent := rig.New(t), numbered(100)[10:]
			r.SetPolicy("limit", "^in$", `{"delivery-limit": 0, `+limit+`}`)
			r.CreateQueue("in")
			r.PublishQueue("in", sent)
			move(t, r, fromQueue+allowCopies+"--to x.jsonl --dry-run", 0, "90 of 90 would move")
			rig.ExactlyOnce(t, sent, drainSource(r, len(sent)))
		})
	}
}

func TestADestinationThatConfirmsAndDiscards(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(200)
	r.SetPolicy("limit", "^out$", `{"max-length": 5}`)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "classic"})
	r.DeclareQueue("out", amqp.Table{"x-queue-type": "classic"})
	r.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 5})
	r.PublishQueue("in", sent)

	move(t, r, fromQueue+toStream, 1, "--allow-discard")
	move(t, r, fromQueue+toQueue+"--to-management-url ${MANAGEMENT_URL}", 1, "drops its oldest messages", "--allow-discard")
	rig.Equal(t, "the source's length", r.Queue("in").Messages, len(sent))
	move(t, r, fromQueue+toStream+"--limit 10 --allow-discard", 0, "10 of 200 moved")

	// Only its length shows what this queue does. The five that it took before it was full may be lost.
	move(t, r, fromQueue+toQueue, 1, "cannot see", "probably discards")
	rig.Eventually(t, func() error { return isTrue(r.Queue("in").Messages >= len(sent)-10-5) })
}

func TestEqualMessagesAreNotMerged(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", amqp.Table{"x-queue-type": "classic"})
	r.CreateStream("OUT", "out.>")
	r.PublishQueue("in", slices.Repeat(numbered(1), 2))
	move(t, r, fromQueue+toStream+"--dry-run", 0) // so both are redelivered
	r.WaitForQueue("in", 2)
	move(t, r, fromQueue+toStream+"--limit 1", 0)
	move(t, r, fromQueue+toStream, 0)
	rig.Equal(t, "the stream's length after two moves from a queue", r.StreamLength("OUT"), 2)

	line := func(id, body string) string {
		return fmt.Sprintf(`{"message": {"id": %q, "subject": "a"}, "body_json": %q}`+"\n", id, body)
	}
	for _, step := range []struct {
		file, text string
		stored     int
	}{
		{"a.jsonl", line("", "tick") + line("1", "one"), 2},
		{"a.jsonl", line("", "tick") + line("1", "one"), 0},
		{"b.jsonl", line("", "tick") + line("1", "one"), 2},
		{"b.jsonl", line("", "tick") + line("1", "one") + line("2", "two"), 2},
	} {
		before := r.StreamLength("OUT")
		r.Write(step.file, []byte(step.text))
		move(t, r, "--from "+step.file+" "+toStream, 0)
		rig.Equal(t, "stored from "+step.file+": "+step.text, r.StreamLength("OUT")-before, step.stored)
	}
}

// The queue would drop the messages in flight at a kill.
func TestAClosedTerminalIsNoKill(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(300)
	r.SetPolicy("limit", "^in$", `{"delivery-limit": 0}`)
	r.CreateQueue("in")
	r.CreateStream("OUT", "out.>")
	r.PublishQueue("in", sent)
	running := r.Background(words(fromQueue + toStream + "--rate 20")...)
	rig.Eventually(t, func() error { return isTrue(r.StreamLength("OUT") > 2) })
	running.Signal(syscall.SIGHUP)
	if status := running.Wait(); status < 0 || status > 1 {
		t.Fatalf("the move ended with status %d", status)
	}
	if diff := rig.Account(sent, append(r.ReadStream("OUT"), r.DrainQueue("in")...)); !diff.Within(len(sent)) {
		t.Error(diff)
	}
}
