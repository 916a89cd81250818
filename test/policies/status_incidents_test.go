package policies

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/test/rig"
)

func monitoredRoute(subject string) string {
	return rig.Unmanaged + rig.HTTP + `
		[routes.main]
		from = { broker = "nats", stream = "IN", subjects = ["` + subject + `"] }
		to.out = { broker = "rabbit", queue = "out", create = true }`
}

func incidentOfKind(all []rig.Incident, kind string) rig.Incident {
	if i := slices.IndexFunc(all, func(s rig.Incident) bool { return s.Kind == kind }); i >= 0 {
		return all[i]
	}
	return rig.Incident{}
}

func TestStatusCountsDiscardedMessagesOnceForTwoReplicas(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("IN", "in.>")
	r.Routes(monitoredRoute("in.>"))
	var addresses []rig.Endpoint
	for range 2 {
		address := r.Listen()
		r.Start("main")
		address.WaitForMetrics(t, `router_incidents_total{kind="discarded",route="main"} 0`,
			`router_incident_messages_total{kind="discarded",route="main"} 0`, `router_last_incident_timestamp_seconds{kind="discarded",route="main"} 0`)
		addresses = append(addresses, address)
	}
	r.Output("pause", "main")
	r.PublishNATS("in.new", rig.Messages("m", 300, 64))
	stream := r.PutStream(jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.>"}, MaxAge: time.Second})
	rig.Eventually(t, func() error {
		if info, err := stream.Info(t.Context()); err != nil || info.State.Msgs > 0 {
			return fmt.Errorf("the stream is not empty: %w", err)
		}
		return nil
	})
	r.Output("resume", "main")

	s := r.WaitForStatus("main", func(s rig.RouteStatus) bool {
		return s.Replicas == 2 && s.State == "flowing" && incidentOfKind(s.Incidents, "discarded").Messages >= 300
	})
	rig.Equal(t, "discarded messages", incidentOfKind(s.Incidents, "discarded").Messages, 300)
	text := r.Output("status")
	t.Log("\n" + text)
	rig.Contains(t, text, "route main: the source discarded 300 messages (", "s ago)")
	// The messages need not expire at once, so each replica may report a part.
	total := 0
	for _, address := range addresses {
		_, figure, _ := strings.Cut(address.Get(t, "/metrics"), `router_incident_messages_total{kind="discarded",route="main"} `)
		var own int
		_, err := fmt.Sscan(figure, &own)
		rig.Must(t, err)
		total += own
	}
	rig.Equal(t, "discarded messages in the metrics", total, 300)
}

func TestStatusKeepsTheReplayOfEachSkippedRange(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("IN", "in.>")
	r.Routes(monitoredRoute("in.orders"))
	address := r.Listen()
	router := r.Start("main")
	reloadWith := func(subject string) {
		before := rig.CountLog(router.Log(), "route flowing")
		r.Routes(monitoredRoute(subject))
		router.Signal(syscall.SIGHUP)
		rig.Eventually(t, func() error {
			if rig.CountLog(router.Log(), "route flowing") == before {
				return fmt.Errorf("the route does not flow with %s", subject)
			}
			return nil
		})
	}
	var sent []rig.Message
	for round := range 2 {
		reloadWith("in.odrers")
		batch := rig.Messages(fmt.Sprint("round", round), 100, 64)
		r.PublishNATS("in.orders", batch)
		// A message that the mistyped filter takes moves the consumer past the others.
		last := rig.Messages(fmt.Sprint("last", round), 1, 64)
		r.PublishNATS("in.odrers", last)
		r.WaitForQueue("out", round+1)
		sent = slices.Concat(sent, batch, last)
		reloadWith("in.orders")
	}

	s := r.WaitForStatus("main", func(s rig.RouteStatus) bool { return incidentOfKind(s.Incidents, "skipped").Messages >= 200 })
	skipped := incidentOfKind(s.Incidents, "skipped")
	text := r.Output("status")
	t.Log("\n" + text)
	var own struct{ Routes []rig.RouteStatus }
	rig.Must(t, json.Unmarshal([]byte(address.Get(t, "/status")), &own))
	rig.Equal(t, "the incidents in /status", own.Routes[0].Incidents, s.Incidents)
	address.WaitForMetrics(t, `router_incidents_total{kind="skipped",route="main"} 2`, `router_incident_messages_total{kind="skipped",route="main"} 200`)
	for _, d := range skipped.Details {
		router.WaitForLog("incident", "level=ERROR", "route=main", "kind=skipped", "fix="+d.Fix)
		rig.Contains(t, text, d.Detail+"\n", "fix: "+d.Fix+"\n")
		r.Output(strings.Fields(d.Fix)[1:]...)
	}
	router.Stop()
	rig.ExactlyOnce(t, sent, r.DrainQueue("out"))
}

func TestStatusSaysWhatWasDeleted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("IN", "in.>")
	r.Routes(monitoredRoute("in.>"))
	address := r.Listen()
	router := r.Start("main")
	r.Output("pause", "main")
	r.Output("resume", "main")
	address.WaitForMetrics(t, `router_incidents_total{kind="deleted",route=""} 0`, `router_incidents_total{kind="deleted",route="main"} 0`)

	js := r.JetStream()
	rig.Must(t, js.DeleteConsumer(t.Context(), "IN", "router-main"))
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return incidentOfKind(s.Incidents, "deleted").Count == 1 })
	rig.Must(t, js.DeleteStream(t.Context(), "router_parked"))
	rig.Must(t, js.DeleteStream(t.Context(), "KV_router_control"))
	r.WaitForStatus("main", func(s rig.RouteStatus) bool { return incidentOfKind(s.StoreIncidents, "deleted").Count == 2 })
	text := r.Output("status")
	t.Log("\n" + text)
	rig.Contains(t, text, "route main: something that it uses was deleted", `"router-main"`,
		"the store: something that it uses was deleted (2 times, last ", "router_parked", "router_control")
	address.WaitForMetrics(t, `router_incidents_total{kind="deleted",route=""} 2`, `router_incidents_total{kind="deleted",route="main"} 1`)
	rig.Equal(t, "incidents of the store with an empty route", rig.CountLog(router.Log(), "incident", "route="), 0)
}

func TestIncidentAtStartHasItsTimeInTheFirstScrape(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.CreateStream("IN", "in.>")
	r.Routes(monitoredRoute("in.>"))
	r.Listen()
	first := r.Start("main")
	r.PublishNATS("in.new", rig.Messages("m", 10, 64))
	r.WaitForQueue("out", 10)
	first.Stop()
	rig.Must(t, r.JetStream().DeleteConsumer(t.Context(), "IN", "router-main"))

	address := r.Listen()
	r.Start("main").WaitForLog("incident", "route=main", "kind=deleted")
	metrics := address.Get(t, "/metrics")
	last := incidentOfKind(r.WaitForStatus("main", func(s rig.RouteStatus) bool { return len(s.Incidents) > 0 }).Incidents, "deleted").Last
	rig.Contains(t, metrics, `router_incidents_total{kind="deleted",route="main"} 1`+"\n",
		fmt.Sprintf(`router_last_incident_timestamp_seconds{kind="deleted",route="main"} %g`+"\n", float64(last.Unix())))
}
