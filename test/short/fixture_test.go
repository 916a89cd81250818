// Package short tests the engine as a whole, on the in-memory brokers and store of test/memory.
// Each test runs under testing/synctest, where waiting takes no real time, so the tests use the product's own timeouts.
package short

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/deployment"
	"wasmrouter/engine/message"
	"wasmrouter/engine/parking"
	"wasmrouter/engine/pipeline"
	"wasmrouter/engine/store"
	"wasmrouter/test/contract"
	"wasmrouter/test/memory"
)

// header begins every routes file, and the route `main`. Nothing connects to its URLs.
const header = `
[store]
broker = "nats"
[brokers.nats]
url = "nats://127.0.0.1:1"
[brokers.rabbit]
url = "amqp://127.0.0.1:2"
[brokers.far]
url = "amqp://127.0.0.1:3"
[routes.main]
from = %s
`

// These are lines of the route `main`.
const (
	// bySubject sends a message to the queue of the far server that is bound to its subject.
	bySubject = `to.out = { broker = "far", exchange = "events", key = "{subject}", timeout = "5s" }` + "\n"
	toCopy    = `to.copy = { broker = "nats", subject = "copy" }` + "\n"
	noRetry   = `retry = { attempts = 1 }` + "\n"
)

var must = contract.Must

// fixture is a routes file with its brokers and store. The route `main` reads from in.
type fixture struct {
	*testing.T
	path, from string
	// servers is indexed by the broker's name. source has in, and far has out.
	servers     map[string]*memory.Server
	source, far *memory.Server
	store       *memory.Store
	// out takes the subject "good", and copy is a stream.
	in, out, copy *memory.Queue
	added         int
}

// forEachSource runs a test once with a queue as the source of `main` and once with a stream. lines are the rest of that route.
func forEachSource(t *testing.T, lines string, test func(*fixture)) {
	for _, source := range []struct {
		name, broker string
		kind         memory.Kind
	}{{"queue", "rabbit", memory.RabbitQueue}, {"stream", "nats", memory.Stream}} {
		t.Run(source.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				servers := map[string]*memory.Server{"nats": memory.NewServer(), "rabbit": memory.NewServer(), "far": memory.NewServer()}
				f := &fixture{
					T: t, path: filepath.Join(t.TempDir(), "routes.toml"), from: fmt.Sprintf(`{ broker = %q, %s = "in" }`, source.broker, source.name),
					servers: servers, source: servers[source.broker], far: servers["far"], store: memory.NewStore(),
				}
				f.in, f.out, f.copy = f.source.Declare("in", source.kind), f.far.Declare("good", memory.RabbitQueue), servers["nats"].Declare("copy", memory.Stream)
				f.writeRoutes(lines)
				test(f)
			})
		})
	}
}

func (f *fixture) writeRoutes(lines string) {
	must(f.T, os.WriteFile(f.path, []byte(fmt.Sprintf(header, f.from)+lines), 0o600))
}

func (f *fixture) plan() *config.Plan {
	plan, err := config.Load(f.path)
	must(f.T, err)
	return plan
}

// options are those of one process, which has its own connections.
func (f *fixture) options(identity string) deployment.Options {
	connect := func(plan *config.Plan, previous deployment.Brokers, _ broker.IncidentReporter, _ *slog.Logger) (deployment.Brokers, store.Store) {
		brokers := deployment.Brokers{}
		for _, conf := range plan.Brokers {
			brokers[conf] = previous.Matching(conf)
			if brokers[conf] == nil {
				brokers[conf] = f.servers[conf.Name].Connect()
			}
		}
		return brokers, f.store
	}
	return deployment.Options{Connect: connect, Log: slog.New(slog.NewTextHandler(f.Output(), nil)), Identity: identity}
}

func (f *fixture) deploy(identity string) *deployment.Deployment {
	d := deployment.New(f.plan(), f.options(identity), nil)
	f.Cleanup(d.Close)
	return d
}

// background runs fn in a goroutine. stop ends fn's context and returns its result. The end of the test stops it too.
func background[T any](f *fixture, fn func(context.Context) T) (stop func() T) {
	ctx, cancel := context.WithCancel(f.Context())
	result := make(chan T, 1)
	go func() { result <- fn(ctx) }()
	stop = sync.OnceValue(func() T {
		cancel()
		return <-result
	})
	f.Cleanup(func() { stop() })
	return stop
}

// runningRoute is one call of Route.Run, and its route.Observer.
type runningRoute struct {
	status atomic.Pointer[delivery.Status]
	drain  func() delivery.Stats
}

func (r *runningRoute) StatusChanged(s *delivery.Status)       { r.status.Store(new(*s)) }
func (*runningRoute) Confirmed(int, *broker.Evidence)          {}
func (*runningRoute) Parked(message.Reason)                    {}
func (*runningRoute) GuestCalled(pipeline.Role, time.Duration) {}
func (*runningRoute) WantsOutcomes() bool                      { return false }
func (*runningRoute) Finished(*delivery.Outcome)               {}

// startRoute runs `main` with no supervisor.
func (f *fixture) startRoute() *runningRoute {
	d, running := f.deploy("router"), new(runningRoute)
	r := d.Route(d.Plan.Routes[0])
	r.Observer = running
	must(f.T, r.Prepare(f.Context()))
	running.drain = background(f, r.Run)
	synctest.Wait()
	return running
}

// wait lets fake time pass, and every goroutine finish what it can do by then.
func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// add puts n messages into the source, and returns their ids. Ids sort in the order of adding.
func (f *fixture) add(n int, subject string) (ids []string) {
	for range n {
		f.added++
		id := fmt.Sprintf("m%04d", f.added)
		f.in.Add(&message.Message{ID: id, Subject: subject, Body: []byte("body of " + id)})
		ids = append(ids, id)
	}
	return ids
}

func idsIn(q *memory.Queue) (ids []string) {
	for _, m := range q.Contents().Ready {
		ids = append(ids, m.ID)
	}
	slices.Sort(ids)
	return ids
}

// expectIn checks that the messages that are ready in q are these, each once.
func (f *fixture) expectIn(what string, q *memory.Queue, want ...[]string) {
	f.Helper()
	contract.Equal(f.T, what, idsIn(q), slices.Sorted(slices.Values(slices.Concat(want...))))
}

// expectAllAcked checks that the source has nothing left, whether ready, unsettled or waiting for a retry.
func (f *fixture) expectAllAcked() {
	f.Helper()
	contract.Equal(f.T, "the source", f.in.Contents(), memory.Contents{})
}

// expectParked checks that these messages are parked, each once, and returns their records, oldest first.
func (f *fixture) expectParked(want ...[]string) (records []*parking.Record) {
	f.Helper()
	var ids []string
	for r, err := range (&parking.Store{Log: f.store}).Select(f.Context(), parking.Selection{}, parking.Whole) {
		must(f.T, err)
		records, ids = append(records, r), append(ids, r.MessageID)
	}
	slices.Sort(ids)
	contract.Equal(f.T, "the parked messages", ids, slices.Sorted(slices.Values(slices.Concat(want...))))
	return records
}

func (f *fixture) expectFlowing(r *runningRoute) {
	f.Helper()
	contract.Equal(f.T, "the state", r.status.Load().State, delivery.Flowing)
}

func (f *fixture) expectHold(r *runningRoute, on string, cause broker.Cause) {
	f.Helper()
	if s := r.status.Load(); s.State != delivery.Holding || s.Hold.On != on || s.Hold.Cause != cause {
		f.Fatalf("the route is %s with the hold %+v, want a hold on %s for %s", s.State, s.Hold, on, cause)
	}
}
