package setups

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/guests/tiny"
	"wasmrouter/test/rig"
)

func createdQueue(name string) string {
	return fmt.Sprintf("{ broker = 'rabbit', queue = %q, create = true }", name)
}

func wrongPasswordURL(r *rig.Rig) string {
	u, _ := url.Parse(r.Vhost.URL()) // the rig made it
	u.User = url.UserPassword(u.User.Username(), "wrong")
	return u.String()
}

// crossQueues requires that a message goes from one queue to another, which is empty.
func crossQueues(t *testing.T, r *rig.Rig, from, to string) {
	t.Helper()
	sent := rig.Messages(from+"-"+to, 1, 64)
	r.PublishQueue(from, sent)
	r.WaitForQueue(to, 1)
	rig.ExactlyOnce(t, sent, r.DrainQueue(to))
}

// classifierFor returns a guest that sends everything to one output, whose name has three letters.
func classifierFor(output string) []byte {
	verdict := "\x01\x00\x00\x00" + "\x07\x00\x00\x00\x03\x00\x00\x00" + output + "\x00\x00\x00\x00"
	return tiny.Module{Data: []byte(verdict), Functions: []tiny.Function{
		{Name: "router_abi_1"},
		{Name: "router_buffer", Type: tiny.Buffer, Code: tiny.I32(1024)},
		{Name: "router_classify", Type: tiny.Handler, Code: tiny.Answer(0, uint32(len(verdict)))},
	}}.Bytes()
}

func TestARefusedRouteStopsAloneAndStartsWhenItIsFixed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	web := r.Listen()
	r.Routes(rig.Unmanaged + rig.HTTP + rig.Route("good", createdQueue("a"), createdQueue("b")) +
		rig.Route("bad", `{ broker = "nats", stream = "LATE" }`, createdQueue("late")))
	router := r.Start("good")
	crossQueues(t, r, "a", "b")
	router.WaitForLog("route refused", "route=bad")
	rig.Contains(t, router.Log(), "routes.bad.from.stream", "create = true")
	r.WaitForStatus("bad", func(s rig.RouteStatus) bool { return s.State == "waiting" })
	r.WaitForStatus("good", func(s rig.RouteStatus) bool { return len(s.Outputs) > 0 && s.Outputs[0].Unverified })
	shown := r.Output("status")
	rig.Contains(t, shown, "bad was refused", "create = true", `To turn "unverified" into a level, set brokers.rabbit.management_url`)
	rig.Equal(t, "mentions of the refusal", strings.Count(shown, "routes.bad.from.stream"), 1)
	web.WaitFor(t, "/readyz", http.StatusServiceUnavailable, "route bad is waiting: refused: routes.bad.from.stream")
	web.WaitForMetrics(t, `router_route_refused{route="bad"} 1`, `router_route_refused{route="good"} 0`)

	r.CreateStream("LATE", "late")
	router.WaitForLog("route flowing", "route=bad")
	r.PublishNATS("late", rig.Messages("m", 1, 64))
	r.WaitForQueue("late", 1)
	web.WaitFor(t, "/readyz", http.StatusOK)
	web.WaitForMetrics(t, `router_route_refused{route="bad"} 0`)
	rig.Equal(t, "refusals in the log", rig.CountLog(router.Log(), "route refused"), 1)
	router.Stop()
}

func TestRunEndsIfEveryRouteOrTheStoreIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("a", `{ broker = "nats", stream = "A" }`, rig.ToQueue) + rig.Route("b", `{ broker = "nats", stream = "B" }`, rig.ToQueue))
	result := r.Command("run")
	rig.Equal(t, "status with every route refused", result.Status, 2)
	rig.Contains(t, result.Stderr, "routes.a.from.stream", "routes.b.from.stream")

	// The refusals come only once the broker is up.
	rig.Must(t, r.NATS.Stop())
	router := r.Start()
	router.WaitForLog("route waiting")
	rig.Must(t, r.NATS.Start())
	rig.Equal(t, "status after late refusals", router.Wait(), 2)

	r.PutStream(jetstream.StreamConfig{Name: "other_parked", Subjects: []string{"theirs"}})
	r.Routes(rig.Brokers + "[store]\nname = 'other'\n" + rig.Route("a", rig.FromQueue, rig.ToQueue))
	result = r.Command("run")
	rig.Equal(t, "status with the store refused", result.Status, 2)
	rig.Contains(t, result.Stderr, "store")
}

func TestAWaitingRouteShowsItsErrorOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "FAR_URL=amqp://u:p@"+rig.FreeAddr(t))
	r.Routes(rig.Brokers + rig.FarBroker + rig.Route("main", `{ broker = "far", queue = "in" }`, rig.ToFarQueue))
	r.Start().WaitForLog("route waiting")
	detail := r.WaitForStatus("main", func(s rig.RouteStatus) bool { return s.State == "waiting" }).Hold.Detail
	if shown := r.Output("status"); strings.Contains(shown, `\n`) || strings.Count(shown, "connection refused") != 1 {
		t.Errorf("the detail is %q, and status prints:\n%s", detail, shown)
	}
}

