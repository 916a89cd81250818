package rig

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"wasmrouter/test/brokers"
)

// RouteStatus is one line of `router status --json`.
type RouteStatus struct {
	Route, State   string
	Hold           struct{ On, Cause, Detail string }
	PausedBy       string `json:"paused_by"`
	ReloadError    string `json:"reload_error"`
	InFlight       int    `json:"in_flight"`
	Rate           float64
	RateShares     int `json:"rate_shares"`
	Replicas       int
	Backlog        int
	Parked         int
	Retrying       *int
	Outputs        []OutputStatus
	Risks          []Risk
	PoliciesUnseen []string `json:"policies_unseen"`
	Incidents      []Incident
	StoreIncidents []Incident    `json:"store_incidents"`
	LongestWait    KeyWait       `json:"longest_wait"`
	HeldAddresses  HeldAddresses `json:"held_addresses"`
}

// KeyWait is the oldest message in flight of an ordered route.
type KeyWait struct {
	MessageID                  string `json:"message_id"`
	Sequence, Attempts, Behind int
}

// HeldAddresses says what waits for addresses that are full or missing.
type HeldAddresses struct {
	Messages, Addresses    int
	Oldest                 struct{ On, Cause, Detail string }
	Address, Exchange, Fix string
}

// OutputStatus is the evidence level of one output.
type OutputStatus struct {
	Output, Level string
	Unverified    bool
}

// Risk is a broker setting that can lose messages, as status and `check --live` report it.
type Risk struct {
	Part, What string
	Fix        string `json:"mend"`
}

// Incident sums up the incidents of one kind.
type Incident struct {
	Kind            string
	Count, Messages int
	Last            time.Time
	Details         []struct{ Detail, Fix string }
}

// JSONLines decodes text in which every line must be one JSON value.
func JSONLines[T any](tb testing.TB, text string) (all []T) {
	tb.Helper()
	for line := range strings.Lines(text) {
		var one T
		Must(tb, json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}

// Status returns what `router status` says of each route, by name.
func (r *Rig) Status() map[string]RouteStatus {
	r.tb.Helper()
	byName := map[string]RouteStatus{}
	for _, status := range JSONLines[RouteStatus](r.tb, r.Output("status", "--json")) {
		byName[status.Route] = status
	}
	return byName
}

// WaitForStatus waits until ok accepts the route's status, and returns that status.
func (r *Rig) WaitForStatus(route string, ok func(RouteStatus) bool) (last RouteStatus) {
	r.tb.Helper()
	Eventually(r.tb, func() error {
		last = r.Status()[route]
		if !ok(last) {
			return fmt.Errorf("the status is %+v", last)
		}
		return nil
	})
	return last
}

// FreeAddr returns a loopback host:port that nothing listens on.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	port, err := brokers.FreePort()
	Must(tb, err)
	return brokers.Addr(port)
}

// HTTP is the table of a routes file that makes a router serve HTTP at the address from Listen.
const HTTP = "[http]\nlisten = '${LISTEN}'\n"

// Endpoint is the base URL of one router's HTTP server.
type Endpoint string

// Listen gives the next router an HTTP address.
func (r *Rig) Listen() Endpoint {
	r.tb.Helper()
	addr := FreeAddr(r.tb)
	r.Env = append(r.Env, "LISTEN="+addr)
	return Endpoint("http://" + addr)
}

// Call sends a request. If there is no response, it returns status 0 and the error's text.
func (e Endpoint) Call(tb testing.TB, method, path string) (status int, body string) {
	tb.Helper()
	request, err := http.NewRequestWithContext(tb.Context(), method, string(e)+path, nil)
	Must(tb, err)
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	Must(tb, err)
	return response.StatusCode, string(data)
}

// Get returns the body of a page. The router must respond.
func (e Endpoint) Get(tb testing.TB, path string) string {
	tb.Helper()
	status, body := e.Call(tb, http.MethodGet, path)
	if status == 0 {
		tb.Fatal(body)
	}
	return body
}

// WaitFor waits for a response with that status, in which each of prefixes starts a line.
func (e Endpoint) WaitFor(tb testing.TB, path string, want int, prefixes ...string) (body string) {
	tb.Helper()
	Eventually(tb, func() error {
		var status int
		status, body = e.Call(tb, http.MethodGet, path)
		if status != want {
			return fmt.Errorf("%s answers %d, want %d: %.2000s", path, status, want, body)
		}
		for _, prefix := range prefixes {
			if !strings.Contains("\n"+body, "\n"+prefix) {
				return fmt.Errorf("%s has no line %q: %s", path, prefix, body)
			}
		}
		return nil
	})
	return body
}

// WaitForMetrics waits until /metrics has each of the whole lines.
func (e Endpoint) WaitForMetrics(tb testing.TB, lines ...string) {
	tb.Helper()
	whole := make([]string, len(lines))
	for i, line := range lines {
		whole[i] = line + "\n"
	}
	e.WaitFor(tb, "/metrics", http.StatusOK, whole...)
}
