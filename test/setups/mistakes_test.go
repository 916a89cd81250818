package setups

import (
	"regexp"
	"strings"
	"testing"

	"wasmrouter/test/rig"
)

const fileBeforeMistakes = `[brokers.nats]
url = "nats://127.0.0.1:4222"

[brokers.rabbit]
url = "amqp://127.0.0.1:5672/"
user = "router"
password = "hunter2"

[routes.orders]
from = { broker = "nats", stream = "ORDERS", subjects = ["orders.>"], create = true }
retry = { attempts = 5, delays = ["1s", "1m"] }
to.large = { broker = "rabbit", queue = "large", when = "body.amount > 1000" }

[routes.events]
from = { broker = "rabbit", queue = "in" }
to.all = { broker = "rabbit", exchange = "events", key = "shop.{subject}" }
`

// Plain `check` connects to nothing.
func TestTwentyHurriedMistakesEachSayWhatToType(t *testing.T) {
	t.Parallel()
	const retry, condition = `retry = { attempts = 5, delays = ["1s", "1m"] }`, "body.amount > 1000"
	r := rig.New(t)
	r.NoRace = true
	for _, c := range []struct{ right, wrong, advice string }{
		{"to.large =", "to =", "to.NAME = { … }"},
		{`["orders.>"]`, `"orders.>"`, "put it in brackets"},
		{"key =", "routing_key =", `did you mean "key"`},
		{"user =", "username =", `did you mean "user"`},
		{"nats://127.0.0.1:4222", "localhost:4222", "begin it with nats://"},
		{`broker = "rabbit"`, `broker = "amqp://router:hunter2@localhost"`, "not a URL (known: nats, rabbit)"},
		{`"1m"`, `"1d"`, `write "24h"`},
		{retry, "retries = 5", "write retry = { attempts = 5 }"},
		{retry, `when = "body.paid"`, "move it to routes.orders.to.NAME"},
		{condition, `body.region == "eu"`, "use single quotes inside"},
		{condition, "body.region == eu", "write body.region == 'eu'"},
		{condition, "body.amount > 1000 AND body.paid", "write body.amount > 1000 and body.paid"},
		{condition, "subject.startsWith('orders.eu')", "write subject startsWith 'orders.eu'"},
		{condition, "body.region in ('eu', 'us')", "write body.region in ['eu', 'us']"},
		{"{subject}", "${subject}", "remove the $"},
		{"{subject}", "{subject[1]}", "write {subject.1}"},
		{"[routes.orders]", "[routes.new orders]", "write [routes.new-orders]"},
		{"[routes.orders]", "// Orders\n[routes.orders]", "write #"},
		{"create = true", `create = { max_bytes = "10GB" }`, `write "10GiB"`},
		{`"hunter2"`, "${RABBIT_PASSWORD}", `write "${RABBIT_PASSWORD}"`},
	} {
		r.Write("routes.toml", []byte(strings.Replace(fileBeforeMistakes, c.right, c.wrong, 1)))
		result := r.Command("check")
		if result.Status != 2 || !oneErrorWithItsLine.MatchString(result.Stderr) || !strings.Contains(result.Stderr, c.advice) || strings.Contains(result.Stderr, "hunter") {
			t.Errorf("%s: want one error with its line and %q, got %v", c.wrong, c.advice, result)
		}
	}
}

var (
	oneErrorWithItsLine = regexp.MustCompile(`^routes.toml:\d+: .+\n +\d+ \| .+\n$`)
	advisedSpelling     = regexp.MustCompile(`: write (?:"([^"]+)"|(.+))`)
)

func TestMessagesFlowWithTheWildcardsThatCheckAdvises(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	file := rig.Brokers + `
[routes.out]
from = { broker = "nats", stream = "ORDERS", subjects = ["orders.#"], create = true }
to.events = { broker = "rabbit", exchange = "events", key = "orders.*", create = true }
[routes.back]
from = { broker = "rabbit", queue = "in", exchange = "events", keys = ["orders.>"], create = true }
to.all = { broker = "rabbit", queue = "done", when = "subject == 'orders.*'", create = true }
`
	r.Routes(file)
	refused := r.Command("check")
	advice := advisedSpelling.FindAllStringSubmatch(refused.Stderr, -1)
	mistakes := []string{`subjects = ["orders.#"]`, `key = "orders.*"`, `keys = ["orders.>"]`, `when = "subject == 'orders.*'"`}
	if len(advice) != len(mistakes) {
		t.Fatalf("want advice on each of %q, got %v", mistakes, refused)
	}
	for i, mistake := range mistakes {
		parts := strings.Split(mistake, `"`)
		parts[1] = advice[i][1] + advice[i][2]
		file = strings.Replace(file, mistake, strings.Join(parts, `"`), 1)
	}
	r.Routes(file)
	router := r.Start("out", "back")
	sent := rig.Messages("order", 3, 64)
	r.PublishNATS("orders.new", sent)
	r.WaitForQueue("done", len(sent))
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("done"))
}
