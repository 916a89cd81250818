package setups

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

const fromPlainQueue = `{ broker = "rabbit", queue = "in" }`

func declareExclusiveQueue(t *testing.T, r *rig.Rig, name string) {
	t.Helper()
	_, err := r.Channel().QueueDeclare(name, false, true, true, false, nil)
	rig.Must(t, err)
}

// failingLiveCheck returns all that a `check --live` prints, which must fail.
func failingLiveCheck(t *testing.T, r *rig.Rig) string {
	t.Helper()
	result := r.Command("check", "--live")
	if result.Status == 0 {
		t.Errorf("the check passes: %s", result)
	}
	return result.Stdout + result.Stderr
}

func TestTemporaryQueueOnAnOutputsExchangeCountsOnlyWhenItIsAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", nil)
	r.DeclareQueue("out", nil)
	declareExclusiveQueue(t, r, "watcher")
	r.Bind("watcher", "amq.topic", "#")
	r.Bind("out", "amq.topic", "orders.#.old")
	r.Routes(rig.Brokers + rig.Route("main", fromPlainQueue, `{ broker = "rabbit", exchange = "amq.topic", key = "orders.new", require = "stored" }`))
	rig.Contains(t, failingLiveCheck(t, r), `only transient queues such as "watcher"`, "bind a durable queue")

	r.Bind("out", "amq.topic", "orders.*")
	rig.Contains(t, r.Output("check", "--live"), `transient queue "watcher" is bound too`)
	r.Start("main")
	sent := rig.Messages("order", 10, 50)
	r.PublishQueue("in", sent)
	r.WaitForQueue("out", len(sent))
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

func TestExclusiveQueueIsRefusedUnlessAcceptedIsEnough(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("in", nil)
	declareExclusiveQueue(t, r, "theirs")
	const theirs = `{ broker = "rabbit", queue = "theirs" }`
	r.Routes(rig.Unmanaged + rig.Route("main", fromPlainQueue, theirs) + rig.Route("other", theirs, rig.ToQueue))
	rig.Contains(t, failingLiveCheck(t, r), `queue "theirs" is exclusive, so`, `require = "accepted"`, "nobody else can read it")

	r.Routes(rig.Unmanaged + rig.Route("main", fromPlainQueue, rig.With(theirs, `require = "accepted"`)))
	r.Start("main")
	r.PublishQueue("in", rig.Messages("order", 3, 50))
	r.WaitForQueue("theirs", 3)
}

func TestTwelveRoutesFlowWithAChannelMaxOfEight(t *testing.T) {
	t.Parallel()
	r := rig.On(t, brokers.PrivateNATS(t, ""), brokers.PrivateRabbit(t, "channel_max = 8").NewVhost(t))
	r.DeclareQueue("out", nil)
	file := rig.Unmanaged
	var names []string
	for i := range 12 {
		name := fmt.Sprint("r", i)
		names = append(names, name)
		r.DeclareQueue(name, nil)
		file += rig.Route(name, fmt.Sprintf(`{ broker = "rabbit", queue = %q }`, name), `{ broker = "rabbit", queue = "out" }`)
	}
	r.Routes(file)
	r.Output("check", "--live")
	r.Start(names...)
	ch := r.Channel()
	for _, name := range names {
		rig.Must(t, ch.Publish("", name, false, false, amqp.Publishing{MessageId: name}))
	}
	r.WaitForQueue("out", len(names))
}

func TestEmptyRoutingKeyStaysEmptyTowardsRabbitMQ(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("out", nil)
	r.DeclareQueue("in", nil)
	r.Bind("in", "amq.fanout", "")
	r.Routes(rig.Unmanaged + rig.Route("main", fromPlainQueue, `{ broker = "rabbit", exchange = "amq.direct", when = "subject == 'in'" }`,
		`retry = { attempts = 2, delays = ["100ms"] }`))
	router := r.Start("main")
	publish := func(id string) { r.PublishAMQP("amq.fanout", "", amqp.Publishing{MessageId: id}) }

	publish("retried, parked and redriven")
	rig.Equal(t, "attempts", r.WaitForParked(1)[0].Attempts, 2)
	router.WaitForLog("created", `what=queue "router.router.retry.100ms-keyed.in"`)
	router.WaitForLog("created", `what=fanout exchange "router.router.home.in"`)
	r.Bind("out", "amq.direct", "")
	rig.Contains(t, r.Output("redrive", "--all"), "1 delivered")
	publish("direct")
	r.WaitForQueue("out", 2)
	for _, m := range r.DrainQueue("out") {
		rig.Equal(t, "the key of "+m.ID, m.Subject, "")
	}
}

func TestRetriedMessageIsDeadLetteredWithItsEmptyKey(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DeclareQueue("dead", nil)
	r.DeclareQueue("in", amqp.Table{
		"x-queue-type": "quorum", "x-dead-letter-exchange": "amq.topic", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	r.Bind("in", "amq.fanout", "")
	r.Bind("dead", "amq.topic", "")
	// The check of native_dead_letter asks for a binding by the queue's name.
	r.DeclareQueue("by-name", nil)
	r.Bind("by-name", "amq.topic", "in")
	r.Routes(rig.Brokers + rig.Route("main", rig.With(fromPlainQueue, "native_dead_letter = true"), `{ broker = "rabbit", exchange = "amq.direct" }`,
		`retry = { attempts = 2, delays = ["100ms"] }`))
	r.Start("main")
	r.PublishAMQP("amq.fanout", "", amqp.Publishing{MessageId: "one"})
	r.WaitForQueue("dead", 1)
}

func TestEchoWithAnEmptyKeyIsIgnored(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for _, queue := range []string{"in", "echo", "out"} {
		r.DeclareQueue(queue, nil)
	}
	r.Bind("in", "amq.fanout", "")
	r.Bind("echo", "amq.direct", "")
	r.Routes(rig.Unmanaged + rig.Route("there", fromPlainQueue, `{ broker = "rabbit", exchange = "amq.direct" }`))
	router := r.Start("there")
	r.PublishAMQP("amq.fanout", "", amqp.Publishing{MessageId: "echo"})
	r.WaitForQueue("echo", 1)
	r.PublishAMQP("amq.direct", "", amqp.Publishing{MessageId: "own"})
	r.Routes(rig.Unmanaged + rig.Route("there", fromPlainQueue, `{ broker = "rabbit", exchange = "amq.direct" }`) +
		rig.Route("back", `{ broker = "rabbit", queue = "echo" }`, `{ broker = "rabbit", queue = "out" }`, `ignore_from = ["there"]`))
	router.Reload()
	r.WaitForQueue("out", 1)
	router.Stop()
	var ids []string
	for _, m := range r.DrainQueue("out") {
		ids = append(ids, m.ID)
	}
	rig.Equal(t, "what came back", strings.Join(ids, " "), "own")
}
