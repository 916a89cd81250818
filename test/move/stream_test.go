package move

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func TestReadingAStreamChangesNothing(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			r, sent := rig.New(t), numbered(600)
			r.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, Retention: retention})
			r.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "app", AckPolicy: jetstream.AckExplicitPolicy})
			r.PublishNATS("in.new", sent)
			r.CreateQueue("out")

			move(t, r, fromStream+toQueue+"--where body.n>=50", 0, "550 of 600 moved, 50 passed over")
			rig.Equal(t, "what arrived", ids(r.DrainQueue("out")), ids(sent[50:]))
			state := r.Stream("IN").CachedInfo().State
			rig.Equal(t, "messages and consumers", []int{int(state.Msgs), state.Consumers, int(r.Consumer("IN", "app").NumPending)}, []int{600, 1, 600})

			// A move into its own source ends, and a second subject gets the messages too.
			move(t, r, fromStream+"--to ${NATS_URL} --to-subject in.a", 0, "600 of 600 moved")
			move(t, r, fromStream+"--to ${NATS_URL} --to-subject in.b --limit 7", 0, "7 of 1200 moved, 1193 not read")
			move(t, r, fromStream+"--to ${NATS_URL} --to-subject in.b --limit 9", 0, "9 of 1207 moved, 7 of them already in the stream")
			rig.Equal(t, "the stream's length", r.StreamLength("IN"), 1209)
		})
	}
}

func TestAnExportOfParkedRecordsIsASource(t *testing.T) {
	t.Parallel()
	r, sent := rig.New(t), numbered(3)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, rig.With(rig.ToStream, `when = "body.ok"`)))
	router := r.Start("main")
	r.PublishNATS("in.new", sent)
	r.WaitForParked(len(sent))
	router.Stop()
	// Windows has saved the file, with a bad line in it and a last one that is cut short.
	lines := "not JSON\n" + r.Output("parked", "export") + `{"message":`
	r.Write("parked.jsonl", []byte("\ufeff"+strings.ReplaceAll(lines, "\n", "\r\n")))

	move(t, r, "--from parked.jsonl "+toStream, 1, "line 1: failed: malformed", "line 5: failed: malformed", "3 of 5 moved, 2 failed")
	arrived := r.ReadStream("OUT")
	rig.ExactlyOnce(t, sent, arrived)
	rig.Equal(t, "the subject", arrived[0].Subject, "out.in.new")
}

func TestMistakesAreRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("in")
	r.PublishQueue("in", numbered(1))
	r.Write("notes.jsonl", []byte("my notes"))
	for flags, want := range map[string]struct {
		status int
		text   string
	}{
		toQueue:                                         {2, "--from: is missing"},
		"--from ${AMQP_URL} " + toQueue:                 {2, "add --from-queue"},
		"--from ${UNSET} " + toQueue:                    {2, "needs the environment variable UNSET"},
		r.Vhost.URL():                                   {2, "unexpected URL"},
		fromQueue + toQueue + "--to-subject a":          {2, "--to-subject: is for NATS, but the broker is RabbitMQ: remove it\n"},
		fromStream + toQueue:                            {1, `stream "IN" does not exist`},
		fromQueue + "--to out.txt":                      {2, "neither a .jsonl file nor a URL"},
		fromQueue + "--to ${AMQP_URL}":                  {2, "add --to-queue or --to-exchange"},
		fromQueue + toQueue + "--rate -1":               {2, "--rate: must be"},
		fromQueue + toQueue + "--where a+":              {2, "--where: "},
		fromQueue + toQueue:                             {1, `queue "out" does not exist: create it` + "\n"},
		fromQueue + "--to notes.jsonl":                  {1, "does not end with a line of JSON"},
		fromStream + "--to ${NATS_URL}":                 {2, "is the source itself"},
		"--from notes.jsonl --to ./notes.jsonl":         {2, "is the source itself"},
		fromQueue + "--to ${AMQP_URL} --to-queue in":    {2, "is the source itself"},
		fromQueue + "--to a.jsonl --to-queue out":       {2, "is a file"},
		fromQueue + "--to a.jsonl --report notes.jsonl": {2, "file exists"},
		fromQueue + "--to a.jsonl --report a.jsonl":     {2, "--report is the destination"},
	} {
		move(t, r, flags, want.status, want.text)
	}
	rig.Equal(t, "the file", readFile(t, r, "notes.jsonl"), "my notes")
	rig.Equal(t, "the queue's length", r.Queue("in").Messages, 1)
}
