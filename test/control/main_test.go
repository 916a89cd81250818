// Package control tests how a running router is watched and steered.
package control

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"wasmrouter/test/brokers"
	"wasmrouter/test/links"
	"wasmrouter/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m)) }

const withHTTP = "[http]\nlisten = '${LISTEN}'\n"

func queue(name string) string {
	return fmt.Sprintf(`{ broker = "rabbit", queue = %q, create = true }`, name)
}

// stream takes the subjects under its own name. A message that is not given back does not come again within a test.
func stream(name string) string {
	return fmt.Sprintf(`{ broker = "nats", stream = %q, subjects = ["%s.>"], ack_wait = "1h", create = true }`, name, name)
}

func route(name, from, to string, more ...string) string {
	return fmt.Sprintf("[routes.%s]\nfrom = %s\nto.out = %s\n%s\n", name, from, to, strings.Join(more, "\n"))
}

// far is the same RabbitMQ, which a replica may reach over a link of its own.
const (
	far   = "[brokers.far]\nurl = '${FAR_URL}'\n"
	toFar = `{ broker = "far", queue = "out", timeout = "2m", create = true }`
)

// startVia starts a replica that reaches "far", or the store, over the link that it returns.
func startVia(t *testing.T, r *rig.Rig, variable string, routes ...string) (*rig.Router, *links.Link) {
	t.Helper()
	direct := r.Env
	defer func() { r.Env = direct }()
	var link *links.Link
	if variable == "NATS_URL" {
		link = links.New(t, r.NATS.Addr())
		r.Env = append(r.Env, "NATS_URL=nats://"+link.Addr())
	} else {
		link = links.New(t, r.Vhost.Rabbit.Addr())
		r.Env = append(r.Env, variable+"="+r.Vhost.URLFor(brokers.Admin, link.Addr()))
	}
	return r.Start(routes...), link
}

func newRig(t testing.TB, routes string) *rig.Rig {
	t.Helper()
	r := rig.New(t)
	r.Env = append(r.Env, "FAR_URL="+r.Vhost.URL())
	r.Routes(rig.Brokers + routes)
	return r
}

// endpoint is a replica's HTTP address.
type endpoint string

// listen gives the next replica an address.
func listen(t testing.TB, r *rig.Rig) endpoint {
	t.Helper()
	port, err := brokers.FreePort()
	rig.Must(t, err)
	r.Env = append(r.Env, "LISTEN="+brokers.Addr(port))
	return endpoint("http://" + brokers.Addr(port))
}

func (e endpoint) call(t testing.TB, method, path string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, string(e)+path, nil)
	rig.Must(t, err)
	response, err := (&http.Client{Timeout: rig.Patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response.StatusCode, string(data)
}

// await waits for an answer with that status, in which each of lines starts a line.
func (e endpoint) await(t testing.TB, path string, want int, lines ...string) (body string) {
	t.Helper()
	rig.Eventually(t, func() error {
		var status int
		if status, body = e.call(t, http.MethodGet, path); status != want {
			return fmt.Errorf("%s answers %d, want %d: %.2000s", path, status, want, body)
		}
		for _, line := range lines {
			if !strings.Contains("\n"+body, "\n"+line) {
				return fmt.Errorf("%s has no line %q: %s", path, line, body)
			}
		}
		return nil
	})
	return body
}

// row is one line of `router status --json`.
type row struct {
	Route, State string
	Hold         struct{ On, Cause, Detail string }
	PausedBy     string `json:"paused_by"`
	ReloadError  string `json:"reload_error"`
	InFlight     int    `json:"in_flight"`
	Rate         float64
	Replicas     int
	Backlog      int
	Parked       int
	Outputs      []rating
}

type rating struct {
	Output, Level string
	Unverified    bool
}

func status(t *testing.T, r *rig.Rig, name string) (found row) {
	t.Helper()
	for line := range strings.Lines(r.Output("status", "--json")) {
		var one row
		rig.Must(t, json.Unmarshal([]byte(line), &one))
		if one.Route == name {
			found = one
		}
	}
	return found
}

func awaitStatus(t *testing.T, r *rig.Rig, name string, ok func(row) bool) (last row) {
	t.Helper()
	rig.Eventually(t, func() error {
		if last = status(t, r, name); !ok(last) {
			return fmt.Errorf("the status is %+v", last)
		}
		return nil
	})
	return last
}

func awaitCount(t *testing.T, router *rig.Router, n int, msg string, attributes ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if have := rig.CountLog(router.Log(), msg, attributes...); have < n {
			return fmt.Errorf("%d lines %q %v, want %d", have, msg, attributes, n)
		}
		return nil
	})
}

func reload(t *testing.T, router *rig.Router) {
	t.Helper()
	before := rig.CountLog(router.Log(), "reloaded")
	router.Signal(syscall.SIGHUP)
	awaitCount(t, router, before+1, "reloaded")
}

func consumers(t *testing.T, r *rig.Rig, name string) int {
	t.Helper()
	ch := r.Channel()
	defer ch.Close()
	q, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
	rig.Must(t, err)
	return q.Consumers
}
