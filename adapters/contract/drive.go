package contract

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"wasmrouter/engine"
	"wasmrouter/engine/config"
	"wasmrouter/engine/mailbox"
)

const (
	// patience bounds every wait for something that must happen.
	patience = 30 * time.Second
	// quiet is how long a session is watched for something that must not.
	quiet = 700 * time.Millisecond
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
	deadline := time.Now().Add(patience)
	for got := count(); got != want; got = count() {
		if time.Now().After(deadline) {
			t.Fatalf("%s: %d, want %d", what, got, want)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Jobs returns n jobs, whose ids and bodies are prefix0, prefix1 and so on. They go to the addresses in turn.
func Jobs(prefix string, n int, addresses ...string) []*engine.Job {
	jobs := make([]*engine.Job, n)
	for i := range jobs {
		id := prefix + strconv.Itoa(i)
		m := &engine.Envelope{ID: id, Body: []byte(id)}
		jobs[i] = &engine.Job{Message: m, Address: addresses[i%len(addresses)], Identity: engine.ContentIdentity("feed", m), Scope: "test"}
	}
	return jobs
}

// Expect checks the outcome of a publish, whether it was sent, and its cause.
func Expect(t *testing.T, got engine.Evidence, outcome engine.Outcome, sent engine.Sent, cause engine.Cause) {
	t.Helper()
	if got.Outcome != outcome || got.Sent != sent || got.Cause != cause {
		t.Fatalf("evidence is %+v, want %s, sent %s, cause %q", got, outcome, sent, cause)
	}
}

// Confirmed checks that every publish was confirmed.
func Confirmed(t *testing.T, evidence ...engine.Evidence) {
	t.Helper()
	for _, e := range evidence {
		Expect(t, e, engine.Confirmed, engine.WasSent, "")
	}
}

// Publisher is a running Output. The test fails if it reports a job twice.
type Publisher struct {
	t    *testing.T
	jobs *mailbox.Box[*engine.Job]
	// Stop ends Publish and waits for it. The end of the test does too.
	Stop func()

	mu       sync.Mutex
	evidence map[*engine.Job]engine.Evidence
}

// Start runs an output.
func Start(t *testing.T, output engine.Output) *Publisher {
	p := &Publisher{t: t, jobs: mailbox.New[*engine.Job](), evidence: map[*engine.Job]engine.Evidence{}}
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { output.Publish(ctx, p.jobs, p.report) })
	p.Stop = func() {
		cancel()
		group.Wait()
	}
	t.Cleanup(p.Stop)
	return p
}

func (p *Publisher) report(results ...engine.Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range results {
		if _, twice := p.evidence[r.Job]; twice && r.Job != nil {
			p.t.Errorf("job %s was reported again, with %+v", r.Job.Message.ID, r.Evidence)
		}
		p.evidence[r.Job] = r.Evidence
	}
}

// Publish sends jobs as one batch, and returns their evidence in the same order.
func (p *Publisher) Publish(jobs ...*engine.Job) []engine.Evidence {
	p.t.Helper()
	p.jobs.Put(jobs...)
	return p.await(jobs)
}

func (p *Publisher) await(jobs []*engine.Job) []engine.Evidence {
	p.t.Helper()
	var all []engine.Evidence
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
	engine.Session
	t *testing.T
	// End closes the session. The end of the test does too.
	End func()
}

// Open starts a session and sets its limit, unless that is 0.
func Open(t *testing.T, source engine.Source, limit int) *Reader {
	t.Helper()
	session, err := source.Open(t.Context())
	Must(t, err)
	if limit != 0 {
		session.Limit(limit)
	}
	r := &Reader{Session: session, t: t, End: sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		session.Close(ctx)
	})}
	t.Cleanup(r.End)
	return r
}

func (r *Reader) receive(wait time.Duration, enough func([]*engine.Delivery) bool) ([]*engine.Delivery, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), wait)
	defer cancel()
	var all []*engine.Delivery
	for !enough(all) {
		batch, err := r.Receive(ctx)
		if all = append(all, batch...); err != nil {
			return all, err
		}
	}
	return all, nil
}

func never([]*engine.Delivery) bool { return false }

// Take waits for n deliveries. More than n fail the test.
func (r *Reader) Take(n int) []*engine.Delivery {
	r.t.Helper()
	all, err := r.receive(patience, func(all []*engine.Delivery) bool { return len(all) >= n })
	if err != nil || len(all) != n {
		r.t.Fatalf("received %q and error %v, want %d deliveries", IDs(all), err, n)
	}
	return all
}

// AwaitEnd returns the next error of the session.
func (r *Reader) AwaitEnd() error {
	_, err := r.receive(patience, never)
	return err
}

// TakeAtLeast waits for n deliveries, and returns any that came with them too.
func (r *Reader) TakeAtLeast(n int) []*engine.Delivery {
	r.t.Helper()
	all, err := r.receive(patience, func(all []*engine.Delivery) bool { return len(all) >= n })
	Must(r.t, err)
	return all
}

// gather returns the deliveries that come before the session falls quiet.
func (r *Reader) gather() []*engine.Delivery {
	r.t.Helper()
	var all []*engine.Delivery
	for {
		batch, err := r.receive(quiet, func(got []*engine.Delivery) bool { return len(got) > 0 })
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
	if extra := r.gather(); len(extra) > 0 {
		r.t.Fatalf("received %q, want nothing", IDs(extra))
	}
}

// Ack settles deliveries as one batch.
func (r *Reader) Ack(deliveries ...*engine.Delivery) {
	var batch []engine.Settlement
	for _, d := range deliveries {
		batch = append(batch, engine.Settlement{Tag: d.Tag})
	}
	r.Settle(batch)
}

// IDs returns the ids of the messages, sorted.
func IDs(deliveries []*engine.Delivery) []string {
	var ids []string
	for _, d := range deliveries {
		ids = append(ids, d.Message.ID)
	}
	slices.Sort(ids)
	return ids
}

// Remain checks that a new session gets these messages and no others, and returns its deliveries.
func Remain(t *testing.T, source engine.Source, want ...*engine.Delivery) []*engine.Delivery {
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
