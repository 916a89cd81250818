package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

const (
	fromQueue  = "[routes.a]\nfrom = { broker = 'r', queue = 'in' }\n"
	toQueue    = "to.o = { broker = 'r', queue = 'out' }\n"
	plainRoute = fromQueue + toQueue
)

func loadErrors(t *testing.T, content string) FileErrors {
	t.Helper()
	_, err := Load(write(t, content))
	errs, ok := errors.AsType[FileErrors](err)
	if !ok {
		t.Fatalf("got %v, want errors for:\n%.2000s", err, content)
	}
	return errs
}

// Each of these returns a file that is valid except for its argument, in which "; " ends a line.
func withTop(s string) string    { return twoBrokers + strings.ReplaceAll(s, "; ", "\n") + "\n" }
func withRoute(s string) string  { return withTop(plainRoute + s) }
func withBroker(s string) string { return withRoute("[store]; broker = 'n'; [brokers.b]; " + s) }
func withGuest(s string) string  { return withRoute("[guests.g]; file = 'g.wasm'; " + s) }
func withFrom(s string) string   { return withTop("[routes.a]; from = { " + s + " }; " + toQueue) }
func withTo(s string) string     { return withTop(fromQueue + "to.o = { " + s + " }") }

type errorCase struct{ file, key, text string }

var valueErrors = []errorCase{
	{withTo("broker = 'r', qeueu = 'q'"), "routes.a.to.o", `unknown key "qeueu" (did you mean "queue"?)`},
	{withRoute("[logging]"), "", `unknown key "logging" (known: brokers`},
	{withRoute("[http]; listen = '9464'"), "http.listen", "host and a port"},
	{withRoute("ordered = 'true'"), "routes.a.ordered", "must be true or false"},
	{withRoute("in_flight = 0"), "routes.a.in_flight", "from 1 to 65535"},
	{withRoute("in_flight = 1.5"), "routes.a.in_flight", "whole number"},
	{withRoute("drain_timeout = 25"), "routes.a.drain_timeout", `such as "10s"`},
	{withRoute("drain_timeout = '-1s'"), "routes.a.drain_timeout", "above zero"},
	{withRoute("retry = 5"), "routes.a.retry", "must be a table"},
	{withRoute("retry.delays = []"), "routes.a.retry.delays", "has 0 entries"},
	{withRoute("retry.delays = ['1s', '0s']"), "routes.a.retry.delays", "entry 2"},
	{withRoute("retry.delays = ['1500us']"), "routes.a.retry.delays", "whole milliseconds"},
	{withRoute("unmatched = 'skip'"), "routes.a.unmatched", `"park" or "drop"`},
	{withRoute("classify = ''"), "routes.a.classify", "is empty"},
	{withRoute("classify = '${ROUTER_UNSET}'"), "routes.a.classify", "environment variable ROUTER_UNSET"},
	{withRoute("classify = '${A'"), "routes.a.classify", "$${"},
	{withRoute("to.'a.b' = { broker = 'n' }"), `routes.a.to."a.b"`, "not a valid name"},
	{withRoute("[store]; name = '" + strings.Repeat("é", 33) + "'"), "store.name", "at most 64 bytes"},
	{withGuest("memory = '64MB'"), "guests.g.memory", `"64MiB"`},
	{withGuest("sha256 = 'abcd'"), "guests.g.sha256", "64 hexadecimal"},
	{withGuest("config = { x = nan }"), "guests.g.config", "JSON"},
	{withRoute("[guests.g]"), "guests.g", `"file" is missing`},
	{withTop("[routes]; from = { broker = 'r', queue = 'in' }; " + toQueue), "routes", "write [routes.NAME]"},
	{withRoute("[rabbitmq]"), "", "write [brokers.rabbitmq]"},
	{withTop("[[routes]]"), "routes", "[routes.NAME]"},
	{withRoute("ordered = true; ordered = true"), "", "routes.a.ordered"},
	{withRoute("ordered =\u00a0true"), "", `\u00a0`},
	{withRoute("classify = “g”"), "", "“"},
	{withRoute("#" + strings.Repeat("x", maxFileSize)), "", "larger than 1 MiB"},
	{withGuest("config = " + strings.Repeat("{a=", 200) + "1" + strings.Repeat("}", 200)), "", "nest more than 32"},
	{withGuest("config.a = " + strings.Repeat("[; ", 200) + strings.Repeat("]", 200)), "", "nest more than 32"},
	{withGuest("config" + strings.Repeat(".'a'", 200) + " = 1"), "", "nest more than 32"},
}

