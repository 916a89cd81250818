// Package contract has the test suites that every broker adapter and every store passes, whether
// it is real or in memory, and the helpers with which tests drive the engine's ports.
// It must not depend on test/brokers, or `make test-short` would leave out every test that uses it.
package contract

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"wasmrouter/engine/broker"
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

// Direction is one half of a Link.
type Direction string

// The directions, with the names that Toxiproxy gives them.
const (
	ToBroker   Direction = "upstream"
	FromBroker Direction = "downstream"
)

// Link is the connection between an adapter and its broker, which a test can break. *links.Link says what each fault does.
type Link interface {
	Cut()
	BlackHole(d Direction)
	Delay(d Direction, latency time.Duration)
	Restore()
}

// Fixture is an adapter that has not connected yet, and an empty destination on a broker of its own.
type Fixture struct {
	// Source reads what Output publishes to Address. Both go through Link.
	Source broker.Source
	Output broker.Output
	Link   Link
	// Unroutable is an address that nothing takes, and Illegal one that the protocol cannot carry.
	Address, Unroutable, Illegal string
	// UnroutableSent says whether the adapter must send a message to learn that it is unroutable.
	UnroutableSent broker.Sent
	// Positions says that the broker numbers messages and stores a resend once.
	Positions bool
	// Waiting asks the broker, bypassing the adapter, how many messages it has yet to deliver.
	Waiting func() int
	// Close closes the adapter. The end of the test does too.
	Close func()
}

// NewFixture makes a Fixture for one test.
type NewFixture func(*testing.T, Options) *Fixture

// Seed publishes n messages.
func (f *Fixture) Seed(t *testing.T, n int) {
	t.Helper()
	p := Start(t, f.Output)
	defer p.Stop()
	for jobs := range slices.Chunk(Jobs("m", n, f.Address), Window) {
		Confirmed(t, p.Publish(jobs...)...)
	}
}

// Run runs the suite for a broker adapter. The calling test must not be parallel, since one part counts goroutines.
func Run(t *testing.T, newFixture NewFixture) {
	run(t, newFixture, func(t *testing.T, test func(*testing.T)) { test(t) })
}

// RunWithFakeTime is Run with each test under testing/synctest. It is for an adapter that opens no socket.
func RunWithFakeTime(t *testing.T, newFixture NewFixture) { run(t, newFixture, synctest.Test) }

func run(t *testing.T, newFixture NewFixture, within func(*testing.T, func(*testing.T))) {
	t.Run("closed", func(t *testing.T) {
		within(t, func(t *testing.T) { closed(t, newFixture(t, Options{Timeout: waitTimeout})) })
	})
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
		{name: "ambiguous when confirms are withheld", test: noAnswer(FromBroker, 3), options: Options{Timeout: 2 * time.Second}},
		{name: "ambiguous when publishes are lost", test: noAnswer(ToBroker, 0), options: Options{Timeout: 2 * time.Second}},
		{name: "confirmed on a slow link", test: slow},
		{name: "redelivered when unsettled", test: redelivered},
		{name: "a cut link loses no delivery", test: cutWhileUnsettled},
		{name: "settled once", test: settledOnce},
		{name: "headers intact", test: intact},
		{name: "limit 0", test: limitZero},
		{name: "limit never exceeded", test: limitKept},
		{name: "stop", test: stop},
		{name: "stop under load", test: stopUnderLoad},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.options.Timeout == 0 {
				c.options.Timeout = waitTimeout
			}
			within(t, func(t *testing.T) {
				f := newFixture(t, c.options)
				Must(t, f.Source.Prepare(t.Context()))
				Must(t, f.Output.Prepare(t.Context()))
				c.test(t, f)
			})
		})
	}
}

func closed(t *testing.T, f *Fixture) {
	before := goleak.IgnoreCurrent()
	r := Open(t, f.Source, Window)
	f.Seed(t, 10)
	r.Ack(r.Take(10)[:5]...)
	r.End()
	if _, err := r.receive(waitTimeout, never); !is[broker.Ended](err) {
		t.Errorf("Receive after Close returned %v, want the end of the session", err)
	}
	f.Close()
	if f.Output.Prepare(t.Context()) == nil {
		t.Error("a closed adapter connected again")
	}
	// The link starts this goroutine of its own a moment after it listens.
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2.(*Proxy).freeBlocker"))
}