func TestReloadKeepsThePredecessorOfARefusedRoute(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const guest = "[guests.pick]\nfile = 'pick.wasm'\ntimeout = '10s'\n"
	from := `{ broker = "far", queue = "in", create = true }`
	r.Write("pick.wasm", classifierFor("out"))
	r.Routes(rig.Brokers + rig.FarBroker + guest + rig.Route("main", from, createdQueue("out"), "classify = 'pick'") +
		rig.Route("other", createdQueue("a"), createdQueue("b")))
	routers := []*rig.Router{r.Start("main", "other"), r.Start("main", "other")}
	digest := fmt.Sprintf("%x", sha256.Sum256(classifierFor("out")))
	routers[0].WaitForLog("guest loaded", "guest=pick", "sha256="+digest)
	rig.Contains(t, r.Output("reload"), "reloaded 2 replicas")

	// The predecessor's broker and guest have left the file, and must outlast two reloads.
	r.Routes(rig.Brokers + rig.Route("main", createdQueue("in"), `{ broker = "nats", subject = "late" }`) +
		rig.Route("other", createdQueue("a"), createdQueue("c")) + rig.Route("added", `{ broker = "nats", stream = "LATE" }`, createdQueue("late")))
	for range 2 {
		result := r.Command("reload")
		rig.Equal(t, "status of a refused reload", result.Status, 1)
		rig.Contains(t, result.Stderr, "route main was not applied", "routes.main.to.out.subject", "route added waits", "the rest of the file was applied")
		rig.Equal(t, "replicas that refused", strings.Count(result.Stderr, " refused:\n"), 2)
	}
	crossQueues(t, r, "in", "out")
	for _, router := range routers {
		router.WaitForLogCount(2, "route flowing", "route=other")
		rig.Equal(t, "stops of the predecessor", rig.CountLog(router.Log(), "route stopped", "route=main"), 0)
	}
	crossQueues(t, r, "a", "c")
	rig.Contains(t, r.Output("status"), "guest pick: sha256 "+digest, "reload refused: route main")

	r.CreateStream("LATE", "late")
	for _, router := range routers {
		router.WaitForLog("route flowing", "route=added")
	}
	r.WaitForStatus("main", func(s rig.RouteStatus) bool {
		return strings.Contains(s.ReloadError, "route main") && !strings.Contains(s.ReloadError, "route added")
	})
	rig.Contains(t, r.Output("reload"), "reloaded 2 replicas")
	crossQueues(t, r, "in", "late")
	for _, router := range routers {
		router.Stop()
	}
	result := r.Command("reload")
	rig.Equal(t, "status with no replica", result.Status, 1)
	rig.Contains(t, result.Stderr, "no replica is running")
}

func TestReloadKeepsARouteThatIsRenamedOrLosesItsLogin(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "WRONG_URL="+wrongPasswordURL(r))
	r.Routes(rig.Brokers + rig.FarBroker + rig.Route("main", rig.FromStream, rig.ToFarQueue))
	router := r.Start("main")
	for i, c := range []struct{ routes, says string }{
		{rig.FarBroker + rig.Route("renamed", rig.FromStream, rig.ToFarQueue), "route renamed was not applied, and main runs on"},
		{"[brokers.far]\nurl = '${WRONG_URL}'\n" + rig.Route("main", rig.FromStream, rig.ToFarQueue), "route main was not applied"},
	} {
		r.Routes(rig.Brokers + c.routes)
		if result := r.Command("reload"); !strings.Contains(result.Stderr, c.says) {
			t.Fatalf("no %q in: %s", c.says, result)
		}
		r.PublishNATS("in.new", rig.Messages(fmt.Sprint(i), 1, 64))
		r.WaitForQueue("out", i+1)
	}
	rig.Equal(t, "stops", rig.CountLog(router.Log(), "route stopped"), 0)
}

func TestReloadStopsAPredecessorWhoseQueueGoesToAnotherRoute(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("main", createdQueue("in"), createdQueue("out")))
	router := r.Start("main")
	r.Routes(rig.Brokers + rig.Route("main", `{ broker = "nats", stream = "GONE" }`, createdQueue("out")) + rig.Route("next", createdQueue("in"), createdQueue("new")))
	rig.Contains(t, r.Command("reload").Stderr, "route main waits")
	rig.Equal(t, "stops", rig.CountLog(router.Log(), "route stopped", "route=main"), 1)
	crossQueues(t, r, "in", "new")
}

func TestReloadNamesAnOlderReplica(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Routes(rig.Brokers + rig.Route("main", rig.FromQueue, rig.ToQueue))
	r.Start("main")
	bucket, err := r.JetStream().KeyValue(t.Context(), "router_status")
	rig.Must(t, err)
	_, err = bucket.PutString(t.Context(), "replica.OLD", `{"version":1,"id":"OLD","replica":"old@host","obeys":0,"routes":[]}`)
	rig.Must(t, err)
	result := r.Command("reload")
	rig.Equal(t, "status", result.Status, 1)
	rig.Contains(t, result.Stdout+result.Stderr, "reloaded 1 replica", "replica old@host is an older version", "SIGHUP")
}
