package setups

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// prediction is a set-up in which the route "main" reads the stream IN or the queue "in", and writes to the stream OUT or the queue "out".
type prediction struct {
	name, from, to, more string
	// managed gives the router a management_url. empty leaves out the streams and queues that otherwise exist.
	managed, empty bool
	// natsDeny has the subjects to which the router's NATS user may not publish.
	natsDeny string
	setUp    func(*testing.T, *rig.Rig)
	flows    bool
}

func withRabbitPermissions(configure, write, read string) func(*testing.T, *rig.Rig) {
	return func(t *testing.T, r *rig.Rig) {
		user, err := r.Vhost.AddUser(brokers.Permissions{Configure: configure, Write: write, Read: read})
		rig.Must(t, err)
		u, err := url.Parse(r.Vhost.URL())
		rig.Must(t, err)
		r.Env = append(r.Env, "AMQP_URL="+r.Vhost.URLFor(user, u.Host))
	}
}

func predictions() []prediction {
	const (
		stream, queue     = `{ broker = "nats", stream = "IN" }`, `{ broker = "rabbit", queue = "in" }`
		toStream, toQueue = `{ broker = "nats", subject = "out.a" }`, `{ broker = "rabbit", queue = "out" }`
	)
	wrongPassword := func(_ *testing.T, r *rig.Rig) { r.Env = append(r.Env, "AMQP_URL="+wrongPasswordURL(r)) }
	outStream := func(conf jetstream.StreamConfig) func(*testing.T, *rig.Rig) {
		return func(t *testing.T, r *rig.Rig) {
			rig.Must(t, r.JetStream().DeleteStream(t.Context(), "OUT"))
			conf.Name, conf.Subjects = "OUT", []string{"out.>"}
			r.PutStream(conf)
		}
	}
	return []prediction{
		{name: "healthy to RabbitMQ", from: stream, to: toQueue, flows: true},
		{name: "healthy to NATS", from: queue, to: toStream, managed: true, flows: true},
		{name: "create to RabbitMQ", from: rig.FromStream, to: rig.ToQueue, empty: true, flows: true},
		{name: "create to NATS", from: rig.FromQueue, to: rig.ToStream, empty: true, managed: true, flows: true},
		{name: "create what exists", from: rig.FromStream, to: rig.ToQueue, flows: true},
		{name: "create an exchange", from: `{ broker = "rabbit", queue = "in", exchange = "new", keys = ["a"], create = true }`, to: rig.ToQueue, empty: true, flows: true},
		{name: "another route creates the queue", from: rig.FromStream, to: toQueue, more: rig.Route("maker", createdQueue("other"), rig.ToQueue), empty: true, flows: true},
		{name: "another route creates the stream", from: stream, to: rig.ToQueue, empty: true, flows: true,
			more: rig.Route("maker", createdQueue("other"), `{ broker = "nats", stream = "IN", subject = "in.a", create = true }`)},
		{name: "missing source stream", from: stream, to: rig.ToQueue, empty: true},
		{name: "missing source queue", from: queue, to: rig.ToStream, empty: true},
		{name: "missing output stream", from: rig.FromQueue, to: toStream, empty: true},
		{name: "missing output queue", from: rig.FromStream, to: toQueue, empty: true},
		{name: "missing exchange", from: stream, to: `{ broker = "rabbit", exchange = "gone" }`},
		{name: "wrong password at the output", from: stream, to: toQueue, setUp: wrongPassword},
		{name: "wrong password at the source", from: queue, to: toStream, setUp: wrongPassword},
		{name: "RabbitMQ denies writing", from: stream, to: toQueue, setUp: withRabbitPermissions(".*", "^$", ".*")},
		{name: "RabbitMQ denies reading", from: queue, to: toStream, setUp: withRabbitPermissions(".*", ".*", "^router")},
		{name: "RabbitMQ denies creating", from: rig.FromStream, to: rig.ToQueue, empty: true, setUp: withRabbitPermissions("^router", ".*", ".*")},
		{name: "NATS denies publishing", from: queue, to: toStream, natsDeny: "out.>"},
		{name: "NATS denies pulling", from: stream, to: toQueue, natsDeny: "$JS.API.CONSUMER.MSG.NEXT.IN.>"},
		{name: "NATS denies the consumer", from: stream, to: toQueue, natsDeny: "$JS.API.CONSUMER.CREATE.IN.>"},
		{name: "wrong NATS password", from: queue, to: toStream, natsDeny: "unused", setUp: func(_ *testing.T, r *rig.Rig) {
			r.Env = append(r.Env, "NATS_URL=nats://router:wrong@"+r.NATS.Addr())
		}},
		{name: "refused store", from: queue, to: toQueue, setUp: func(_ *testing.T, r *rig.Rig) { r.CreateStream("router_parked", "theirs") }},
		{name: "stream to create overlaps", from: queue, to: `{ broker = "nats", stream = "NEW", subject = "out.a", create = true }`},
		{name: "exclusive queue", from: stream, to: `{ broker = "rabbit", queue = "theirs" }`, setUp: func(t *testing.T, r *rig.Rig) {
			_, err := r.Channel().QueueDeclare("theirs", false, false, true, false, nil)
			rig.Must(t, err)
		}},
		{name: "refused consumer", from: rig.With(stream, "consumer = 'theirs'"), to: toQueue, setUp: func(_ *testing.T, r *rig.Rig) {
			r.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "theirs", AckPolicy: jetstream.AckNonePolicy})
		}},
		{name: "unmet require", from: stream, to: rig.With(toQueue, "require = 'replicated'"), managed: true},
		{name: "memory stream", from: queue, to: toStream, setUp: outStream(jetstream.StreamConfig{Storage: jetstream.MemoryStorage})},
		{name: "interest with no consumer", from: queue, to: toStream, setUp: outStream(jetstream.StreamConfig{Retention: jetstream.InterestPolicy})},
	}
}

