package setups

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
	"wasmrouter/test/rig"
)

const streamsBroker = "[brokers.nats]\nurl = '${NATS_URL}'\n"

// streamsRoute returns a route within the broker "nats".
func streamsRoute(name, from, to string, more ...string) string {
	return rig.Route(name, "{ broker = 'nats', "+from+" }", "{ broker = 'nats', "+to+" }", more...)
}

// streamsPart is one line of `check --live --json`.
type streamsPart struct {
	Route, Part, Summary, Level, Error string
	Facts                              []string
	ToCreate                           []string `json:"to_create"`
	Risks                              []rig.Risk
}

// streamsCheck runs `check --live`, and returns the parts by names such as "main.from".
func streamsCheck(t *testing.T, r *rig.Rig) map[string]streamsPart {
	t.Helper()
	result := r.Command("check", "--live", "--json")
	parts := map[string]streamsPart{}
	for _, part := range rig.JSONLines[streamsPart](t, result.Stdout) {
		parts[part.Route+"."+part.Part] = part
	}
	if len(parts) == 0 {
		t.Fatal(result)
	}
	return parts
}

func streamsSubjects(messages []rig.Message, subject string) []rig.Message {
	for i := range messages {
		messages[i].Subject = subject
	}
	return messages
}

func TestAnUnrelatedStreamStopsNoRouteAndTakesNoMessageUnsafely(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("ORDERS", "orders.>")
	r.PutStream(jetstream.StreamConfig{Name: "CACHE", Subjects: []string{"cache.>"}, Storage: jetstream.MemoryStorage})
	r.Routes(rig.Brokers + rig.Route("main", `{ broker = "rabbit", queue = "in", exchange = "amq.topic", keys = ["#"], create = true }`,
		`{ broker = "nats" }`, "retry = { attempts = 1 }"))
	rig.Contains(t, r.Output("check", "--live"), "route main: at least once, stored\n", `stream "CACHE" is kept in memory`)
	router := r.Start("main")
	r.PublishExchange("amq.topic", "orders.new", rig.Messages("first", 1, 64))
	r.WaitForStream("ORDERS", 1)

	r.PutStream(jetstream.StreamConfig{Name: "LATER", Subjects: []string{"later.>"}, Storage: jetstream.MemoryStorage})
	r.CreateStream("PAID", "paid.>")
	r.PublishExchange("amq.topic", "cache.a", rig.Messages("cache", 1, 64))
	r.PublishExchange("amq.topic", "later.a", rig.Messages("later", 1, 64))
	paid := rig.Messages("paid", 20, 64)
	r.PublishExchange("amq.topic", "paid.a", paid)
	parked := r.WaitForParked(2)
	rig.Equal(t, "parked", rig.ReasonsOf(t, parked), rig.Reasons{"cache-0": "unroutable", "later-0": "unroutable"})
	rig.Contains(t, parked[0].Detail, "is kept in memory")
	r.WaitForStream("PAID", len(paid))
	router.Stop()
	rig.ExactlyOnce(t, paid, r.ReadStream("PAID"))
	rig.Equal(t, "messages in memory streams", r.StreamLength("CACHE")+r.StreamLength("LATER"), 0)
}

func TestAStreamThatIsReplacedByAMemoryStreamConfirmsNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("IN", "in.>")
	r.CreateStream("OUT", "out.>")
	r.Routes(streamsBroker + streamsRoute("main", "stream = 'IN'", "subject = 'out.{subject}'"))
	router := r.Start("main")
	r.PublishNATS("in.a", rig.Messages("first", 2, 64))
	// A message whose ack the router has yet to check would be sent again to the new stream.
	rig.Eventually(t, func() error {
		if floor := r.Consumer("IN", "router-main").AckFloor.Stream; floor < 2 {
			return fmt.Errorf("the ack floor is %d", floor)
		}
		return nil
	})
	replace := func(storage jetstream.StorageType) {
		rig.Must(t, r.JetStream().DeleteStream(t.Context(), "OUT"))
		r.PutStream(jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.>"}, Storage: storage})
	}
	replace(jetstream.MemoryStorage)
	sent := rig.Messages("second", 5, 64)
	r.PublishNATS("in.a", sent)
	router.WaitForLog("route holding", "cause=unfit")
	replace(jetstream.FileStorage)
	r.WaitForStream("OUT", len(sent))
	rig.ExactlyOnce(t, sent, r.ReadStream("OUT"))
}

