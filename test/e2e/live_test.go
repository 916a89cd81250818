package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

// risks returns the warnings of `router check --live`.
func risks(t *testing.T, r *rig.Rig) (all []rig.Risk) {
	t.Helper()
	for line := range strings.Lines(r.Output("check", "--live", "--json")) {
		var report struct{ Risks []rig.Risk }
		rig.Must(t, json.Unmarshal([]byte(line), &report))
		all = append(all, report.Risks...)
	}
	return all
}

func TestLevelsComeFromTheBrokers(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("FILE", "file")
	_, err := r.JetStream().CreateStream(t.Context(), jetstream.StreamConfig{Name: "MEM", Subjects: []string{"mem"}, Storage: jetstream.MemoryStorage})
	rig.Must(t, err)
	r.CreateQueue("quorum")
	r.DeclareQueue("capped", amqp.Table{"x-max-length": 100})
	r.DeclareQueue("bounded", amqp.Table{"x-max-length": 100, "x-overflow": "reject-publish"})
	r.Bind("quorum", "amq.fanout", "")
	r.Bind("capped", "amq.fanout", "")
	routes := "[brokers.blind]\nurl = '${AMQP_URL}'\n"
	outputs := []struct{ name, to, guarantee string }{
		{"file", `broker = "nats", subject = "file", require = "stored"`, "stored\n"},
		{"memory", `broker = "nats", subject = "mem", require = "accepted"`, "accepted, but for 1 broker setting"},
		{"quorum", `broker = "rabbit", queue = "quorum", require = "stored"`, "stored\n"},
		{"modest", `broker = "rabbit", queue = "bounded", require = "accepted"`, "stored\n"},
		{"capped", `broker = "rabbit", queue = "capped"`, "accepted, but for 1 broker setting"},
		{"exchange", `broker = "rabbit", exchange = "amq.fanout"`, "accepted, but for 1 broker setting"},
		{"blind", `broker = "blind", queue = "quorum"`, "accepted (unverified)\n"},
	}
	for _, out := range outputs {
		// A route is as strong as its weakest output.
		routes += fmt.Sprintf("[routes.%s]\nfrom = %s\nto.a = { %s }\nto.b = { broker = 'nats', subject = 'file' }\n", out.name, onNATS.from, out.to)
	}
	r.Routes(rig.Brokers + routes)
	report := r.Output("check", "--live")
	for _, out := range outputs {
		rig.Contains(t, report, "route "+out.name+": at least once, "+out.guarantee)
	}
	router := r.Start("memory", "blind")
	onNATS.publish(r, rig.Messages("m", 1, 64))
	r.WaitForStream("MEM", 1)
	router.Stop()

	for name, to := range map[string]string{
		"a drop-head queue": `broker = "rabbit", queue = "capped"`,
		"an exchange":       `broker = "rabbit", exchange = "amq.fanout"`,
		"a memory stream":   `broker = "nats", subject = "mem"`,
	} {
		startupError{name, route(onRabbit.from, "{ require = 'stored', "+to+" }"), "routes.main.to.out.require", "is only accepted"}.check(t, r)
	}
}

// topology describes all that is declared on both brokers.
func topology(t *testing.T, r *rig.Rig) []string {
	t.Helper()
	var all []string
	for _, path := range []string{"queues/%s?disable_stats=true&columns=name,arguments", "exchanges/%s?columns=name", "bindings/%s", "policies/%s"} {
		answer, err := r.Vhost.Rabbit.API(http.MethodGet, fmt.Sprintf(path, r.Vhost.Name), "")
		rig.Must(t, err)
		all = append(all, string(answer))
	}
	streams := r.JetStream().ListStreams(t.Context())
	for info := range streams.Info() {
		all = append(all, fmt.Sprint(info.Config.Name, info.Config.Subjects, info.State.LastSeq, info.State.Consumers))
	}
	rig.Must(t, streams.Err())
	consumer, err := r.JetStream().Consumer(t.Context(), "IN", "router-main")
	rig.Must(t, err)
	all = append(all, fmt.Sprint(consumer.CachedInfo().Config.AckWait, consumer.CachedInfo().Delivered.Consumer))
	slices.Sort(all)
	return all
}

func TestCheckLiveChangesNothing(t *testing.T) {
	t.Parallel()
	r, router := start(t, route(onNATS.from, onRabbit.to))
	router.Stop()
	r.CreateQueue("in")
	onNATS.publish(r, rig.Messages("m", 1, 64))
	r.PublishQueue("in", rig.Messages("m", 1, 64))
	// A run would update a consumer, make another, bind, lock, and create a stream, a queue and an exchange.
	r.Routes(rig.Brokers + route(onNATS.ackWait("1m"), `{ broker = "rabbit", exchange = "new", create = true }`,
		"[routes.second]", "from = "+onNATS.from, toCopy,
		"[routes.third]", "from = "+onRabbit.from, "ordered = true", "to.out = "+onNATS.to))
	before := topology(t, r)
	rig.Contains(t, r.Output("check", "--live"), "is valid: 3 routes")
	rig.Equal(t, "the brokers", topology(t, r), before)
	rig.Equal(t, "the waiting message was delivered before", receiveAMQP(t, r, "in").Redelivered, false)
}

