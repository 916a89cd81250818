package control

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"wasmrouter/test/rig"
)

const (
	price = `
[requests.price]
from = { broker = "nats", subject = "price.>" }
to.server = { broker = "nats", subject = "server.{subject}" }
timeout = "1m"
`
	httpPages = "[http]\nlisten = '${LISTEN}'\n"
)

// echo answers each request with its own body, and returns a connection for callers.
func echo(t *testing.T, r *rig.Rig) *nats.Conn {
	t.Helper()
	conn := r.JetStream().Conn()
	_, err := conn.Subscribe("server.price.eu", func(m *nats.Msg) { _ = m.Respond(m.Data) }) // the caller sees a failure
	rig.Must(t, err)
	rig.Must(t, conn.Flush())
	return conn
}

func askPrice(conn *nats.Conn) (*nats.Msg, error) {
	return conn.Request("price.eu", []byte("{}"), rig.Patience)
}

func TestRequestsWithoutAStoreAreWatchedOverHTTPAndReloadWithNoFailedCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, httpPages+price)
	pages, conn := r.Listen(), echo(t, r)
	rig.Contains(t, r.Output("check", "--live"), "request price: sent once, and answered or failed within 1m0s", "0 routes, 1 request")
	rig.Contains(t, r.Output("graph"), "subject price.#62;", "<-->", "request/reply within 1m0s")
	for _, command := range [][]string{{"status"}, {"pause", "price"}, {"parked"}, {"reload"}} {
		result := r.Command(command...)
		rig.Equal(t, "the exit status", result.Status, 2)
		rig.Contains(t, result.Stderr, `add [store] with broker = "nats"`)
	}
	router := r.Start("price")
	_, err := askPrice(conn)
	rig.Must(t, err)
	pages.WaitFor(t, "/readyz", http.StatusOK)
	pages.WaitForMetrics(t, `router_requests_total{outcome="answered",route="price"} 1`, `router_request_duration_seconds_count{outcome="answered",route="price"} 1`)
	rig.Contains(t, pages.Get(t, "/status"), `"outcomes":{"answered":1}`)
	rig.Equal(t, "the metrics name a store", strings.Contains(pages.Get(t, "/metrics"), "router_store_up"), false)

	var stop atomic.Bool
	var callers sync.WaitGroup
	callers.Go(func() {
		for !stop.Load() {
			if _, err := askPrice(conn); err != nil {
				t.Errorf("a call during a reload: %v", err)
				return
			}
		}
	})
	for version := 1; version <= 5; version++ {
		r.Routes(rig.Brokers + httpPages + price + fmt.Sprintf("reply.set.body.version = %d", version))
		router.Reload()
	}
	stop.Store(true)
	callers.Wait()
	reply, err := askPrice(conn)
	rig.Must(t, err)
	rig.Equal(t, "the answer", string(reply.Data), `{"version":5}`)

	r.Routes(rig.Brokers + httpPages + "[store]\n" + price)
	router.Signal(syscall.SIGHUP)
	pages.WaitForMetrics(t, "router_config_last_reload_successful 0")
	router.Stop()
}

func TestRequestsWithAStorePauseAndShowInStatus(t *testing.T) {
	t.Parallel()
	r := newRig(t, "[store]\n"+price)
	conn := echo(t, r)
	router := r.Start("price")
	_, err := askPrice(conn)
	rig.Must(t, err)
	rig.Contains(t, r.Output("pause", "price"), "paused, on 1 replica")
	_, err = askPrice(conn)
	rig.Equal(t, "a paused route has no responder", errors.Is(err, nats.ErrNoResponders), true)
	rig.Contains(t, r.Output("status"), "paused", "server: request/reply", "price requests: 1 answered")
	rig.Contains(t, r.Command("replay", "price", "--all").Stderr, "carries requests")

	router.Stop()
	router = r.Start()
	router.WaitForLog("route paused")
	r.Output("resume", "price")
	router.WaitForLog("route flowing")
	_, err = askPrice(conn)
	rig.Must(t, err)
	router.Stop()
}

func TestRequestsStartWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	r := newRig(t, "[brokers.kept]\nurl = '${STORE_URL}'\n[store]\nbroker = 'kept'\n"+price+rig.Route("orders", queue("in"), queue("out")))
	conn := echo(t, r)
	r.Env = append(r.Env, "STORE_URL="+r.NATS.URL())
	r.Start("price", "orders").Stop()
	r.Output("pause", "price")
	link := r.LinkNATS("STORE_URL")
	link.Cut()
	router := r.Start("price")
	_, err := askPrice(conn)
	rig.Must(t, err)
	link.Restore()
	router.WaitForLog("route paused", "route=price")
	router.Stop()
}

func TestCasesOfARequestOnRabbitMQAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(`brokers.rabbit.url = "${AMQP_URL}"
		[requests.stock]
		from = { broker = "rabbit", queue = "stock", create = true }
		to.eu = { broker = "rabbit", queue = "stock.eu", when = "body.eu", create = true, remove = ["body.eu"] }
		reply.remove = ["body.cost"]
		on_error = "reply"`)
	const request = "route = 'stock'\nbody = '{\"eu\": true}'\nproperties.correlation_id = '7'\n"
	r.Write("routes.test.toml", []byte("[cases.answered]\n"+request+`answer.body = '{"n": 1, "cost": 2}'
		expect = { to = ["eu"], body = "{}", reply = { body = '{"n": 1}', properties.correlation_id = "7" } }
		[cases.sent]
		`+request+`expect.to = ["eu"]
		[cases.silent]
		`+request+`expect = { fails = "timeout", reply.headers.Nats-Service-Error-Code = 504 }
		[cases.returned]
		`+request+`unroutable = ["eu"]
		expect.fails = "unroutable"
		[cases.wrong-reply]
		`+request+`answer.body = '{"n": 1}'
		expect.reply.body = '{"n": 2}'
		[cases.unmatched]
		route = "stock"
		body = '{"eu": false}'
		expect.to = ["eu"]`))
	result := r.Command("test")
	rig.Contains(t, result.Stdout, "4 passed, 2 failed", "FAIL  wrong-reply", "body of the reply", "FAIL  unmatched", "got   failed: no output takes")
	rig.Contains(t, r.Output("check", "--live"), `run would create`)
	r.Start("stock").Stop()
	rig.Contains(t, r.Command("status").Stderr, "add a NATS broker with JetStream")
}
