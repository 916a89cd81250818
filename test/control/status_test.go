package control

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"wasmrouter/test/rig"
)

func TestStatusAcrossTwoReplicas(t *testing.T) {
	t.Parallel()
	picky := `{ broker = "rabbit", queue = "picked", when = "body.wanted == true", create = true }`
	r := newRig(t, rig.FarBroker+rig.Route("main", stream("in"), rig.ToFarQueue, "in_flight = 4")+rig.Route("picky", queue("in"), picky))
	rig.Contains(t, r.Output("status"), "stopped", "No replica is running.")
	holding, link := startVia(t, r, "FAR_URL", "main", "picky")
	healthy := r.Start("main", "picky")
	r.PublishQueue("in", rig.Messages("unwanted", 3, 64))
	s := r.WaitForStatus("picky", func(s rig.RouteStatus) bool {
		return s.State == "flowing" && s.Replicas == 2 && s.Parked == 3 && s.Outputs[0].Level != ""
	})
	rig.Equal(t, "outputs", s.Outputs, []rig.OutputStatus{{Output: "out", Level: "stored"}})
	r.WaitForStatus("main", func(s rig.RouteStatus) bool {
		return s.State == "flowing" && s.Outputs[0] == rig.OutputStatus{Output: "out", Level: "accepted", Unverified: true}
	})

	link.Cut()
	r.PublishNATS("in.new", rig.Messages("m", 50, 64))
	s = r.WaitForStatus("main", func(s rig.RouteStatus) bool {
		return s.State == "holding" && s.InFlight > 0 && s.Hold.Cause == "unreachable"
	})
	rig.Equal(t, "replicas", s.Replicas, 2)
	rig.Contains(t, r.Output("status"), "main is holding on "+s.Hold.On, "unreachable", fmt.Sprintf("(pid %d)", holding.PID()), fmt.Sprintf("(pid %d)", healthy.PID()))
	link.Restore()
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.State == "flowing" && s.InFlight == 0 && s.Backlog == 0 })

	r.Output("pause", "main")
	r.PublishNATS("in.new", rig.Messages("later", 7, 64))
	// Status leaves out a count that is slow.
	rig.Eventually(t, func() error {
		if table := r.Output("status"); !regexp.MustCompile(`(?m)^main +paused +\d+/s +7 +0 +0 +0 +out: accepted.*\npicky +flowing +\d+/s +0 +0 +0 +3 +out: stored$`).MatchString(table) {
			return fmt.Errorf("the table is:\n%s", table)
		}
		return nil
	})
	holding.Stop()
	rig.Equal(t, "replicas after one has stopped", r.Status()["main"].Replicas, 1)
}

func TestWatchDrawsTheRate(t *testing.T) {
	t.Parallel()
	r := newRig(t, rig.Route("main", stream("in"), queue("out")))
	r.Start("main")
	watch, batch := r.Background("status", "--watch"), 0
	rig.Eventually(t, func() error {
		batch++
		r.PublishNATS("in.new", rig.Messages(fmt.Sprint(batch), 5, 64))
		if shown := watch.Log(); strings.Count(shown, "ROUTE") < 2 || !regexp.MustCompile(`█ +[1-9]\d*/s`).MatchString(shown) {
			return fmt.Errorf("so far:\n%s", shown)
		}
		return nil
	})
	watch.Signal(os.Interrupt)
	rig.Equal(t, "exit status", watch.Wait(), 0)
	rig.Equal(t, "escapes sent to a file", strings.Count(watch.Log(), "\x1b"), 0)
}