var brokerErrors = []errorCase{
	{withBroker(""), "brokers.b", "has no address"},
	{withBroker("url = 'nats://localhost'; embedded.dir = 'd'"), "brokers.b", "keep one"},
	{withBroker("url = 'localhost:4222'"), "brokers.b.url", "begin it with nats://"},
	{withBroker("url = 'nats://localhost:99999'"), "brokers.b.url", "port"},
	{withBroker("url = 'nats://localhost,far.example'"), "brokers.b.url", "`urls`"},
	{withBroker("url = 'amqp://localhost/?verify=no'"), "brokers.b.url", "? or #"},
	{withBroker("urls = ['nats://localhost', 'amqp://localhost']"), "brokers.b.urls", "differ in scheme"},
	{withBroker("urls = ['nats://u:p@localhost', 'nats://far.example']"), "brokers.b.urls", "plaintext"},
	{withBroker("url = 'amqps://far.example'"), "brokers.b.url", "no authentication"},
	{withBroker("url = 'amqp://localhost'; management_url = 'http://far.example'"), "brokers.b.management_url", "allow_insecure"},
	{withBroker("url = 'amqps://far.example'; tls = { cert = 'secret', key = 'secret' }; management_url = 'https://far.example'"), "brokers.b.management_url", "user and password"},
	{withBroker("url = 'nats://localhost'; management_url = 'http://localhost'"), "brokers.b.management_url", "is for RabbitMQ"},
	{withBroker("url = 'amqp://localhost'; creds_file = 'secret'"), "brokers.b.creds_file", "is for NATS"},
	{withBroker("url = 'amqp://localhost'; tls.ca = 'secret'"), "brokers.b.tls", "amqps://"},
	{withBroker("url = 'tls://localhost'; tls.cert = 'secret'"), "brokers.b.tls", "both cert and key"},
	{withBroker("url = 'nats://u:p@localhost'; nkey_file = 'secret'"), "brokers.b", "conflicting credentials"},
	{withBroker("url = 'nats://u:p@localhost'; user = 'v'"), "brokers.b.user", "keep one"},
	{withBroker("url = 'nats://localhost'; user = 'u'"), "brokers.b", "no password"},
	{withBroker("url = 'nats://localhost'; password = 'p'"), "brokers.b", "no user"},
	{withBroker("url = 'nats://localhost'; user = 'u'; token_file = 'secret'"), "brokers.b.user", "does not go with"},
	{withBroker("url = 'nats://localhost'; token_file = 'gone'"), "brokers.b.token_file", "names no file"},
	{withBroker("embedded = { dir = 'd', listen = ':4222' }"), "brokers.b.embedded.listen", "allow_insecure"},
	{withBroker("embedded = { dir = 'd', listen = '4222' }"), "brokers.b.embedded.listen", "host and a port"},
	{withBroker("embedded.dir = 'd'; token_file = 'secret'"), "brokers.b.token_file", "only user with password"},
	{withBroker("embedded.dir = 'd'; [brokers.c]; embedded.dir = 'e'"), "brokers.c.embedded", "same dir or listen"},
	{"[brokers.r]\nurl = 'amqp://localhost'\n" + plainRoute, "store", "embedded"},
	{withRoute("[brokers.b]; url = 'nats://localhost'"), "store.broker", "several NATS brokers"},
	{withRoute("[store]; broker = 'r'"), "store.broker", "name a NATS broker"},
	{withRoute("[store]; broker = 'b'; replicas = 3; [brokers.b]; embedded.dir = 'd'"), "store.replicas", "single embedded"},
}

