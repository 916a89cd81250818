package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/rig"
)

// shipped returns a rig with the shipped routes file, whose brokers are never dialled.
func shipped(t *testing.T) *rig.Rig {
	t.Parallel()
	r := rig.New(t)
	r.NoRace = true
	r.AddTriage()
	root, err := brokers.Root()
	rig.Must(t, err)
	for _, name := range []string{"routes.toml", "routes.test.toml"} {
		text, err := os.ReadFile(filepath.Join(root, name))
		rig.Must(t, err)
		r.Write(name, text)
	}
	return r
}

func TestShippedCasesPass(t *testing.T) {
	rig.Contains(t, shipped(t).Output("test"), "ok    large-order", "9 passed, 0 failed")
}

func TestFailingCasesShowTheDifference(t *testing.T) {
	r := shipped(t)
	r.Write("more.toml", []byte(`
[cases.outcome]
route = "orders"
subject = "orders.new"
body = '{'
expect = { to = ["normal"] }

[cases.particulars]
route = "payments"
subject = "card"
headers = { Tier = 1 }
body = '{}'
expect = { to = ["all"], addresses = { all = "payments.cash" }, headers = { Tier = "1", Other = "x" } }

[cases.retries]
route = "payments"
body = '{"amount": 99999}'
unroutable = ["large"]
expect = { to = ["all"], parked = "unroutable", attempts = 5 }
`))
	result := r.Command("test", "more.toml")
	rig.Equal(t, "status", result.Status, 1)
	rig.Contains(t, result.Stdout, "FAIL  outcome (more.toml:2)", "want  to normal\n        got   parked as refused: ",
		`want  "payments.cash"`, `got   "payments.card"`, "header Other at all", "ok    retries", "1 passed, 2 failed")
}

func TestMistakesInCasesAreAllReported(t *testing.T) {
	r := shipped(t)
	r.Write("routes.test.toml", []byte(`
[cases.a]
route = "order"
expect = { dropped = true }
[cases.b]
route = "orders"
subject = "invoices.new"
expect = { to = ["revew"] }
[cases.c]
route = "payments"
expect = { attempts = 1 }
`))
	result := r.Command("test")
	rig.Equal(t, "status", result.Status, 2)
	rig.Contains(t, result.Stderr, `did you mean "orders"`, "cases.b.subject: the route reads only", `did you mean "review"`, "expects nothing")
}

func TestCaseGivesTheExchange(t *testing.T) {
	r := shipped(t)
	r.Write("routes.toml", []byte(`
brokers.nats.url = "nats://127.0.0.1:1"
brokers.rabbit.url = "amqp://127.0.0.1:1/"
[routes.copy]
from = { broker = "rabbit", queue = "in" }
to.direct = { broker = "rabbit", queue = "direct", when = "exchange == ''" }
to.same = { broker = "rabbit", exchange = "copy.{exchange}", otherwise = true }
[routes.back]
from = { broker = "nats", stream = "IN" }
to.out = { broker = "rabbit", queue = "out" }
`))
	r.Write("routes.test.toml", []byte(`
cases.named = { route = "copy", exchange = "shop", expect = { to = ["same"], exchange = "copy.shop" } }
cases.default = { route = "copy", expect = { to = ["direct"] } }
`))
	rig.Contains(t, r.Output("test"), "2 passed, 0 failed")
	r.Write("routes.test.toml", []byte(`cases.a = { route = "back", subject = "a", exchange = "shop", expect = { to = ["out"] } }`))
	rig.Contains(t, r.Command("test").Stderr, "cases.a.exchange: the route reads from NATS")
}
