package tenants

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"wasmrouter/test/rig"
)

const (
	window = 16
	// many is more than the window holds, and few is what a tenant with no trouble gets.
	many, few = 5 * window, 20
)

// source takes messages whose subject is in.TENANT.
type source struct {
	name, from string
	publish    func(r *rig.Rig, subject string, messages []rig.Message)
}

var (
	fromStream = source{"from a stream", rig.FromStream, (*rig.Rig).PublishNATS}
	fromQueue  = source{"from a queue", rig.FromQueue, func(r *rig.Rig, key string, messages []rig.Message) {
		r.PublishExchange("amq.topic", key, messages)
	}}
)

// layout is one way to give each tenant an address.
type layout struct {
	name, to string
	// add creates a tenant, or makes room in one that is full.
	add func(r *rig.Rig, tenant string)
	// addFull creates a tenant that takes fewer than many messages.
	addFull func(r *rig.Rig, tenant string)
	count   func(r *rig.Rig, tenant string) int
	read    func(r *rig.Rig, tenant string) []rig.Message
}

func limitQueue(r *rig.Rig, queue string, length int) {
	r.SetPolicy(queue, "^"+regexp.QuoteMeta(queue)+"$", fmt.Sprintf(`{"max-length": %d, "overflow": "reject-publish"}`, length))
}

// queueLayout has the queue t.TENANT, which bind connects to the output.
func queueLayout(name, to string, bind func(r *rig.Rig, tenant string)) layout {
	withLimit := func(length int) func(*rig.Rig, string) {
		return func(r *rig.Rig, tenant string) {
			limitQueue(r, "t."+tenant, length)
			r.DeclareQueue("t."+tenant, nil)
			bind(r, tenant)
		}
	}
	return layout{
		name: name, to: to, add: withLimit(1_000_000), addFull: withLimit(0),
		count: func(r *rig.Rig, tenant string) int { return r.Queue("t." + tenant).Messages },
		read:  func(r *rig.Rig, tenant string) []rig.Message { return r.DrainQueue("t." + tenant) },
	}
}

var (
	queues = queueLayout("to queues", `{ broker = "rabbit", queue = "t.{subject.2}" }`, func(*rig.Rig, string) {})
	keys   = queueLayout("to keys", `{ broker = "rabbit", exchange = "amq.direct", key = "{subject.2}" }`,
		func(r *rig.Rig, tenant string) { r.Bind("t."+tenant, "amq.direct", tenant) })
	streams = layout{
		name: "to streams", to: `{ broker = "nats", subject = "t.{subject.2}" }`,
		add:     func(r *rig.Rig, tenant string) { putTenantStream(r, tenant, -1) },
		addFull: func(r *rig.Rig, tenant string) { putTenantStream(r, tenant, 1) },
		count:   func(r *rig.Rig, tenant string) int { return r.StreamLength(tenant) },
		read:    (*rig.Rig).ReadStream,
	}
)

func putTenantStream(r *rig.Rig, tenant string, maxMessages int64) {
	r.PutStream(jetstream.StreamConfig{Name: tenant, Subjects: []string{"t." + tenant}, MaxMsgs: maxMessages, Discard: jetstream.DiscardNew})
}

func exchanges(t *testing.T) layout {
	return queueLayout("to exchanges", `{ broker = "rabbit", exchange = "x.{subject.2}", key = "k" }`, func(r *rig.Rig, tenant string) {
		rig.Must(t, r.Channel().ExchangeDeclare("x."+tenant, amqp.ExchangeFanout, true, false, false, false, nil))
		r.Bind("t."+tenant, "x."+tenant, "")
	})
}

// subjects has one interest stream, with a limit for each subject and a consumer for each tenant.
func subjects() layout {
	withLimit := func(limit int64) func(*rig.Rig, string) {
		return func(r *rig.Rig, tenant string) {
			r.PutStream(jetstream.StreamConfig{
				Name: "ALL", Subjects: []string{"t.*"}, Retention: jetstream.InterestPolicy,
				Discard: jetstream.DiscardNew, DiscardNewPerSubject: true, MaxMsgsPerSubject: limit,
			})
			r.PutConsumer("ALL", jetstream.ConsumerConfig{Durable: tenant, FilterSubject: "t." + tenant})
		}
	}
	return layout{
		name: "to subjects", to: `{ broker = "nats", stream = "ALL", subject = "t.{subject.2}" }`, add: withLimit(1_000_000), addFull: withLimit(2 * few),
		count: func(r *rig.Rig, tenant string) int { return int(r.Consumer("ALL", tenant).NumPending) },
		read: func(r *rig.Rig, tenant string) (own []rig.Message) {
			for _, m := range r.ReadStream("ALL") {
				if m.Subject == "t."+tenant {
					own = append(own, m)
				}
			}
			return own
		},
	}
}