func TestAnOutputFindsItsStreamsAmongElevenHundredFarAway(t *testing.T) {
	t.Parallel()
	near, far := rig.New(t), rig.New(t)
	js := far.JetStream()
	var group errgroup.Group
	group.SetLimit(8)
	for i := range 1100 {
		group.Go(func() error {
			_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: fmt.Sprint("OTHER", i), Subjects: []string{fmt.Sprint("other", i, ".>")}, Storage: jetstream.MemoryStorage})
			return err
		})
	}
	rig.Must(t, group.Wait())
	far.CreateStream("ZA", "in.a.>")
	far.PutStream(jetstream.StreamConfig{Name: "ZB", Subjects: []string{"in.b.>"}, Retention: jetstream.InterestPolicy})
	far.PutConsumer("ZB", jetstream.ConsumerConfig{Durable: "app"})
	link := far.LinkNATS("UNUSED")
	link.Delay(contract.FromBroker, 10*time.Millisecond)
	near.CreateStream("IN", "in.>")
	near.Routes(streamsBroker + "[store]\nbroker = 'nats'\n[brokers.far]\nurl = 'nats://" + link.Addr() + "'\n" +
		rig.Route("wide", `{ broker = "nats", stream = "IN" }`, `{ broker = "far" }`) +
		rig.Route("narrow", `{ broker = "nats", stream = "IN", subjects = ["in.a.>"] }`, `{ broker = "far" }`))
	parts := streamsCheck(t, near)
	rig.Equal(t, "the narrowed output", []any{parts["narrow.to.out"].Summary, len(parts["narrow.to.out"].Facts)}, []any{`stream "ZA"`, 1})
	rig.Equal(t, "the wide output's error", parts["wide.to.out"].Error, "")

	router := near.Start("wide", "narrow")
	a, b := streamsSubjects(rig.Messages("a", 50, 64), "in.a.x"), streamsSubjects(rig.Messages("b", 50, 64), "in.b.x")
	near.PublishNATS("", slices.Concat(a, b))
	far.WaitForStream("ZA", 2*len(a))
	far.WaitForStream("ZB", len(b))
	router.Stop()
	rig.Equal(t, "holds", rig.CountLog(router.Log(), "route holding"), 0)
}

