package contract

import (
	"testing"
	"time"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/test/links"
)

func confirmed(t *testing.T, b *Fixture) {
	for i, e := range Start(t, b.Output).Publish(Jobs("m", Window, b.Address)...) {
		Confirmed(t, e)
		if e.Level != config.Stored || e.Duplicate || e.Took <= 0 {
			t.Fatalf("publish %d: %+v, want stored, new and timed", i, e)
		}
		if b.Positions && (e.Stream == "" || e.Sequence != uint64(i+1)) {
			t.Fatalf("publish %d is at %d of stream %q", i, e.Sequence, e.Stream)
		}
	}
	Count(t, "messages at the broker", b.Waiting, Window)
}

func resent(t *testing.T, b *Fixture) {
	p := Start(t, b.Output)
	job := Jobs("m", 1, b.Address)[0]
	again, otherScope := *job, *job
	otherScope.Scope = "another route"
	e := p.Publish(job, &again, &otherScope)
	Confirmed(t, e...)
	if e[1].Duplicate != b.Positions || e[1].Sequence != e[0].Sequence || e[2].Duplicate {
		t.Fatalf("first, resend and other scope: %+v", e)
	}
	want := 3
	if b.Positions {
		want = 2
	}
	Count(t, "messages at the broker", b.Waiting, want)
}

func illegal(t *testing.T, b *Fixture) {
	e := Start(t, b.Output).Publish(Jobs("m", 3, b.Address, b.Illegal)...)
	Expect(t, e[1], broker.Rejected, broker.NotSent, broker.InvalidAddress)
	Confirmed(t, e[0], e[2])
	Count(t, "messages at the broker", b.Waiting, 2)
}

func down(t *testing.T, b *Fixture) {
	b.Link.Cut()
	awaitPrepare(t, b, false)
	p := Start(t, b.Output)
	for _, e := range p.Publish(Jobs("m", 3, b.Address)...) {
		Expect(t, e, broker.Rejected, broker.NotSent, broker.Unreachable)
	}
	b.Link.Restore()
	recovers(t, b, p, 0)
}

func awaitPrepare(t *testing.T, b *Fixture, succeeds bool) {
	t.Helper()
	Count(t, "calls of Prepare that end as expected", func() int {
		if (b.Output.Prepare(t.Context()) == nil) == succeeds {
			return 1
		}
		return 0
	}, 1)
}

// recovers checks that the publisher works again, and sends nothing that it had given up on.
func recovers(t *testing.T, b *Fixture, p *Publisher, had int) {
	t.Helper()
	awaitPrepare(t, b, true)
	Confirmed(t, p.Publish(Jobs("after", 1, b.Address)...)...)
	Count(t, "messages at the broker", b.Waiting, had+1)
}

func unroutable(t *testing.T, b *Fixture) {
	e := Start(t, b.Output).Publish(Jobs("m", 3, b.Address, b.Unroutable)...)
	Expect(t, e[1], broker.Rejected, b.UnroutableSent, broker.NoRoute)
	Confirmed(t, e[0], e[2])
	Count(t, "messages at the broker", b.Waiting, 2)
}

func full(t *testing.T, b *Fixture) {
	evidence := Start(t, b.Output).Publish(Jobs("m", 20, b.Address)...)
	Confirmed(t, evidence[:5]...)
	for _, e := range evidence[5:] {
		Expect(t, e, broker.Rejected, broker.WasSent, broker.Nacked)
	}
	Count(t, "messages at the broker", b.Waiting, 5)
}

// warm returns a publisher that has had one confirm, so that it has nothing left to set up.
func warm(t *testing.T, b *Fixture) *Publisher {
	t.Helper()
	p := Start(t, b.Output)
	Confirmed(t, p.Publish(Jobs("first", 1, b.Address)...)...)
	return p
}

func cutBeforeConfirm(t *testing.T, b *Fixture) {
	p, jobs := warm(t, b), Jobs("m", 3, b.Address)
	b.Link.BlackHole(links.FromBroker)
	p.jobs.Put(jobs...)
	Count(t, "messages at the broker", b.Waiting, 4)
	b.Link.Cut()
	for _, e := range p.await(jobs) {
		Expect(t, e, broker.Ambiguous, broker.MaybeSent, broker.Unreachable)
	}
	b.Link.Restore()
	recovers(t, b, p, 4)
}

// silence expects the same evidence whether the broker stored the messages or never saw them.
func silence(d links.Direction, stored int) func(*testing.T, *Fixture) {
	return func(t *testing.T, b *Fixture) {
		p := warm(t, b)
		b.Link.BlackHole(d)
		for _, e := range p.Publish(Jobs("m", 3, b.Address)...) {
			Expect(t, e, broker.Ambiguous, broker.MaybeSent, broker.TimedOut)
		}
		b.Link.Restore()
		recovers(t, b, p, 1+stored)
	}
}

func slow(t *testing.T, b *Fixture) {
	const latency = 300 * time.Millisecond
	p := warm(t, b)
	b.Link.Delay(links.FromBroker, latency)
	// With a round trip for each message, the window would outlast the test's patience.
	for _, e := range p.Publish(Jobs("m", Window, b.Address)...) {
		Confirmed(t, e)
		if e.Took < latency/2 {
			t.Fatalf("confirmed after %s, before the broker's answer could arrive", e.Took)
		}
	}
}
