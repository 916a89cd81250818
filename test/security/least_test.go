package security

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// page is a Markdown file that lists permissions.
type page struct {
	t    *testing.T
	text string
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return page{t, string(text)}
}

func permissionsPage(t *testing.T) page { return readPage(t, "../../docs/reference/permissions.md") }

// find returns the groups of the first match.
func (p page) find(pattern string) []string {
	p.t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(p.text)
	if found == nil {
		p.t.Fatalf("the page has nothing like %s", pattern)
	}
	return found[1:]
}

// nats returns the main list for NATS, with the subjects of the table rows that have these words.
func (p page) nats(rows ...string) string {
	p.t.Helper()
	list := p.find("(?s)```text\n(permissions.*?)```")[0]
	for _, words := range rows {
		cell := p.find(`(?m)^\|[^|\n]*` + regexp.QuoteMeta(words) + `[^|\n]*\|([^|\n]*)\|$`)[0]
		list = alsoPublish(list, strings.ReplaceAll(cell, "`", `"`)+",")
	}
	return list
}

func alsoPublish(list, subjects string) string {
	return strings.Replace(list, "publish: [", "publish: [\n"+subjects, 1)
}

// rabbit returns the patterns of the first set_permissions command after a heading.
func (p page) rabbit(heading string) brokers.Permissions {
	p.t.Helper()
	found := p.find(`(?s)# ` + heading + `\n.*?set_permissions [^']*'([^']*)' '([^']*)' '([^']*)'`)
	return brokers.Permissions{Configure: found[0], Write: found[1], Read: found[2]}
}

// grants is all that the router's users may do.
type grants struct {
	nats   string
	rabbit brokers.Permissions
	// managed gives the router a management_url, and its user the tag for it.
	managed bool
	// natsKeys holds further keys of the router's NATS broker.
	natsKeys string
	// server holds further settings of the server, and limits those of the account's JetStream.
	server, limits string
	// way is how the router's user reaches that JetStream.
	way way
}

type way int

const (
	direct way = iota
	throughLeaf
	throughImport
)

// withKey adds a key of the NATS broker, and replaces the subjects that the page's row for that key says to.
func (g *grants) withKey(p page, key string) {
	p.t.Helper()
	row := p.find("(?m)^\\| `(" + key + " = [^`]*)`[^|]*\\| (.*) \\| (.*) \\|$")
	g.natsKeys += ", " + row[0]
	prefixes := func(cell string) []string { return strings.Split(strings.ReplaceAll(cell, "`", ""), " and ") }
	for i, old := range prefixes(row[1]) {
		g.nats = strings.ReplaceAll(g.nats, `"`+old, `"`+prefixes(row[2])[i])
	}
}

// documented returns the page's main lists, with the NATS subjects of the table rows that have these words.
func documented(t *testing.T, rows ...string) grants {
	p := permissionsPage(t)
	return grants{nats: p.nats(rows...), rabbit: p.rabbit("RabbitMQ")}
}

// limited is a rig whose router has only some grants. The test's own clients may do everything.
type limited struct {
	*rig.Fixture
	brokers string
	// entry is the NATS server that the router connects to.
	entry *brokers.NATS
}

func newLimited(t *testing.T, g grants) *limited {
	t.Helper()
	server, entry := startLimitedNATS(t, g)
	f := &limited{Fixture: rig.NewFixture(t, rig.On(t, server, brokers.NewVhost(t))), entry: entry}

	tags, management := []string{}, ""
	if g.managed {
		tags, management = []string{"management"}, `, management_url = "${MANAGEMENT_URL}"`
	}
	user, err := f.Vhost.AddUser(g.rabbit, tags...)
	rig.Must(t, err)
	f.brokers = fmt.Sprintf("brokers.nats = { url = %q, user = 'router', password = 'r'%s }\nbrokers.rabbit = { url = %q%s }\n",
		entry.URL(), g.natsKeys, f.Vhost.URLFor(user, f.Vhost.Rabbit.Addr()), management)
	return f
}

