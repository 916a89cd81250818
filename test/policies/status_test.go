package policies

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

func TestRunAndStatusShowEachRisk(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: time.Hour})
	r.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, MaxMsgs: 1000})
	r.DeclareQueue("brief", amqp.Table{"x-message-ttl": 60000})
	r.Routes(rig.Brokers + rig.HTTP + `
		[routes.one]
		from = { broker = "nats", stream = "IN", subjects = ["in.one"] }
		to.queue = { broker = "rabbit", queue = "brief" }
		to.safe = { broker = "rabbit", queue = "safe", create = true }
		[routes.two]
		from = { broker = "nats", stream = "IN", subjects = ["in.two"] }
		to.stream = { broker = "nats", subject = "out.two" }`)
	address := r.Listen()
	router := r.Start("one", "two")
	router.WaitForLog("risk found", "level=WARN", "route=two", "part=to.stream", "fix=nats stream edit OUT --discard new")
	router.WaitForLog("risk found", "route=one", "part=to.queue", `detail=queue "brief" drops messages that wait too long`)
	r.WaitForStatus("one", func(s rig.RouteStatus) bool { return len(s.Risks) == 2 })
	two := r.WaitForStatus("two", func(s rig.RouteStatus) bool { return len(s.Risks) == 2 })
	rig.Equal(t, "the source's risk", two.Risks[0].Part+": "+two.Risks[0].Fix, "from: nats stream edit IN --max-age 0")
	text := r.Output("status")
	t.Log("\n" + text)
	rig.Contains(t, text, "queue: stored (at risk), safe: stored\n", `one.from, two.from: stream "IN" drops messages older than 1h`, "fix: nats stream edit OUT --discard new")
	rig.Equal(t, "lines about the shared source", strings.Count(text, `stream "IN"`), 1)
	rig.Equal(t, "lines about unseen policies", strings.Count(text+router.Log(), "cannot be seen"), 0)
	address.WaitForMetrics(t, `router_risks{part="from",route="one"} 1`, `router_risks{part="to.queue",route="one"} 1`,
		`router_risks{part="to.safe",route="one"} 0`, `router_policies_unseen{broker="rabbit"} 0`)
}

func TestLimitSetUnderALiveRouteShows(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: time.Hour})
	r.Routes(rig.Brokers + `
		[routes.main]
		from = { broker = "nats", stream = "IN", subjects = ["in.main"] }
		to.out = { broker = "rabbit", queue = "out", create = true }
		[routes.strict]
		from = { broker = "nats", stream = "IN", subjects = ["in.strict"] }
		to.out = { broker = "rabbit", queue = "out", require = "stored" }`)
	r.CreateQueue("out")
	router := r.Start("main", "strict")
	r.PublishNATS("in.main", rig.Messages("before", 1, 64))
	r.WaitForQueue("out", 1)
	router.WaitForLog("risk found", "route=main", "part=from")

	r.SetPolicy("cap", "^out$", `{"max-length": 1000}`)
	router.WaitForLog("risk found", "route=main", `detail=queue "out" drops its oldest messages when it is full`)
	// The publisher saw the queue before the limit, and its confirms must not bring the old level back.
	r.PublishNATS("in.main", rig.Messages("after", 1, 64))
	r.WaitForQueue("out", 2)
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return len(s.Risks) == 2 && s.Outputs[0].Level == "accepted" })
	strict := r.WaitForStatus("strict", func(s rig.RouteStatus) bool { return len(s.Risks) == 2 && s.Outputs[0].Level == "accepted" })
	rig.Contains(t, strict.Risks[1].What, "routes.strict.to.out.require")
	t.Log("\n" + r.Output("status"))

	r.SetPolicy("cap", "^out$", `{"max-length": 1000, "overflow": "reject-publish"}`)
	r.Output("pause", "main") // a paused route is inspected too
	router.WaitForLog("risk gone", "route=main", "part=to.out")
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return len(s.Risks) == 1 && s.Outputs[0].Level == "stored" })
	rig.Equal(t, "lines for two risks after three inspections", rig.CountLog(router.Log(), "risk found", "route=main"), 2)
}

func TestUnseenPoliciesAreMentionedOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + rig.HTTP + `
		[routes.one]
		from = { broker = "rabbit", queue = "one", create = true }
		to.out = { broker = "rabbit", queue = "out", create = true }
		[routes.two]
		from = { broker = "rabbit", queue = "two", create = true }
		to.out = { broker = "rabbit", queue = "out", create = true }`)
	address := r.Listen()
	router := r.Start("one", "two")
	const notice = "RabbitMQ's policies cannot be seen"
	text := r.Output("status")
	t.Log("\n" + text + router.Log())
	rig.Equal(t, "lines in the log", strings.Count(router.Log(), notice), 1)
	rig.Equal(t, "lines in status", strings.Count(text, notice+" on broker rabbit"), 1)
	rig.Equal(t, "in JSON", r.Status()["one"].PoliciesUnseen, []string{"rabbit"})
	address.WaitForMetrics(t, `router_policies_unseen{broker="rabbit"} 1`)
}

func TestEchoesAndRetriesDoNotCountInTheRate(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("MIRROR", "mirror.>")
	r.CreateQueue("mirror")
	r.Routes(rig.Unmanaged + rig.HTTP + `
		[routes.there]
		from = { broker = "nats", stream = "MIRROR" }
		to.out = { broker = "rabbit", queue = "mirror" }
		ignore_from = ["back"]
		[routes.back]
		from = { broker = "rabbit", queue = "mirror" }
		to.out = { broker = "nats", subject = "mirror.back" }
		ignore_from = ["there"]
		[routes.failing]
		from = { broker = "nats", stream = "MIRROR" }
		to.out = { broker = "rabbit", exchange = "amq.direct" }
		retry = { attempts = 5, delays = ["1h"] }`)
	address := r.Listen()
	r.Start("there", "back", "failing")
	// The three routes get the same traffic, so each would have a rate when the first has had one for a few samples.
	rates, batch := map[float64]bool{}, 0
	rig.Eventually(t, func() error {
		batch++
		r.PublishNATS("mirror.new", rig.Messages(fmt.Sprint(batch), batch, 64))
		routes := r.Status()
		for _, name := range []string{"back", "failing"} {
			if routes[name].Rate > 0 {
				t.Errorf("route %s has the rate %v", name, routes[name].Rate)
			}
		}
		if t.Failed() {
			t.FailNow()
		}
		if rate := routes["there"].Rate; rate > 0 {
			rates[rate] = true
		}
		if len(rates) < 3 {
			return fmt.Errorf("the rates so far are %v", rates)
		}
		return nil
	})
	sent := batch * (batch + 1) / 2
	address.WaitForMetrics(t, fmt.Sprintf(`router_messages_total{outcome="ignored",route="back"} %d`, sent),
		fmt.Sprintf(`router_messages_total{outcome="retried",route="failing"} %d`, sent))
}

func TestFullStoreShowsInAMetric(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Unmanaged + rig.HTTP + `
		[routes.main]
		from = { broker = "nats", stream = "IN", subjects = ["in"], create = true }
		to.out = { broker = "rabbit", queue = "out", when = "body.wanted == true", create = true }`)
	address := r.Listen()
	r.Start("main")
	r.PublishNATS("in", rig.Messages("unwanted", 1, 64))
	r.WaitForParked(1)
	address.WaitForMetrics(t, "router_store_full 0")
	parked := r.Stream("router_parked")
	conf := parked.CachedInfo().Config
	conf.MaxMsgs = 1
	r.PutStream(conf)
	address.WaitForMetrics(t, "router_store_full 1")
}