var routeErrors = []errorCase{
	{twoBrokers, "routes", "no route"},
	{withTop(fromQueue), "routes.a", "no output"},
	{withTop("[routes.a]; " + toQueue), "routes.a", `"from" is missing`},
	{withGuest("[routes.b]; from = { broker = 'r', queue = 'b' }; classify = 'G'; " + toQueue), "routes.b.classify", `did you mean "g"`},
	{withRoute("ignore_from = ['zzz']"), "routes.a.ignore_from", `no route "zzz"`},
	{withRoute("ordered = true; order_by = 'id'"), "routes.a.order_by", "does not go with ordered"},
	{withRoute(`order_by = '"id"'`), "routes.a.order_by", "same value for every message"},
	{withRoute("rate = '50'"), "routes.a.rate", `such as "50/s"`},
	{withRoute("rate = '0/s'"), "routes.a.rate", "router pause"},
	{withRoute("ordered = true; [routes.b]; from = { broker = 'r', queue = 'in' }; " + toQueue), "routes.b.from", `competes with route "a"`},
	{withRoute("to.p = { broker = 'n', otherwise = true }"), "routes.a.to.p.otherwise", "never reached"},
	{withFrom("broker = 'rr', queue = 'q'"), "routes.a.from.broker", `did you mean "r"`},
	{withFrom("broker = 'n'"), "routes.a.from", `"stream" is missing`},
	{withFrom("broker = 'r', queue = 'q', stream = 'S'"), "routes.a.from.stream", "is for NATS"},
	{withFrom("broker = 'n', stream = 'a.b'"), "routes.a.from.stream", "not a JetStream name"},
	{withFrom("broker = 'n', stream = 'S', subjects = ['a.>.b']"), "routes.a.from.subjects", "not a subject"},
	{withFrom("broker = 'n', stream = 'S', subjects = ['a.*', 'a.b']"), "routes.a.from.subjects", "overlap"},
	{withFrom("broker = 'n', stream = 'S', consumer = 'c', start = 'new'"), "routes.a.from.start", "no effect"},
	{withFrom("broker = 'n', stream = 'S', create = true"), "routes.a.from.create", `subjects = ["s.>"]`},
	{withFrom("broker = 'n', stream = 'S', subjects = ['*.a'], create = true"), "routes.a.from.subjects", "begins with a wildcard"},
	{withFrom("broker = 'r', queue = 'q', keys = ['a']"), "routes.a.from.keys", "add exchange"},
	{withFrom("broker = 'r', queue = 'q', exchange = 'x', create = true"), "routes.a.from.exchange", "add keys"},
	{withFrom("broker = 'r', queue = 'q', exchange = 'x', keys = ['a']"), "routes.a.from.exchange", "create = true"},
	{withFrom("broker = 'r', queue = 'q', native_dead_letter = true"), "routes.a.from.native_dead_letter", "management_url"},
	{withFrom("broker = 'r', queue = 'router.router.a'"), "routes.a.from.queue", "router's own"},
	{withTo("broker = 'r'"), "routes.a.to.o", "add queue or exchange"},
	{withTo("broker = 'r', queue = 'q', exchange = 'x'"), "routes.a.to.o", "both queue and exchange"},
	{withTo("broker = 'r', queue = 'q', key = 'k'"), "routes.a.to.o.key", "no effect"},
	{withTo("broker = 'r', queue = 'amq.q'"), "routes.a.to.o.queue", "RabbitMQ's own"},
	{withTo("broker = 'r', queue = 'q.{subject}', create = true"), "routes.a.to.o.create", "placeholder"},
	{withTo("broker = 'r', exchange = '{subject}', create = true"), "routes.a.to.o.create", "placeholder"},
	{withTo("broker = 'r', exchange = '{subject}', require = 'stored'"), "routes.a.to.o.require", "the exchange depends on the message"},
	{withTo("broker = 'r', exchange = 'router.{subject}'"), "routes.a.to.o.exchange", "the router's own exchanges"},
	{withTo("broker = 'r', exchange = '{headers.to}'"), "routes.a.to.o.exchange", "write {header.to}"},
	{withTo("broker = 'r', exchange = 'x', key = '{death.key}'"), "routes.a.to.o.key", "only a dead letter has"},
	{withTop("[routes.a]; from = { broker = 'r', queue = 'q', origin = 'headers.q' }; to.o = { broker = 'n' }"), "routes.a.from.origin", "add dead_letters = true"},
	{withTop("[routes.a]; from = { broker = 'r', queue = 'q', dead_letters = true, error = 'a +' }; to.o = { broker = 'n' }"), "routes.a.from.error", ""},
	{withTop("[routes.a]; from = { broker = 'n', stream = 'S' }; to.o = { broker = 'r', queue = '{exchange}' }"), "routes.a.to.o.queue", "from NATS does not have"},
	{withTo("broker = 'r', exchange = 'x', key = '" + strings.Repeat("k", 256) + "'"), "routes.a.to.o.key", "allows 255"},
	{withTo("broker = 'r', queue = 'q', require = 'stored'"), "routes.a.to.o.require", "management_url"},
	{withBroker("embedded.dir = 'd'; [routes.a.to.p]; broker = 'b'; require = 'replicated'"), "routes.a.to.p.require", "cannot replicate"},
	{withTo("broker = 'n', subject = '$JS.API.INFO'"), "routes.a.to.o.subject", `begins with "$"`},
	{withTo("broker = 'n', subject = 'a.{subjet}', stream = 'S', create = true"), "routes.a.to.o.subject", "unknown placeholder"},
	{withTo("broker = 'n', subject = 'a', create = true"), "routes.a.to.o.create", "add stream"},
	{withTo("broker = 'n', stream = 'S', create = true"), "routes.a.to.o.subject", "begins with a wildcard"},
	{withTo("broker = 'n', when = 'bdy.a > 1'"), "routes.a.to.o.when", "unknown name bdy"},
	{withTo("broker = 'n', when = 'false'"), "routes.a.to.o.when", "dead_letter_policy"},
	{withTo("broker = 'n', when = 'body.a', otherwise = true"), "routes.a.to.o", "both when and otherwise"},
	{withRoute("to.p = { broker = 'n', stream = 'P', subject = 'a.{subject}', create = true }; " +
		"to.q = { broker = 'n', stream = 'Q', subject = 'a.b', create = true }"), "routes.a.to.q.create", `overlap stream "P"`},
}

