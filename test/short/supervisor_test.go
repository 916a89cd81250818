package short

import (
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/admin"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/cluster"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/route"
	"wasmrouter/engine/supervisor"
	"wasmrouter/test/contract"
	"wasmrouter/test/memory"
)

// noMetrics implements supervisor.Metrics and supervisor.RouteMetrics.
type noMetrics struct{}

func (noMetrics) Route(*config.Route) supervisor.RouteMetrics       { return noMetrics{} }
func (noMetrics) Forget(string)                                     {}
func (noMetrics) StatsChanged(_, _ *delivery.Stats)                 {}
func (noMetrics) Confirmed(int, *broker.Evidence)                   {}
func (noMetrics) Parked(message.Reason)                             {}
func (noMetrics) GuestCalled(pipeline.Role, time.Duration)          {}
func (noMetrics) RequestEnded(broker.RequestOutcome, time.Duration) {}
func (noMetrics) AnswerDropped()                                    {}

// replica is one `router run`.
type replica struct {
	*supervisor.Supervisor
	stop func() error
}

// startReplica returns once the replica has had time to start its routes.
func (f *fixture) startReplica(identity string) replica {
	s := supervisor.New(f.plan(), f.options(identity), noMetrics{}, route.StandardMemoryLimit)
	f.Cleanup(s.Close)
	stop := background(f, s.Run)
	wait(2 * time.Second)
	return replica{s, stop}
}

// expectStatus checks the state of `main` as `router status` shows it, and on how many replicas it is.
func (f *fixture) expectStatus(state delivery.State, replicas int) *admin.RouteStatus {
	f.Helper()
	status, err := f.admin("operator").Status(f.Context())
	must(f.T, err)
	r := status.Routes[0]
	if r.State != state || r.Replicas != replicas {
		f.Fatalf("the status is %+v, want %s on %d replicas", r, state, replicas)
	}
	return r
}

func TestPauseAndResumeReachEveryReplica(t *testing.T) {
	forEachSource(t, bySubject, func(f *fixture) {
		f.startReplica("one")
		f.startReplica("two")
		f.far.SetLatency(3 * time.Second)
		inFlight := f.add(1, "good")
		wait(time.Second)
		acks, err := f.admin("ann").Pause(f.Context(), "main")
		must(f.T, err)
		contract.Equal(f.T, "replicas that paused", acks.Applied, 2)
		f.expectAllAcked() // Pause returns only after the drain
		waiting := f.add(10, "good")
		wait(time.Minute)
		f.expectIn("the source during the pause", f.in, waiting)
		contract.Equal(f.T, "who paused", f.expectStatus(cluster.Paused, 2).PausedBy, "ann")

		acks, err = f.admin("bob").Resume(f.Context(), "main")
		must(f.T, err)
		contract.Equal(f.T, "replicas that resumed", acks.Applied, 2)
		wait(time.Minute)
		f.expectIn("the output", f.out, inFlight, waiting)
		f.expectStatus(delivery.Flowing, 2)
	})
}

func TestAPauseOutlastsARestartWhileTheStoreIsDown(t *testing.T) {
	forEachSource(t, bySubject, func(f *fixture) {
		first := f.startReplica("first")
		_, err := f.admin("ann").Pause(f.Context(), "main")
		must(f.T, err)
		must(f.T, first.stop())

		ids := f.add(3, "good")
		f.store.SetFault(memory.StoreDown)
		second := f.startReplica("second")
		contract.Equal(f.T, "the state while the store is down", second.Report().Routes[0].State, cluster.Waiting)
		f.store.SetFault(memory.StoreHealthy)
		wait(time.Minute)
		f.expectStatus(cluster.Paused, 1)
		f.expectIn("the source", f.in, ids)
	})
}

func TestARunningRouteDoesNotNeedTheStore(t *testing.T) {
	forEachSource(t, bySubject, func(f *fixture) {
		f.startReplica("one")
		f.store.SetFault(memory.StoreDown)
		wait(time.Minute)
		ids := f.add(10, "good")
		wait(time.Second)
		f.expectIn("the output", f.out, ids)
	})
}

func TestARouteWaitsAtStartForItsOutput(t *testing.T) {
	forEachSource(t, bySubject, func(f *fixture) {
		ids := f.add(3, "good")
		f.far.SetFault(memory.Down)
		f.startReplica("one")
		f.expectStatus(cluster.Waiting, 1)
		f.expectIn("the source", f.in, ids)
		f.far.SetFault(memory.NoFault)
		wait(2 * time.Second)
		f.expectIn("the output", f.out, ids)
	})
}

func TestAReloadDrainsTheOldRouteAndStartsTheNew(t *testing.T) {
	forEachSource(t, bySubject, func(f *fixture) {
		r := f.startReplica("one")
		f.far.SetLatency(3 * time.Second)
		before := f.add(1, "good")
		wait(time.Second)
		f.writeRoutes(toCopy)
		r.RequestReload()
		wait(time.Second)
		after := f.add(5, "good")
		wait(time.Second / 2)
		f.expectIn("the new output while the old route drains", f.copy)
		wait(5 * time.Second)
		f.expectIn("the old output", f.out, before)
		f.expectIn("the new output", f.copy, after)
		f.expectAllAcked()
	})
}

func TestAReloadOfABadFileChangesNothing(t *testing.T) {
	for name, c := range map[string]struct{ lines, want string }{
		"an unknown key":   {bySubject + "in_flihgt = 1", "in_flihgt"},
		"a missing source": {bySubject + "[routes.more]\nfrom = { broker = \"rabbit\", queue = \"absent\" }\n" + toCopy, "absent"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachSource(t, bySubject, func(f *fixture) {
				r := f.startReplica("one")
				f.writeRoutes(c.lines)
				r.RequestReload()
				wait(time.Second)
				f.writeRoutes(bySubject) // the status command reads the file too
				ids := f.add(3, "good")
				wait(time.Second)
				f.expectIn("the output", f.out, ids)
				if got := f.expectStatus(delivery.Flowing, 1).ReloadError; !strings.Contains(got, c.want) {
					f.Errorf("the reload's error is %q, which does not name %s", got, c.want)
				}
			})
		})
	}
}

func TestStatusShowsAHoldAndTheCounts(t *testing.T) {
	forEachSource(t, bySubject+`retry = { attempts = 2, delays = ["1h"] }`+"\nin_flight = 4", func(f *fixture) {
		r := f.startReplica("one")
		f.add(2, "illegal address")
		f.add(3, "unbound")
		wait(time.Second)
		f.far.SetFault(memory.Down)
		f.add(10, "good")
		wait(time.Minute)
		s := f.expectStatus(delivery.Holding, 1)
		// The hold can begin before the window is full.
		split := s.InFlight >= 1 && s.InFlight <= 4 && *s.Backlog == uint64(10-s.InFlight)
		if s.Hold.On != "out" || !split || *s.Retrying != 3 || *s.Parked != 2 || s.Outputs[0].Level != config.Stored {
			f.Errorf("the status is %+v, with a backlog of %d, %d retrying and %d parked", s, *s.Backlog, *s.Retrying, *s.Parked)
		}
		must(f.T, r.stop())
		f.expectStatus("stopped", 0)
	})
}