func TestCheckAndRunRefuseTheSameStreams(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("WF", "wf.new", "wf.paid")
	r.CreateStream("OUT", "out.>")
	sealed := r.PutStream(jetstream.StreamConfig{Name: "SEALED", Subjects: []string{"sealed"}}).CachedInfo().Config
	sealed.Sealed = true
	r.PutStream(sealed)
	r.PutStream(jetstream.StreamConfig{Name: "COUNTER", Subjects: []string{"counter"}, AllowMsgCounter: true})
	r.PutStream(jetstream.StreamConfig{Name: "ASYNC", Subjects: []string{"async"}, PersistMode: jetstream.AsyncPersistMode})
	r.PutStream(jetstream.StreamConfig{Name: "MIRROR", Mirror: &jetstream.StreamSource{Name: "OUT"}})
	r.PutStream(jetstream.StreamConfig{Name: "WORK", Subjects: []string{"work.>"}, Retention: jetstream.WorkQueuePolicy})
	r.PutConsumer("WORK", jetstream.ConsumerConfig{Durable: "app", FilterSubject: "work.a"})
	r.PutStream(jetstream.StreamConfig{Name: "ONE", Subjects: []string{"one"}, MaxConsumers: 1})
	r.PutConsumer("ONE", jetstream.ConsumerConfig{Durable: "app"})
	const from, to = "stream = 'WF', subjects = ['wf.>']", "subject = 'out.a'"
	for name, c := range map[string]struct{ from, to, want string }{
		"sealed":      {from, "subject = 'sealed', require = 'accepted'", "is sealed"},
		"counter":     {from, "subject = 'counter'", "holds counters"},
		"async":       {from, "subject = 'async', require = 'stored'", "--persist-mode default"},
		"mirror":      {from, "stream = 'MIRROR', subject = 'out.a'", `send to its origin, stream "OUT"`},
		"replicas":    {from, "stream = 'NEW', subject = 'new', create = true, require = 'replicated'", "one replica"},
		"overlap":     {from, "stream = 'NEW', subject = 'out.a', create = true", "another stream already takes"},
		"narrowed":    {from, "subject = 'x{subject}'", `["xwf.>"] for the source's subjects`},
		"filter":      {"stream = 'WF', subjects = ['wf.old.>']", to, "can match nothing"},
		"work queue":  {"stream = 'WORK'", to, `consumer = "app"`},
		"start = new": {"stream = 'WORK', subjects = ['work.b'], start = 'new'", to, "must take all"},
		"consumers":   {"stream = 'ONE'", to, "--max-consumers 2"},
	} {
		r.Routes(streamsBroker + streamsRoute("main", c.from, c.to))
		for _, args := range [][]string{{"check", "--live"}, {"run"}} {
			if result := r.Command(args...); result.Status != 2 || !strings.Contains(result.Stdout+result.Stderr, c.want) {
				t.Errorf("%s: %s must refuse it with %q: %s", name, args[0], c.want, result)
			}
		}
	}

	r.Routes(streamsBroker + streamsRoute("main", from, "subject = 'async'"))
	rig.Equal(t, "the level of persist_mode async", streamsCheck(t, r)["main.to.out"].Level, "accepted")
	router := r.Start("main")
	r.PublishNATS("wf.new", rig.Messages("new", 1, 64))
	r.PublishNATS("wf.paid", rig.Messages("paid", 1, 64))
	r.WaitForStream("ASYNC", 2)
	router.Stop()
}

func TestContentTypeInAnyCaseBecomesTheProperty(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromStream, rig.ToQueue))
	r.Start("main")
	_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "in.a", Header: nats.Header{"content-type": {"application/json"}}, Data: []byte("{}")})
	rig.Must(t, err)
	r.WaitForQueue("out", 1)
	d, _, err := r.Channel().Get("out", true)
	rig.Must(t, err)
	rig.Equal(t, "the property and the header", []any{d.ContentType, d.Headers["content-type"]}, []any{"application/json", "application/json"})
}

func TestDeleteMarkersAreNotMessages(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	js := r.JetStream()
	in := r.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Hour, MaxMsgsPerSubject: 1})
	r.CreateStream("OUT", "out")
	r.CreateStream("DEAD", "dead")
	_, err := js.Publish(t.Context(), "in.gone", []byte("short-lived"), jetstream.WithMsgTTL(time.Second))
	rig.Must(t, err)
	rig.Eventually(t, func() error { _, err := in.GetMsg(t.Context(), 2); return err })
	marker := func(more ...string) nats.Header {
		h := nats.Header{"Nats-Marker-Reason": {"MaxAge"}, "Nats-TTL": {"1h"}, "Nats-Rollup": {"sub"}}
		for _, name := range more {
			h.Set(name, "x")
		}
		return h
	}
	lookalikes := []*nats.Msg{
		{Subject: "in.body", Header: marker(), Data: []byte("a body")},
		{Subject: "in.header", Header: marker("Tenant")},
		{Subject: "in.alone", Header: nats.Header{"Nats-Marker-Reason": {"MaxAge"}}},
	}
	for _, msg := range lookalikes {
		_, err := js.PublishMsg(t.Context(), msg)
		rig.Must(t, err)
	}
	r.PutConsumer("IN", jetstream.ConsumerConfig{Durable: "app"})
	r.Routes(streamsBroker + streamsRoute("main", "stream = 'IN'", "subject = 'out'", "ordered = true") +
		streamsRoute("dead", "stream = 'IN', dead_letters_of = 'app'", "subject = 'dead'"))
	parts := streamsCheck(t, r)
	router := r.Start("main", "dead")
	toCreate := slices.Concat(parts["main.from"].ToCreate, parts["dead.from"].ToCreate)
	if len(toCreate) != 3 {
		t.Fatalf("want two consumers and the capture stream to create, got %q", toCreate)
	}
	for _, what := range toCreate {
		router.WaitForLog("created", "what="+what)
	}

	app, err := js.Consumer(t.Context(), "IN", "app")
	rig.Must(t, err)
	for range 1 + len(lookalikes) {
		msg, err := app.Next(jetstream.FetchMaxWait(rig.Patience))
		rig.Must(t, err)
		rig.Must(t, msg.Term())
	}
	var capture string
	_, err = fmt.Sscanf(parts["dead.from"].ToCreate[0], "stream %q", &capture)
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		for stream, consumer := range map[string]string{"IN": "router-main", capture: "router-dead"} {
			if floor := r.Consumer(stream, consumer).AckFloor.Consumer; floor < uint64(1+len(lookalikes)) {
				return fmt.Errorf("%s has acked %d", consumer, floor)
			}
		}
		return nil
	})
	rig.Equal(t, "routed", r.StreamLength("OUT"), len(lookalikes))
	rig.Equal(t, "dead letters", r.StreamLength("DEAD")+len(r.Parked()), len(lookalikes))
	rig.Contains(t, r.Output("replay", "main", "--from-seq", "1"), fmt.Sprint(len(lookalikes)))
	rig.Equal(t, "routed and replayed", r.StreamLength("OUT"), 2*len(lookalikes))
}

