// Package contract is the test suite that every adapter passes against a real
// broker, and the means by which tests drive the engine's ports.
package contract

import (
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"wasmrouter/engine/broker"
	"wasmrouter/test/links"
)

// Window is the in_flight of every Fixture.
const Window = 256

// Options vary a Fixture.
type Options struct {
	// Capacity, unless it is 0, is the number of messages at which the destination is full.
	Capacity int
	// Timeout is the output's.
	Timeout time.Duration
}

// Fixture is an adapter that has not connected yet, and an empty destination on a broker of its own.
type Fixture struct {
	// Source reads what Output publishes to Address. Both go through Link.
	Source broker.Source
	Output broker.Output
	Link   *links.Link
	// Unroutable is an address that nothing takes, and Illegal one that the protocol cannot carry.
	Address, Unroutable, Illegal string
	// UnroutableSent says whether it takes the broker to tell that a message is unroutable.
	UnroutableSent broker.Sent
	// Positions says that the broker numbers messages and stores a resend once.
	Positions bool
	// Waiting asks the broker, past the adapter, how many messages it has yet to deliver.
	Waiting func() int
	// Close closes the adapter. The end of the test does too.
	Close func()
}

// NewFixture makes a Fixture for one test.
type NewFixture func(*testing.T, Options) *Fixture

// Seed publishes n messages.
func (b *Fixture) Seed(t *testing.T, n int) {
	t.Helper()
	p := Start(t, b.Output)
	defer p.Stop()
	for jobs := range slices.Chunk(Jobs("m", n, b.Address), Window) {
		Confirmed(t, p.Publish(jobs...)...)
	}
}

// Run runs the suite. The calling test must not be parallel, since one part counts goroutines.
func Run(t *testing.T, newBed NewFixture) {
	t.Run("closed", func(t *testing.T) { closed(t, newBed(t, Options{Timeout: patience})) })
	for _, c := range []struct {
		name    string
		test    func(*testing.T, *Fixture)
		options Options
	}{
		{name: "confirmed", test: confirmed},
		{name: "resent", test: resent},
		{name: "illegal address is not sent", test: illegal},
		{name: "nothing is sent while the link is down", test: down},
		{name: "unroutable", test: unroutable},
		{name: "full", test: full, options: Options{Capacity: 5}},
		{name: "ambiguous when the link is cut", test: cutBeforeConfirm},
		{name: "ambiguous when confirms are withheld", test: silence(links.FromBroker, 3), options: Options{Timeout: 2 * time.Second}},
		{name: "ambiguous when publishes vanish", test: silence(links.ToBroker, 0), options: Options{Timeout: 2 * time.Second}},
		{name: "confirmed on a slow link", test: slow},
		{name: "redelivered when unsettled", test: redelivered},
		{name: "a cut link loses no delivery", test: cutWhileHeld},
		{name: "settled once", test: settledOnce},
		{name: "headers intact", test: intact},
		{name: "limit 0", test: limitZero},
		{name: "limit never exceeded", test: limitKept},
		{name: "stop", test: stop},
		{name: "stop in full flow", test: stopInFlow},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.options.Timeout == 0 {
				c.options.Timeout = patience
			}
			bed := newBed(t, c.options)
			Must(t, bed.Source.Prepare(t.Context()))
			Must(t, bed.Output.Prepare(t.Context()))
			c.test(t, bed)
		})
	}
}

func closed(t *testing.T, b *Fixture) {
	before := goleak.IgnoreCurrent()
	r := Open(t, b.Source, Window)
	b.Seed(t, 10)
	r.Ack(r.Take(10)[:5]...)
	r.End()
	if _, err := r.receive(patience, never); !is[broker.Ended](err) {
		t.Errorf("Receive after Close returned %v, want the end of the session", err)
	}
	b.Close()
	if b.Output.Prepare(t.Context()) == nil {
		t.Error("a closed adapter connected again")
	}
	// The link starts this goroutine of its own a moment after it listens.
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2.(*Proxy).freeBlocker"))
}
