package contract

import (
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
)

func confirmed(t *testing.T, f *Fixture) {
	for i, e := range Start(t, f.Output).Publish(Jobs("m", Window, f.Address)...) {
		Confirmed(t, e)
		if e.Level != config.Stored || e.Duplicate || e.Took <= 0 {
			t.Fatalf("publish %d: %+v, want stored, new and timed", i, e)
		}
		if f.Positions && (e.Stream == "" || e.Sequence != uint64(i+1)) {
			t.Fatalf("publish %d is at %d of stream %q", i, e.Sequence, e.Stream)
		}
	}
	Count(t, "messages at the broker", f.Waiting, Window)
}

func resent(t *testing.T, f *Fixture) {
	p := Start(t, f.Output)
	job := Jobs("m", 1, f.Address)[0]
	again, otherScope := *job, *job
	otherScope.Scope = "another route"
	e := p.Publish(job, &again, &otherScope)
	Confirmed(t, e...)
	if e[1].Duplicate != f.Positions || e[1].Sequence != e[0].Sequence || e[2].Duplicate {
		t.Fatalf("first, resend and other scope: %+v", e)
	}
	want := 3
	if f.Positions {
		want = 2
	}
	Count(t, "messages at the broker", f.Waiting, want)
}

func illegal(t *testing.T, f *Fixture) {
	e := Start(t, f.Output).Publish(Jobs("m", 3, f.Address, f.Illegal)...)
	Expect(t, e[1], broker.Rejected, broker.NotSent, broker.InvalidAddress)
	Confirmed(t, e[0], e[2])
	Count(t, "messages at the broker", f.Waiting, 2)
}

func down(t *testing.T, f *Fixture) {
	f.Link.Cut()
	awaitPrepare(t, f, false)
	p := Start(t, f.Output)
	for _, e := range p.Publish(Jobs("m", 3, f.Address)...) {
		Expect(t, e, broker.Rejected, broker.NotSent, broker.Unreachable)
	}
	f.Link.Restore()
	recovers(t, f, p, 0)
}

func awaitPrepare(t *testing.T, f *Fixture, succeeds bool) {
	t.Helper()
	Count(t, "calls of Prepare that end as expected", func() int {
		if (f.Output.Prepare(t.Context()) == nil) == succeeds {
			return 1
		}
		return 0
	}, 1)
}

// recovers checks that the publisher works again, and sends nothing that it had given up on.
func recovers(t *testing.T, f *Fixture, p *Publisher, had int) {
	t.Helper()
	awaitPrepare(t, f, true)
	Confirmed(t, p.Publish(Jobs("after", 1, f.Address)...)...)
	Count(t, "messages at the broker", f.Waiting, had+1)
}

func unroutable(t *testing.T, f *Fixture) {
	e := Start(t, f.Output).Publish(Jobs("m", 3, f.Address, f.Unroutable)...)
	Expect(t, e[1], broker.Rejected, f.UnroutableSent, broker.NoRoute)
	Confirmed(t, e[0], e[2])
	Count(t, "messages at the broker", f.Waiting, 2)
}

func full(t *testing.T, f *Fixture) {
	evidence := Start(t, f.Output).Publish(Jobs("m", 20, f.Address)...)
	Confirmed(t, evidence[:5]...)
	for _, e := range evidence[5:] {
		Expect(t, e, broker.Rejected, broker.WasSent, broker.Nacked)
	}
	Count(t, "messages at the broker", f.Waiting, 5)
}

// startConnected returns a publisher that has had one confirm, so that it has nothing left to set up.
func startConnected(t *testing.T, f *Fixture) *Publisher {
	t.Helper()
	p := Start(t, f.Output)
	Confirmed(t, p.Publish(Jobs("first", 1, f.Address)...)...)
	return p
}

func cutBeforeConfirm(t *testing.T, f *Fixture) {
	p, jobs := startConnected(t, f), Jobs("m", 3, f.Address)
	f.Link.BlackHole(FromBroker)
	p.jobs.Put(jobs...)
	Count(t, "messages at the broker", f.Waiting, 4)
	f.Link.Cut()
	for _, e := range p.await(jobs) {
		Expect(t, e, broker.Ambiguous, broker.MaybeSent, broker.Unreachable)
	}
	f.Link.Restore()
	recovers(t, f, p, 4)
}

// noAnswer expects the same evidence whether the broker stored the messages or never saw them.
func noAnswer(d Direction, stored int) func(*testing.T, *Fixture) {
	return func(t *testing.T, f *Fixture) {
		p := startConnected(t, f)
		f.Link.BlackHole(d)
		for _, e := range p.Publish(Jobs("m", 3, f.Address)...) {
			Expect(t, e, broker.Ambiguous, broker.MaybeSent, broker.TimedOut)
		}
		f.Link.Restore()
		recovers(t, f, p, 1+stored)
	}
}

func slow(t *testing.T, f *Fixture) {
	const latency = 300 * time.Millisecond
	p := startConnected(t, f)
	f.Link.Delay(FromBroker, latency)
	// With a round trip for each message, the window would outlast the test's timeout.
	for _, e := range p.Publish(Jobs("m", Window, f.Address)...) {
		Confirmed(t, e)
		if e.Took < latency/2 {
			t.Fatalf("confirmed after %s, before the broker's answer could arrive", e.Took)
		}
	}
}