// fixAll expects the warnings, runs each command that they print, and requires that none is left.
func fixAll(t *testing.T, r *rig.Rig, warnings ...string) {
	t.Helper()
	found := risks(t, r)
	rig.Equal(t, "warnings", len(found), len(warnings))
	rig.Contains(t, r.Output("check", "--live"), warnings...)
	var done []string
	for _, one := range found {
		if slices.Contains(done, one.Fix) {
			continue
		}
		done = append(done, one.Fix)
		// A real shell splits the words, as it would for whoever pastes them.
		words, err := exec.Command("sh", "-c", `rabbitmqctl() { printf '%s\n' "$@"; }; `+one.Fix).Output()
		rig.Must(t, err)
		_, err = r.Vhost.Rabbit.Ctl(strings.Split(strings.TrimSuffix(string(words), "\n"), "\n")...)
		rig.Must(t, err)
	}
	rig.Equal(t, fmt.Sprintf("warnings after %q", done), risks(t, r), nil)
}

func TestPrintedCommandsFixRabbitMQ(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const source = "in (it's 'odd')"
	for _, queue := range []string{source, "capped", "ttl", "expiring"} {
		r.CreateQueue(queue)
	}
	r.SetPolicy("in", "^in", `{"delivery-limit": 10}`)
	r.SetPolicy("capped", "^capped", `{"max-length": 1000}`)
	r.SetPolicy("ttl", "^ttl", `{"message-ttl": 3600000}`)
	r.SetPolicy("expiring", "^expiring", `{"expires": 3600000, "max-length": 1000, "overflow": "reject-publish"}`)
	r.Routes(rig.Brokers + route(fmt.Sprintf("{ broker = 'rabbit', queue = %q }", source), `{ broker = "rabbit", queue = "capped" }`,
		`to.ttl = { broker = "rabbit", queue = "ttl" }`, `to.expiring = { broker = "rabbit", queue = "expiring" }`))
	fixAll(t, r, "gives up on a message after 10 redeliveries", `"capped" drops its oldest`, `"ttl" drops messages that wait`, `"expiring" is deleted`)
	rig.Contains(t, r.Output("check", "--live"), "route main: at least once, stored\n")
	kept, err := r.Vhost.Rabbit.API(http.MethodGet, "queues/"+r.Vhost.Name+"/expiring?disable_stats=true", "")
	rig.Must(t, err)
	rig.Contains(t, string(kept), `"max-length":1000`)
}

// A queue has one policy, so one command must not undo another.
func TestPrintedCommandsFixSeveralSettingsOfOneQueue(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateQueue("out")
	r.SetPolicy("out", "^out", `{"message-ttl": 3600000, "expires": 3600000}`)
	r.Routes(rig.Brokers + route(onNATS.from, onRabbit.to))
	fixAll(t, r, "drops messages that wait", "is deleted")
}

func TestDiscardingArgumentsNeedANewQueue(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("out", amqp.Table{"x-message-ttl": 3600000})
	r.Routes(rig.Brokers + route(onNATS.from, onRabbit.to))
	rig.Contains(t, r.Output("check", "--live"), "fix: drain it, run rabbitmqctl delete_queue -p "+r.Vhost.Name+" out", "without x-message-ttl")
}

// The nats command is not a dependency, so the test makes each edit through the API.
func TestPrintedCommandsNameWhatFixesNATS(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	in := jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: time.Hour}
	out := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 1000}
	theirs := jetstream.ConsumerConfig{Durable: "theirs", MaxDeliver: 10, MaxAckPending: -1}
	r.Routes(rig.Brokers + route(`{ broker = "nats", stream = "IN", consumer = "theirs" }`, onNATS.to))
	fixes := func() (all []string) {
		for _, conf := range []jetstream.StreamConfig{in, out} {
			_, err := r.JetStream().CreateOrUpdateStream(t.Context(), conf)
			rig.Must(t, err)
		}
		_, err := r.JetStream().CreateOrUpdateConsumer(t.Context(), "IN", theirs)
		rig.Must(t, err)
		for _, one := range risks(t, r) {
			all = append(all, one.Fix)
		}
		return all
	}
	rig.Equal(t, "commands", fixes(),
		[]string{"nats stream edit IN --max-age 0", "nats consumer edit IN theirs --max-deliver=-1", "nats stream edit OUT --discard new"})
	rig.Contains(t, r.Output("check", "--live"), "route main: at least once, stored, but for 3 broker settings")
	in.MaxAge, theirs.MaxDeliver, out.Discard = 0, -1, jetstream.DiscardNew
	rig.Equal(t, "commands after the edits", fixes(), nil)
}
