package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

// twoBrokers takes four lines.
const twoBrokers = `[brokers.n]
url = "nats://127.0.0.1:4222"
[brokers.r]
url = "amqp://127.0.0.1:5672/"
`

// write puts a routes file in a folder of its own, beside a file named "secret".
func write(t testing.TB, content string) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range map[string]string{"routes.toml": content, "secret": "x"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "routes.toml")
}

func mustLoad(t *testing.T, content string) *Plan {
	t.Helper()
	plan, err := Load(write(t, content))
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func TestShippedFile(t *testing.T) {
	for _, name := range []string{"ROUTER_DATA", "ROUTER_AMQP_URL", "ROUTER_MANAGEMENT_URL"} {
		t.Setenv(name, "")
	}
	t.Setenv("ROUTER_NATS_LISTEN", "127.0.0.1:5555")
	clean := read(t, "../../routes.toml")
	for _, content := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		plan := mustLoad(t, content)
		dir := filepath.Dir(plan.Path)
		nats, rabbit, orders := plan.Brokers[0], plan.Brokers[1], plan.Routes[0]
		equal(t, "store", plan.Store, Store{Broker: nats, Name: "router"})
		equal(t, "embedded", *nats.Embedded, Embedded{filepath.Join(dir, ".demo/nats"), "127.0.0.1", 5555})
		equal(t, "URLs", append(nats.URLs, rabbit.URLs...), []string{"nats://127.0.0.1:5555", "amqp://127.0.0.1:5672/"})
		equal(t, "streams", nats.Streams, []Stream{
			{Key: "routes.orders.from", Name: "ORDERS", Subjects: []string{"orders.>"}},
			{Key: "routes.payments.to.all", Name: "PAYMENTS", Subjects: []string{"payments.>"}},
			{Key: "routes.payments.to.large", Name: "AUDIT", Subjects: []string{"audit.large"}},
			{Key: "routes.shipments.to.parcels", Name: "PARCELS", Subjects: []string{"parcels.*"}},
		})
		equal(t, "queues", rabbit.Queues, []Queue{
			{"routes.orders.to.review", "orders.review", nil},
			{"routes.orders.to.normal", "orders.normal", nil},
			{"routes.payments.from", "payments", nil},
			{"routes.shipments.from", "shipments", nil},
			{"requests.price.to.server", "rpc.price", nil},
		})
		equal(t, "guest", *orders.Classify, Guest{
			"triage", filepath.Join(dir, "guests/triage.wasm"), []byte(`{"threshold":1000}`), "", 100 * time.Millisecond, 64 << 20,
		})
		rules := plan.Routes[1].Rules
		equal(t, "defaults", fmt.Sprint(rules.Attempts, rules.Delays, rules.InFlight, rules.DrainTimeout, orders.To[0].Timeout), "5 [1s 10s 1m0s] 1024 25s 10s")
	}
}

func TestSettingsReachThePlan(t *testing.T) {
	t.Setenv("ODD", `a"${B}`)
	plan := mustLoad(t, twoBrokers+`management_url = "http://admin:pw@localhost:15672/"
[store]
name = "किताब"
replicas = 3
[guests.g]
file = "/g.wasm"
memory = "1GiB"
config = { list = ["${ODD}", "$${ODD}", { x = "${ROUTER_UNSET:-d}" }] }
[routes."注文"]
from = { broker = "r", queue = "q", exchange = "x", keys = ["a.#"], create = true, delivery_limit = 7, native_dead_letter = true }
ordered = true
unmatched = "drop"
dead_letter_policy = "g"
retry = { attempts = 2, delays = ["5ms"] }
to.z = { broker = "r", exchange = "amq.fanout", key = "", create = true, require = "stored", when = "false" }
to.a = { broker = "n", otherwise = true, timeout = "1s" }
[routes.b]
from = { broker = "n", stream = "S", start = "new", ack_wait = "2s" }
to.a = { broker = "r", queue = "other" }
`)
	rabbit, route := plan.Brokers[1], plan.Routes[0]
	rules := route.Rules
	equal(t, "config", string(plan.Guests[0].Config), `{"list":["a\"${B}","${ODD}",{"x":"d"}]}`)
	equal(t, "memory", route.DeadLetterPolicy.Memory, 1<<30)
	equal(t, "management", rabbit.ManagementURL+" "+rabbit.ManagementUser+" "+rabbit.ManagementPassword.Reveal(), "http://localhost:15672 admin pw")
	equal(t, "rules", fmt.Sprintln(rules.Deployment, rules.Name, rules.InFlight, rules.DropUnmatched, rules.NativeDeadLetter, rules.Attempts, rules.Delays),
		"किताब 注文 1 true true 2 [5ms]\n")
	equal(t, "outputs", fmt.Sprintln(rules.Outputs[0].Name, rules.Outputs[0].When.IsFalse(), route.To[0].Require, rules.Outputs[1].Otherwise, route.To[1].Address),
		"z true stored true {subject}\n")
	equal(t, "exchanges", rabbit.Exchanges, []Exchange{{`routes."注文".from`, "x", "topic"}})
	equal(t, "bindings", rabbit.Queues[0].Bindings, []Binding{{"x", "a.#"}})
	equal(t, "sources", fmt.Sprintln(route.From.DeliveryLimit, plan.Routes[1].From.Start, plan.Routes[1].From.AckWait), "7 new 2s\n")
}