var settingErrors = []errorCase{
	{withBroker("url = 'nats://localhost'; domain = 'a'; api_prefix = 'b'"), "brokers.b", "both domain and api_prefix"},
	{withBroker("url = 'nats://localhost'; inbox_prefix = '_INBOX_a.>'"), "brokers.b.inbox_prefix", `write "_INBOX_a"`},
	{withBroker("url = 'ws://t@far.example'"), "brokers.b.url", "use wss://"},
	{withBroker("url = 'ws://localhost'; tls.ca = 'secret'"), "brokers.b.tls", "use wss://"},
	{withBroker("url = 'amqps://localhost'; tls.handshake_first = true"), "brokers.b.tls.handshake_first", "is for NATS"},
	{withBroker("url = 'tls://localhost'; tls.ca = 'gone'"), "brokers.b.tls.ca", "names no file"},
	{withBroker("embedded.dir = 'd'; domain = 'a'"), "brokers.b.domain", "only its own JetStream"},
	{withTo("broker = 'r', queue = 'q', create.type = 'direct'"), "routes.a.to.o.create.type", "write create = true"},
	{withTo("broker = 'r', queue = 'q', create.max_age = '1h'"), "routes.a.to.o.create.max_age", "is for NATS"},
	{withRoute("to.p = { broker = 'r', exchange = 'x', create.type = 'direct' }; to.q = { broker = 'r', exchange = 'x', create.type = 'topic' }"),
		"routes.a.to.q.create", "than routes.a.to.p.create"},
}