// fixture runs the route "main", and remembers what each tenant was sent.
type fixture struct {
	*rig.Fixture
	from     source
	to       layout
	sent     map[string][]rig.Message
	http     rig.Endpoint
	inFlight int
}

func newFixture(t *testing.T, from source, to layout) *fixture {
	t.Parallel()
	return &fixture{Fixture: rig.NewFixture(t, rig.New(t)), from: from, to: to, sent: map[string][]rig.Message{}, inFlight: window}
}

// fromBoth runs a test from each kind of source.
func fromBoth(t *testing.T, to layout, test func(f *fixture)) {
	t.Parallel()
	for _, from := range []source{fromStream, fromQueue} {
		t.Run(from.name, func(t *testing.T) { test(newFixture(t, from, to)) })
	}
}

// start gives the route a single attempt, so that it parks whatever it takes for a message's own failure.
func (f *fixture) start(more ...string) { f.startWith(rig.Unmanaged, more...) }

func (f *fixture) startWith(brokers string, more ...string) {
	from := f.from.from
	if f.from.name == fromStream.name {
		from = rig.With(from, `ack_wait = "2s"`) // for what a killed router held
	}
	f.Routes(brokers + rig.HTTP + rig.Route("main", from, f.to.to, append(more, "in_flight = "+strconv.Itoa(f.inFlight), "retry.attempts = 1")...))
	f.restart()
}

func (f *fixture) restart() {
	f.http = f.Listen()
	f.Router = f.Start()
	f.Router.WaitForLog("route flowing")
}

func (f *fixture) add(tenants ...string) {
	for _, tenant := range tenants {
		f.to.add(f.Rig, tenant)
	}
}

func (f *fixture) send(tenant string, n int) {
	messages := f.Batch(n, 64)
	f.sent[tenant] = append(f.sent[tenant], messages...)
	f.from.publish(f.Rig, "in."+tenant, messages)
}

// waitFor waits until the tenants have as many messages as they were sent.
func (f *fixture) waitFor(tenants ...string) {
	f.T.Helper()
	for _, tenant := range tenants {
		rig.Eventually(f.T, func() error {
			if got, want := f.to.count(f.Rig, tenant), len(f.sent[tenant]); got < want {
				return fmt.Errorf("tenant %s has %d of %d messages", tenant, got, want)
			}
			return nil
		})
	}
}

// finish requires that the tenants get each of their messages once, and that nothing is parked.
func (f *fixture) finish(tenants ...string) {
	f.T.Helper()
	f.waitFor(tenants...)
	f.Router.Stop()
	for _, tenant := range tenants {
		rig.ExactlyOnce(f.T, f.sent[tenant], f.to.read(f.Rig, tenant))
	}
	f.CheckParked(rig.Reasons{})
}

var deferredMetric = regexp.MustCompile(`router_messages_total\{outcome="deferred",route="main"\} (\S+)`)

// deferred returns how often the running router has deferred a message.
func (f *fixture) deferred() int {
	match := deferredMetric.FindStringSubmatch(f.http.Get(f.T, "/metrics"))
	if match == nil {
		return 0
	}
	n, err := strconv.ParseFloat(match[1], 64)
	rig.Must(f.T, err)
	return int(n)
}

func (f *fixture) waitForDeferrals(n int) {
	f.T.Helper()
	rig.Eventually(f.T, func() error {
		if got := f.deferred(); got < n {
			return fmt.Errorf("%d of %d deferrals", got, n)
		}
		return nil
	})
}

// waitForDelivered waits until the router has the confirms of n messages, and so will not send them again if their tenant is deleted.
func (f *fixture) waitForDelivered(n int) {
	f.T.Helper()
	f.http.WaitForMetrics(f.T, fmt.Sprintf(`router_messages_total{outcome="delivered",route="main"} %d`, n))
}

func (f *fixture) waitForHeld(addresses int) rig.RouteStatus {
	f.T.Helper()
	return f.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.HeldAddresses.Addresses >= addresses })
}

func (f *fixture) waitForRouteToHold(cause string) {
	f.T.Helper()
	f.WaitForStatus("main", func(s rig.RouteStatus) bool {
		return s.State == "holding" && s.Hold.On == "out" && s.Hold.Cause == cause
	})
}