func TestCheckTriesThePermissionsOfStreamsAndChangesNothing(t *testing.T) {
	t.Parallel()
	denied := map[string]string{
		"pull": "$JS.API.CONSUMER.MSG.NEXT.IN.router-pull", "ack": "$JS.ACK.IN.router-ack.>", "make": "$JS.API.CONSUMER.CREATE.IN.router-make.>",
		"fixed": "out.fixed", "template": "denied.>", "stream": "$JS.API.STREAM.CREATE.NEW", "dead": "$JS.API.STREAM.MSG.GET.APP",
	}
	list := `"$JS.API.STREAM.INFO.THEIRS", "some.x"`
	for _, subject := range denied {
		list += fmt.Sprintf(", %q", subject)
	}
	server := brokers.PrivateNATS(t, `no_auth_user: test
		authorization { timeout: 30, users: [{ user: test, password: x }, { user: router, password: x, permissions: { publish: { deny: [`+list+`] } } }] }`)
	r := rig.On(t, server, brokers.NewVhost(t))
	r.CreateStream("IN", "in.>")
	r.CreateStream("APP", "app")
	r.CreateStream("OUT", "out.>", "denied.>", "some.*")
	r.CreateStream("THEIRS", "theirs.>")
	r.PublishNATS("some.thing", rig.Messages("held", 1, 64))
	seen, err := r.JetStream().Conn().SubscribeSync("out.>")
	rig.Must(t, err)
	const from, to = "stream = 'IN', subjects = ['in.>']", "subject = 'out.{subject}'"
	routes := streamsBroker + "user = 'router'\npassword = 'x'\n" + streamsRoute("fixed", from, "subject = 'out.fixed'") +
		streamsRoute("template", from, "subject = 'denied.{subject}'") + streamsRoute("stream", from, "stream = 'NEW', subject = 'new', create = true") +
		streamsRoute("dead", "stream = 'APP', dead_letters_of = 'app'", "subject = 'out.dead'") +
		streamsRoute("some", from, "subject = 'some.{header.kind}'") + streamsRoute("any", from, "subject = '{header.kind}.a'")
	for _, name := range []string{"pull", "ack", "make", "good"} {
		routes += streamsRoute(name, from, to)
	}
	r.Routes(routes)
	errs := map[string]string{}
	for _, part := range streamsCheck(t, r) {
		errs[part.Route] += part.Error
	}
	for route, text := range errs {
		if subject, ok := denied[route]; ok {
			rig.Contains(t, text, "denies", strings.TrimSuffix(subject, ">"))
		} else if route != "" {
			rig.Equal(t, "the error of route "+route, text, "")
		}
	}
	rig.Must(t, r.JetStream().Conn().Flush())
	published, _, _ := seen.Pending()
	rig.Equal(t, "published, stored, consumers", []int{published, r.StreamLength("OUT"), r.Stream("IN").CachedInfo().State.Consumers}, []int{0, 1, 0})
}