var wildcardErrors = []errorCase{
	{withFrom("broker = 'n', stream = 'S', subjects = ['a.#']"), "routes.a.from.subjects", `write "a.>"`},
	{withFrom("broker = 'n', stream = 'S', subjects = ['a.#.b']"), "routes.a.from.subjects", `write "a.*.b" for one token there, or "a.>"`},
	{withFrom("broker = 'n', stream = 'S', subjects = ['a*']"), "routes.a.from.subjects", `as in "a.>"`},
	{withFrom("broker = 'n', stream = 'S', subjects = ['a.*, b.*']"), "routes.a.from.subjects", `write ["a.*", "b.*"]`},
	{withFrom("broker = 'r', queue = 'q', exchange = 'x', keys = ['a.>'], create = true"), "routes.a.from.keys", `write "a.#"`},
	{withFrom("broker = 'r', queue = 'q', exchange = 'x', keys = ['a.**'], create = true"), "routes.a.from.keys", `as in "a.#"`},
	{withFrom("broker = 'r', queue = 'q', exchange = 'x', keys = ['#'], create.type = 'direct'"), "routes.a.from.keys", "direct exchange"},
	{withTo("broker = 'n', subject = 'a.#'"), "routes.a.to.o.subject", `write "a.{subject}"`},
	{withTo("broker = 'n', subject = 'a.*'"), "routes.a.to.o.subject", `write "a.{subject.2}"`},
	{withTo("broker = 'r', exchange = 'x', key = 'a.>'"), "routes.a.to.o.key", `write "a.{subject}"`},
}

func TestEachErrorIsReportedOnce(t *testing.T) {
	for _, cases := range [][]errorCase{valueErrors, brokerErrors, routeErrors, settingErrors, wildcardErrors, requestErrors} {
		for _, c := range cases {
			t.Run(c.key+" "+c.text, func(t *testing.T) {
				got := loadErrors(t, c.file)
				if len(got) != 1 || got[0].Key != c.key || !strings.Contains(got[0].Text, c.text) {
					t.Errorf("got:\n%v", got)
				}
			})
		}
	}
}

func TestErrorsComeTogetherWithTheirLines(t *testing.T) {
	got := loadErrors(t, withTop(fromQueue+"to.review = { broker = 'r', qeueu = 'q' }; in_flight = -1; [routes.a.retry]; ; attempts = 0"))
	equal(t, "report", strings.ReplaceAll(got.Error(), got[0].Path, "routes.toml"),
		`routes.toml:7: routes.a.to.review: unknown key "qeueu" (did you mean "queue"?)
    7 | to.review = { broker = 'r', qeueu = 'q' }
routes.toml:8: routes.a.in_flight: is -1: use a number from 1 to 65535
    8 | in_flight = -1
routes.toml:11: routes.a.retry.attempts: is 0: use a number from 1 to 1000000
   11 | attempts = 0`)
}

func TestLongReportIsCutShort(t *testing.T) {
	var keys string
	for i := range maxErrors + 5 {
		keys += fmt.Sprintf("x%d = 1\n", i)
	}
	got := loadErrors(t, withRoute(keys))
	equal(t, "last line", got[maxErrors:], FileErrors{{Path: got[0].Path, Text: "and 5 more errors"}})
}

func TestPunctuationInTextIsNotNesting(t *testing.T) {
	mustLoad(t, withGuest(strings.ReplaceAll(`config.a = "\"X"; config.b = 'X'; config.c = """; "X"; """; config.d = '''; 'X'; ''' # X; `,
		"X", strings.Repeat("[{.", 40))+"config.e = ["+strings.Repeat("[1.5], ", 40)+"]"))
}

func TestMissingFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gone.toml")
	if _, err := Load(path); err == nil || !strings.HasPrefix(err.Error(), path+": cannot read") {
		t.Errorf("got %v", err)
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	t.Setenv("HIDDEN", "amqp://u:hunter/7391@localhost")
	for _, line := range []string{
		`password = hunter`, `password = 7391hunter`, `password = 07391`, `password = 73917391739173917391`, `password = 7391`,
		`password = 7391-13-45`, `password = 7391e999`, `password = "a\uhunter"`, `password = "hunter`, `password = "hunter${7391"`,
		`password_file = "hunter"; url = "nats://localhost"`, `url = "${HIDDEN}"`, `url = "amqp://u:7391/hunter@localhost"`,
		`url = "amqp://u:7391#hunter@localhost"`, `url = "amqp://u:hunter%zz@localhost"`, `url = "hunter:7391@localhost"`,
		`url = "amqp://u:hunter@far.example"`, `url = ["amqp://u:hunter@localhost"]`, `pasword = "hunter"`,
		`password: hunter`, `password hunter`, `hunter`, `amqp://u:hunter@localhost`, `url = amqp://u:hunter@localhost`, `password = "a"hunter"`,
		`password = “hunter”`, `password = a,hunter`, `password = 1 #hunter`, `url = "amqp://u:7391"hunter@localhost"`, `url = amqp://u:7391,hunter@localhost`,
		`pw = "hunter"`, `tls.key = "hunter"`, `urls = [; "amqp://u:hunter@a" "amqp://u:hunter@b"; ]`, `password = "a"; password = "hunter"`,
		`url = "amqp://localhost"; management_url = "http://u:hunter@far.example"`,
	} {
		for _, m := range loadErrors(t, withBroker(line)) {
			if said := m.Key + m.Text + m.Excerpt; strings.Contains(said, "hunt") || strings.Contains(said, "7391") {
				t.Errorf("%s: %s", line, said)
			}
		}
	}
}

func TestCycles(t *testing.T) {
	const mirror = `[routes.a]; from = { broker = 'n', stream = 'S', subjects = ['e.>'] }; to.o = { broker = 'r', exchange = 'x' }
[routes.b]; from = { broker = 'r', queue = 'q', exchange = 'x', keys = ['e.#'], create = true }; `
	const bound = "[routes.a]; from = { broker = 'r', queue = 'q', exchange = 'x', keys = ['x.#'], create = true }; "
	const self = "[routes.a]; from = { broker = 'n', stream = 'S', subjects = ['e.>'] }; "
	for routes, want := range map[string]string{
		fromQueue + "to.o = { broker = 'r', queue = 'in' }":                          "a -> a",
		fromQueue + "to.o = { broker = 'r', queue = '{origin}', otherwise = true }":  "a -> a",
		mirror + "to.o = { broker = 'n' }":                                           "a -> b -> a",
		mirror + "to.o = { broker = 'n', subject = 'e.{subject}' }":                  "a -> b -> a",
		mirror + "to.o = { broker = 'n' }; ignore_from = ['b']":                      "a -> b -> a",
		self + "to.o = { broker = 'n', subject = 'e.{header.h}' }":                   "a -> a",
		self + "to.o = { broker = 'n', subject = 'e.{body.a|escape}' }":              "a -> a",
		bound + "to.o = { broker = 'r', exchange = '{exchange}' }":                   "a -> a",
		bound + "to.o = { broker = 'r', exchange = '{subject.1}' }":                  "a -> a",
		self + "to.o = { broker = 'n' }; split = 'body.items'":                       "",
		self + "to.o = { broker = 'n', transform = 'g' }; [guests.g]; file = 'g'":    "",
		bound + "to.o = { broker = 'r', exchange = 'copy.{exchange}' }":              "",
		bound + "to.o = { broker = 'r', exchange = '{body.to}' }":                    "",
		self + "to.o = { broker = 'n', subject = '{body.to}' }":                      "",
		mirror + "to.o = { broker = 'n' }; ignore_from = ['a']":                      "",
		mirror + "to.o = { broker = 'n', when = 'body.again' }":                      "",
		mirror + "to.o = { broker = 'n', subject = 'done.{subject}', stream = 'S' }": "",
		mirror + "to.o = { broker = 'n' }; classify = 'g'; [guests.g]; file = 'g'":   "",
		self + "to.o = { broker = 'n', subject = '{subject.2..}' }":                  "",
	} {
		t.Run(routes, func(t *testing.T) {
			if want == "" {
				mustLoad(t, withTop(routes))
			} else if got := loadErrors(t, withTop(routes)); len(got) != 1 || !strings.Contains(got[0].Text, "("+want+")") {
				t.Errorf("got %v, want the cycle %s", got, want)
			}
		})
	}
}