func (p prediction) newRig(t *testing.T) *rig.Rig {
	config := ""
	if p.natsDeny != "" {
		config = fmt.Sprintf("no_auth_user: test\nauthorization { users: [{user: test, password: test}, "+
			"{user: router, password: secret, permissions: {publish: {deny: [%q]}}}] }", p.natsDeny)
	}
	r := rig.On(t, brokers.PrivateNATS(t, config), brokers.NewVhost(t))
	if p.natsDeny != "" {
		r.Env = append(r.Env, "NATS_URL=nats://router:secret@"+r.NATS.Addr())
	}
	if !p.empty {
		r.CreateStream("IN", "in.>")
		r.CreateStream("OUT", "out.>")
		r.DeclareQueue("in", nil)
		r.DeclareQueue("out", nil)
	}
	if p.setUp != nil {
		p.setUp(t, r)
	}
	head := rig.Unmanaged
	if p.managed {
		head = rig.Brokers
	}
	r.Routes(head + rig.Route("main", p.from, p.to, p.more))
	return r
}

// declaredOnBrokers describes all that is declared on both brokers, and what the streams hold.
func declaredOnBrokers(t *testing.T, r *rig.Rig) (all []string) {
	t.Helper()
	for _, path := range []string{"queues/%s?disable_stats=true&columns=name,arguments", "exchanges/%s?disable_stats=true&columns=name", "bindings/%s"} {
		answer, err := r.Vhost.Rabbit.API(http.MethodGet, fmt.Sprintf(path, r.Vhost.Name), "")
		rig.Must(t, err)
		all = append(all, string(answer))
	}
	streams := r.JetStream().ListStreams(t.Context())
	for info := range streams.Info() {
		all = append(all, fmt.Sprint(info.Config.Name, info.Config.Subjects, info.State.LastSeq, info.State.Consumers))
	}
	rig.Must(t, streams.Err())
	slices.Sort(all)
	return all
}

// stoppedFlowing reports whether a router's log shows that the route "main" cannot go on.
func stoppedFlowing(log string) bool {
	return strings.Contains("\n"+log, "\nroutes.toml") ||
		slices.ContainsFunc([]string{"route refused", "route waiting", "route holding"}, func(msg string) bool { return rig.CountLog(log, msg, "route=main") > 0 })
}

// run starts the router and sends it a message. It returns when that has arrived, or cannot.
func (p prediction) run(t *testing.T, r *rig.Rig) *rig.Router {
	send := func() {
		if strings.Contains(p.from, `"nats"`) {
			r.PublishNATS("in.a", rig.Messages("m", 1, 64))
		} else {
			r.PublishQueue("in", rig.Messages("m", 1, 64))
		}
	}
	if p.flows {
		router := r.Start("main")
		send()
		if strings.Contains(p.to, `"nats"`) {
			r.WaitForStream("OUT", 1)
		} else {
			r.WaitForQueue("out", 1)
		}
		return router
	}
	if !p.empty {
		send()
	}
	// NATS does not answer what it denies, so its log is the first to show that.
	denials := func() int {
		return strings.Count(r.NATS.Process().Log(), `Publish Violation - Subject "`+strings.TrimSuffix(p.natsDeny, ">"))
	}
	before := denials()
	router := r.Start()
	rig.Eventually(t, func() error {
		if !stoppedFlowing(router.Log()) && denials() == before {
			return errors.New("the route has not been refused or denied, and neither waits nor holds")
		}
		return nil
	})
	if !p.empty {
		rig.Equal(t, "messages that arrived", r.StreamLength("OUT")+r.Queue("out").Messages, 0)
	}
	return router
}

func loggedAsCreated(log string) (all []string) {
	for line := range strings.Lines(log) {
		var record struct{ Msg, Broker, What string }
		if json.Unmarshal([]byte(line), &record) == nil && record.Msg == "created" {
			all = append(all, record.Broker+": "+record.What)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func TestCheckLivePredictsRun(t *testing.T) {
	t.Parallel()
	for _, p := range predictions() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			r := p.newRig(t)
			before := declaredOnBrokers(t, r)
			check := r.Command("check", "--live", "--json")
			rig.Equal(t, "the brokers after the check", declaredOnBrokers(t, r), before)
			if passed := check.Status == 0; passed != p.flows {
				t.Errorf("a message flows: %t, but the check ends with %s", p.flows, check)
			}
			router := p.run(t, r)
			if !p.flows {
				return
			}
			var listed []string
			type part struct {
				Broker   string
				ToCreate []string `json:"to_create"`
			}
			for _, part := range rig.JSONLines[part](t, check.Stdout) {
				for _, what := range part.ToCreate {
					listed = append(listed, part.Broker+": "+what)
				}
			}
			slices.Sort(listed)
			if p.more != "" {
				router.WaitForLog("route flowing", "route=maker")
			}
			router.Stop()
			rig.Equal(t, "what run created", loggedAsCreated(router.Log()), slices.Compact(listed))
		})
	}
}