func TestCredentials(t *testing.T) {
	for broker, want := range map[string]string{
		`url = "amqp://localhost"`:                                               "amqp://localhost guest guest  false",
		`url = "amqps://u:p%2Fw@far.example/%2F"`:                                "amqps://far.example/%2F u p/w  true",
		`url = "amqps://far.example"; tls = { cert = "secret", key = "secret" }`: "amqps://far.example    true",
		`url = "amqps://far.example"; token_file = "secret"`:                     "amqps://far.example    true",
		`url = "tls://tok@far.example"`:                                          "tls://far.example   tok true",
		`url = "nats://u@[::1]:1"; password = "p"`:                               "nats://[::1]:1 u p  false",
		`urls = ["nats://a.example", "nats://b.example"]; allow_insecure = true`: "nats://a.example    false",
		`embedded = { dir = "d", listen = ":9" }; allow_insecure = true`:         "nats://127.0.0.1:9    false",
		`embedded = { dir = "d" }; user = "u"; password = "p"`:                   "nats://127.0.0.1:4222 u p  false",
	} {
		b := mustLoad(t, twoBrokers+plainRoute+"[store]\nbroker = 'n'\n[brokers.b]\n"+strings.ReplaceAll(broker, "; ", "\n")).Brokers[2]
		equal(t, broker, fmt.Sprintf("%s %s %s %s %v", b.URLs[0], b.User, b.Password.Reveal(), b.Token.Reveal(), b.TLS != nil), want)
	}
}

func TestCreatedStreamCoversEveryRoute(t *testing.T) {
	for subjects, want := range map[string]string{
		"a.b a.c a.b":                         "a.b a.c",
		"a.b a.c a.{subject}":                 "a.>",
		"a.{subject.1}.c a.b.{header.h}":      "a.*.*",
		"a.x.y a.{subject.1}.c a.b.{subject}": "a.*.>",
		"a.b {subject}":                       "a.b",
	} {
		content := twoBrokers + "[routes.a]\nfrom = { broker = 'r', queue = 'q' }\n"
		for i, subject := range strings.Fields(subjects) {
			content += fmt.Sprintf("to.o%d = { broker = 'n', stream = 'S', subject = %q, create = %v }\n", i, subject, i == 0)
		}
		equal(t, subjects, mustLoad(t, content).Brokers[0].Streams, []Stream{{Key: "routes.a.to.o0", Name: "S", Subjects: strings.Fields(want)}})
	}
}

func TestReferenceHasEveryKey(t *testing.T) {
	reference := read(t, "../../docs/reference/configuration.md")
	var check func(heading, prefix string, keys []key)
	check = func(heading, prefix string, keys []key) {
		_, page, _ := strings.Cut(reference, "\n## `"+heading+"`\n")
		page, _, _ = strings.Cut(page, "\n## ")
		for _, k := range keys {
			if !strings.Contains(page, "\n| `"+prefix+k.name+"` |") {
				t.Errorf("%s has no row for %s%s", heading, prefix, k.name)
			}
			switch {
			case heading == "[requests.NAME]" && (k.typ == named || k.name == "from"):
				for _, inner := range k.keys { // one row lists those that a route has too
					if !regexp.MustCompile("\n\\| `" + k.name + "(.NAME)?` \\|.*`" + inner.name + "`").MatchString(page) {
						t.Errorf("%s does not name %s of %s", heading, inner.name, k.name)
					}
				}
			case k.typ == named:
				check(k.name+".NAME", "", k.keys)
			case k.name == "from":
				check(k.name, "", k.keys)
			case k.typ == section:
				check(heading, k.name+".", k.keys)
			}
		}
	}
	for _, k := range fileKeys {
		if k.typ == named {
			check("["+k.name+".NAME]", "", k.keys)
		} else {
			check("["+k.name+"]", "", k.keys)
		}
	}
}

func TestReferenceExamplesLoad(t *testing.T) {
	t.Setenv("RABBIT_PASSWORD", "p")
	examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/reference/configuration.md"), -1)
	if len(examples) == 0 {
		t.Fatal("the reference has no examples")
	}
	for _, example := range examples {
		mustLoad(t, example[1])
	}
}

// BenchmarkLoad reads 500 routes, each of which feeds the next.
func BenchmarkLoad(b *testing.B) {
	var content strings.Builder
	content.WriteString(twoBrokers)
	for i := range 500 {
		fmt.Fprintf(&content, `[routes.r%[1]d]
from = { broker = "n", stream = "S%[1]d", subjects = ["s%[1]d.>"], create = true }
to.next = { broker = "n", subject = "s%[2]d.{subject.2..}" }
to.large = { broker = "r", queue = "q%[1]d", when = "body.amount > %[1]d", create = true }
`, i, i+1)
	}
	path := write(b, content.String())
	for b.Loop() {
		if _, err := Load(path); err != nil {
			b.Fatal(err)
		}
	}
}