// newUndenied is newLimited for a test that fails if NATS denies anything, even what the router can do without.
func newUndenied(t *testing.T, g grants) *limited {
	t.Helper()
	t.Parallel()
	f := newLimited(t, g)
	t.Cleanup(func() {
		for _, denial := range f.denials() {
			t.Errorf("NATS logged: %s", denial)
		}
	})
	return f
}

// denials returns each different permission violation that the NATS server has logged,
// except the two by which `check --live` learns its permissions, as the page describes.
func (f *limited) denials() []string {
	found := regexp.MustCompile(`(Publish|Subscription) Violation.*`).FindAllString(f.entry.Process().Log(), -1)
	found = slices.DeleteFunc(found, regexp.MustCompile(`Reply "_R_\.router-check\.|Subject "\$SYS\.REQ\.USER\.INFO"`).MatchString)
	slices.Sort(found)
	return slices.Compact(found)
}

func (f *limited) routes(text string) { f.Routes(f.brokers + text) }

// run runs commands that must succeed.
func (f *limited) run(commands ...string) {
	f.T.Helper()
	for _, command := range commands {
		f.Output(strings.Fields(command)...)
	}
}

// declareEvents makes the exchange "events", and the queue "out", which is not yet bound to it.
func (f *limited) declareEvents() {
	rig.Must(f.T, f.Channel().ExchangeDeclare("events", "topic", true, false, false, false, nil))
	f.DeclareQueue("out", nil)
}

func (f *limited) bindOut() { f.Bind("out", "events", "#") }

// retryParkAndRedrive takes messages through a route from each broker. The stream output must take subject.
func (f *limited) retryParkAndRedrive(output, subject string) {
	const n = 40 // the store removes this many records with one purge
	f.CreateQueue("inbox")
	f.declareEvents()
	f.routes(fmt.Sprintf(`
		[routes.queue]
		from = { broker = "rabbit", queue = "inbox" }
		retry = { attempts = 2, delays = ["100ms"] }
		to.stream = { broker = "nats", stream = %q, subject = %q, when = "body.id != nil" }
		to.events = { broker = "rabbit", exchange = "events" }
		[routes.stream]
		from = { broker = "nats", stream = "ORDERS", subjects = ["orders.new"] }
		retry = { attempts = 2, delays = ["100ms"] }
		to.events = { broker = "rabbit", exchange = "events", when = "body.id != nil" }`, output, subject))
	f.run("check --live")
	f.Router = f.Start("queue", "stream")

	// Nothing is bound to events yet, so each route retries each message and parks it.
	f.Bind("inbox", "amq.topic", "orders.*")
	f.PublishExchange("amq.topic", "orders.new", f.Expect(f.Batch(n, 100)))
	f.WaitForParked(n)
	f.PublishNATS("orders.new", f.Expect(f.Batch(n, 100)))
	for _, p := range f.WaitForParked(2 * n) {
		if p.Attempts != 2 || p.Reason != "unroutable" {
			f.T.Fatalf("not parked after one retry: %+v", p)
		}
	}
	f.bindOut()
	f.run("redrive --all")
	f.PublishQueue("inbox", f.Expect(f.Batch(1, 100)))
	f.PublishNATS("orders.new", f.Expect(f.Batch(1, 100)))
	f.WaitForQueue("out", len(f.Sent))
	arrived := f.DrainQueue("out")
	f.CheckArrived(arrived, 0)
	for _, m := range arrived[:2*n] {
		rig.Equal(f.T, "the routing key of "+m.ID, m.Subject, "orders.new")
	}

	// This one is not JSON, and is too large for one NATS message.
	large := strings.Repeat("{", 5<<20)
	f.PublishQueue("inbox", []rig.Message{{ID: "large", Body: []byte(large)}})
	rig.Equal(f.T, "the large body's size", len(f.Show(f.WaitForParked(1)[0], "--body")), len(large))
	f.run("parked", "parked export", "parked purge --all --yes", "check --live", "pause queue", "status", "resume queue", "ops")
	rig.Equal(f.T, "parked", len(f.Parked()), 0)
	rig.Equal(f.T, "stored bodies", f.StreamLength("OBJ_router_bodies"), 0)
}
