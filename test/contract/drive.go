package contract

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/message"
	"wasmrouter/internal/mailbox"
)

const (
	// waitTimeout bounds every wait for something that must happen.
	waitTimeout = 30 * time.Second
	// quietPeriod is how long a session is watched for something that must not happen.
	quietPeriod = 700 * time.Millisecond
)

// Must ends the test at an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Plan loads the text of a routes file.
func Plan(t *testing.T, text string) *config.Plan {
	t.Helper()
	path := filepath.Join(t.TempDir(), "routes.toml")
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	plan, err := config.Load(path)
	Must(t, err)
	return plan
}

// Count waits until count returns want.
func Count(t *testing.T, what string, count func() int, want int) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for got := count(); got != want; got = count() {
		if time.Now().After(deadline) {
			t.Fatalf("%s: %d, want %d", what, got, want)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Jobs returns n jobs, whose ids and bodies are prefix0, prefix1 and so on. They go to the addresses in turn.
func Jobs(prefix string, n int, addresses ...string) []*broker.Job {
	jobs := make([]*broker.Job, n)
	for i := range jobs {
		id := prefix + strconv.Itoa(i)
		m := &message.Message{ID: id, Body: []byte(id)}
		jobs[i] = &broker.Job{Message: m, Address: addresses[i%len(addresses)], Identity: message.ContentIdentity("feed", m), Scope: "test"}
	}
	return jobs
}

// Expect checks the outcome of a publish, whether it was sent, and its cause.
func Expect(t *testing.T, got broker.Evidence, outcome broker.Outcome, sent broker.Sent, cause broker.Cause) {
	t.Helper()
	if got.Outcome != outcome || got.Sent != sent || got.Cause != cause {
		t.Fatalf("evidence is %+v, want %s, sent %s, cause %q", got, outcome, sent, cause)
	}
}

// Confirmed checks that every publish was confirmed.
func Confirmed(t *testing.T, evidence ...broker.Evidence) {
	t.Helper()
	for _, e := range evidence {
		Expect(t, e, broker.Confirmed, broker.WasSent, "")
	}
}

// Publisher is a running Output. The test fails if it reports a job twice.
type Publisher struct {
	t    *testing.T
	jobs *mailbox.Box[*broker.Job]
	// Stop ends Publish and waits for it. The end of the test does too.
	Stop func()

	mu       sync.Mutex
	evidence map[*broker.Job]broker.Evidence
}

// Start runs an output.
func Start(t *testing.T, output broker.Output) *Publisher {
	p := &Publisher{t: t, jobs: mailbox.New[*broker.Job](), evidence: map[*broker.Job]broker.Evidence{}}
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { output.Publish(ctx, p.jobs, p) })
	p.Stop = func() {
		cancel()
		group.Wait()
	}
	t.Cleanup(p.Stop)
	return p
}

// Blocked implements broker.Reporter.
func (*Publisher) Blocked(broker.Evidence) {}

// Results implements broker.Reporter.
func (p *Publisher) Results(results []broker.Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range results {
		if _, twice := p.evidence[r.Job]; twice {
			p.t.Errorf("job %s was reported again, with %+v", r.Job.Message.ID, r.Evidence)
		}
		p.evidence[r.Job] = r.Evidence
	}
}

// Publish sends jobs as one batch, and returns their evidence in the same order.
func (p *Publisher) Publish(jobs ...*broker.Job) []broker.Evidence {
	p.t.Helper()
	p.jobs.Put(jobs...)
	return p.await(jobs)
}

func (p *Publisher) await(jobs []*broker.Job) []broker.Evidence {
	p.t.Helper()
	var all []broker.Evidence
	Count(p.t, "jobs reported", func() int {
		p.mu.Lock()
		defer p.mu.Unlock()
		all = all[:0]
		for _, job := range jobs {
			if e, ok := p.evidence[job]; ok {
				all = append(all, e)
			}
		}
		return len(all)
	}, len(jobs))
	return all
}

// Reader is an open Session.
type Reader struct {
	broker.Session
	t *testing.T
	// End closes the session. The end of the test does too.
	End func()
}

// Open starts a session and sets its limit, unless that is 0.
func Open(t *testing.T, source broker.Source, limit int) *Reader {
	t.Helper()
	session, err := source.Open(t.Context())
	Must(t, err)
	if limit != 0 {
		session.SetDemand(demandOf(limit))
	}
	r := &Reader{Session: session, t: t, End: sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		session.Close(ctx)
	})}
	t.Cleanup(r.End)
	return r
}