func TestEndpoints(t *testing.T) {
	t.Parallel()
	wanted := `{ broker = "far", queue = "out", when = 'body.id != "m-0"', create = true }`
	r := newRig(t, rig.HTTP+rig.FarBroker+guest+rig.Route("main", stream("in"), wanted, "classify = 'chooser'"))
	r.Write("chooser.wasm", chooser("out"))
	web := r.Listen()
	_, link := startVia(t, r, "FAR_URL", "main")
	web.WaitFor(t, "/readyz", http.StatusOK)
	r.PublishNATS("in.new", rig.Messages("m", 10, 64))
	metrics := web.WaitFor(t, "/metrics", http.StatusOK,
		`router_messages_total{outcome="delivered",route="main"} 9`+"\n",
		`router_messages_total{outcome="parked",route="main"} 1`+"\n",
		`router_parked_total{reason="unmatched",route="main"} 1`+"\n",
		`router_parked_messages{reason="unmatched",route="main"} 1`+"\n",
		`router_confirm_duration_seconds_count{output="out",route="main"} 9`+"\n",
		`router_guest_duration_seconds_count{role="classify",route="main"} 10`+"\n",
		`router_route_state{route="main",state="flowing"} 1`, `router_route_state{route="main",state="holding"} 0`,
		`router_in_flight_messages{route="main"} 0`, `router_backlog_messages{route="main"} 0`, `router_holds_total{route="main"} 0`,
		"router_store_up 1", "router_config_last_reload_successful 1")
	checkNames(t, metrics)

	link.Cut()
	r.PublishNATS("in.new", rig.Messages("held", 1, 64))
	web.WaitFor(t, "/readyz", http.StatusServiceUnavailable, "route main is holding")
	web.WaitFor(t, "/healthz", http.StatusOK)
	web.WaitFor(t, "/metrics", http.StatusOK, `router_holds_total{route="main"} 1`, `router_route_state{route="main",state="holding"} 1`)
	var own struct{ Routes []rig.RouteStatus }
	rig.Must(t, json.Unmarshal([]byte(web.WaitFor(t, "/status", http.StatusOK)), &own))
	rig.Equal(t, "the state in /status", own.Routes[0].State, "holding")
	link.Restore()
	web.WaitFor(t, "/readyz", http.StatusOK)

	// A counter runs on through a pause.
	r.Output("pause", "main")
	r.PublishNATS("in.new", rig.Messages("later", 5, 64))
	web.WaitFor(t, "/metrics", http.StatusOK, `router_backlog_messages{route="main"} 5`)
	web.WaitFor(t, "/readyz", http.StatusOK)
	r.Output("resume", "main")
	web.WaitFor(t, "/metrics", http.StatusOK, `router_messages_total{outcome="delivered",route="main"} 15`+"\n")

	for _, path := range []string{"/metrics", "/healthz", "/readyz", "/status"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions} {
			code, _ := web.Call(t, method, path)
			rig.Equal(t, method+" "+path, code, http.StatusMethodNotAllowed)
		}
	}
	web.WaitFor(t, "/debug/pprof/", http.StatusNotFound)
}

// checkNames requires conventional names, that the manual has each, and that the alerts use no other.
func checkNames(t *testing.T, metrics string) {
	t.Helper()
	problems, err := promlint.New(strings.NewReader(metrics)).Lint()
	rig.Must(t, err)
	rig.Equal(t, "promlint's problems", problems, nil)
	manual, err := os.ReadFile("../../docs/reference/status.md")
	rig.Must(t, err)
	for _, match := range regexp.MustCompile(`# TYPE (router_\w+)`).FindAllStringSubmatch(metrics, -1) {
		rig.Contains(t, string(manual), "`"+match[1]+"`")
	}
	alerts, err := os.ReadFile("../../deploy/alerts.yml")
	rig.Must(t, err)
	for _, name := range regexp.MustCompile(`router_\w+`).FindAllString(string(alerts), -1) {
		if name != "router_requests_total" { // only a file with requests has it, and the test of those looks for it
			rig.Contains(t, metrics, "# TYPE "+name+" ")
		}
	}
}

func TestTraceHeadersCrossUnchanged(t *testing.T) {
	t.Parallel()
	back := `{ broker = "nats", stream = "back", subject = "back.x", create = true }`
	r := newRig(t, rig.Route("there", stream("in"), queue("mid"), "to.copy = "+queue("copy"))+rig.Route("back", queue("mid"), back))
	r.Start("there", "back")
	trace := nats.Header{
		"traceparent": {"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"},
		"tracestate":  {"one=a:b, two@t=c"},
		"baggage":     {"user=Am%C3%A9lie;p=1,n=2"},
	}
	_, err := r.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "in.new", Header: trace})
	rig.Must(t, err)
	r.WaitForQueue("copy", 1)
	onRabbit, _, err := r.Channel().Get("copy", true)
	rig.Must(t, err)
	r.WaitForStream("back", 1)
	returned := r.Stream("back")
	onNATS, err := returned.GetMsg(t.Context(), 1)
	rig.Must(t, err)
	for name, values := range trace {
		rig.Equal(t, name+" on RabbitMQ", onRabbit.Headers[name], any(values[0]))
		rig.Equal(t, name+" back on NATS", onNATS.Header[name], values)
	}
}

func TestGraphKeepsNamesAsText(t *testing.T) {
	t.Parallel()
	const hostile = `{ broker = "rabbit", queue = "a\"]) --> x <b>%%` + "`" + `|#1;\u202e" }`
	r := newRig(t, rig.Route("end", stream("in"), hostile)+rig.Route(`"заказы"`, hostile, `{ broker = "rabbit", queue = "out", when = 'body.n > 1' }`))
	rig.Equal(t, "graph", r.Output("graph"), `flowchart LR
    r0{{"end"}}
    p0[("nats: stream in")]
    p0 -->|"in.#62;"| r0
    p1[("rabbit: queue a#34;]) --#62; x #60;b#62;#37;#37;#96;#124;#35;1;#8238;")]
    r0 -->|"out"| p1
    r1{{"заказы"}}
    p1 --> r1
    p2[("rabbit: queue out")]
    r1 -->|"out when body.n #62; 1"| p2
`)
}