// Limit sets how many deliveries may be unsettled.
func (r *Reader) Limit(n int) { r.SetDemand(demandOf(n)) }

// demandOf is the demand of a route that has the budget to itself.
func demandOf(limit int) broker.Demand {
	return broker.Demand{Limit: limit, Share: broker.Window{Messages: broker.LargestWindow.Messages, Bytes: broker.WindowBytes}}
}

// Stop ends the flow.
func (r *Reader) Stop() { r.SetDemand(broker.Demand{Stop: true}) }

// eventError is an event that ended a wait for deliveries.
type eventError struct{ event broker.SessionEvent }

func (e eventError) Error() string { return fmt.Sprintf("%T%+v", e.event, e.event) }

// Unwrap returns the error of an Ended or an Interrupted.
func (e eventError) Unwrap() error {
	switch event := e.event.(type) {
	case broker.Ended:
		return event.Err
	case broker.Interrupted:
		return event.Err
	default:
		return nil
	}
}

// is reports whether a wait ended at an event of type E.
func is[E broker.SessionEvent](err error) bool {
	ended, _ := errors.AsType[eventError](err)
	_, ok := ended.event.(E)
	return ok
}

func (r *Reader) receive(wait time.Duration, enough func([]*broker.Delivery) bool) ([]*broker.Delivery, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), wait)
	defer cancel()
	var all []*broker.Delivery
	for !enough(all) {
		event, err := r.Receive(ctx)
		if err != nil {
			return all, err
		}
		switch event := event.(type) {
		case broker.Received:
			all = append(all, event.Deliveries...)
		case broker.Recovered, broker.DeliveredAgain:
		default:
			return all, eventError{event}
		}
	}
	return all, nil
}

func never([]*broker.Delivery) bool { return false }

// Take waits for n deliveries. More than n fail the test.
func (r *Reader) Take(n int) []*broker.Delivery {
	r.t.Helper()
	all, err := r.receive(waitTimeout, func(all []*broker.Delivery) bool { return len(all) >= n })
	if err != nil || len(all) != n {
		r.t.Fatalf("received %q and error %v, want %d deliveries", IDs(all), err, n)
	}
	return all
}

// AwaitEnd returns the next error of the session.
func (r *Reader) AwaitEnd() error {
	_, err := r.receive(waitTimeout, never)
	return err
}

// TakeAtLeast waits for n deliveries, and returns any that came with them too.
func (r *Reader) TakeAtLeast(n int) []*broker.Delivery {
	r.t.Helper()
	all, err := r.receive(waitTimeout, func(all []*broker.Delivery) bool { return len(all) >= n })
	Must(r.t, err)
	return all
}

// takeAll returns the deliveries that come until none has come for quietPeriod.
func (r *Reader) takeAll() []*broker.Delivery {
	r.t.Helper()
	var all []*broker.Delivery
	for {
		batch, err := r.receive(quietPeriod, func(got []*broker.Delivery) bool { return len(got) > 0 })
		if errors.Is(err, context.DeadlineExceeded) {
			return all
		}
		Must(r.t, err)
		all = append(all, batch...)
	}
}

// Quiet checks that nothing more comes.
func (r *Reader) Quiet() {
	r.t.Helper()
	if extra := r.takeAll(); len(extra) > 0 {
		r.t.Fatalf("received %q, want nothing", IDs(extra))
	}
}

// Ack settles deliveries as one batch.
func (r *Reader) Ack(deliveries ...*broker.Delivery) {
	var batch []broker.Settlement
	for _, d := range deliveries {
		batch = append(batch, broker.Settlement{Tag: d.Tag})
	}
	r.Settle(batch)
}

// IDs returns the ids of the messages, sorted.
func IDs(deliveries []*broker.Delivery) []string {
	var ids []string
	for _, d := range deliveries {
		ids = append(ids, d.Message.ID)
	}
	slices.Sort(ids)
	return ids
}

// Remain checks that a new session gets these messages and no others, and returns its deliveries.
func Remain(t *testing.T, source broker.Source, want ...*broker.Delivery) []*broker.Delivery {
	t.Helper()
	r := Open(t, source, Window)
	defer r.End()
	got := r.Take(len(want))
	r.Quiet()
	if !slices.Equal(IDs(got), IDs(want)) {
		t.Fatalf("the source still has %q, want %q", IDs(got), IDs(want))
	}
	return got
}
