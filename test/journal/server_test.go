// Package journal tests the journal and the stored formats on a real JetStream.
package journal

import (
	"errors"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/adapters/nats"
	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/operation"
	"wasmrouter/test/brokers"
	"wasmrouter/test/contract"
)

const leaseTime = 15 * time.Second

var must = contract.Must

type bed struct {
	*testing.T
	url string
	// js is an ordinary client.
	js jetstream.JetStream
}

func newBed(t *testing.T) *bed {
	t.Parallel()
	url := brokers.PrivateNATS(t, "").URL()
	conn, err := natsgo.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	return &bed{t, url, js}
}

// store has a connection of its own.
func (b *bed) store() *nats.Store {
	broker := nats.NewBroker(&config.Broker{Name: "nats", URLs: []string{b.url}}, func(broker.Incident) {})
	b.Cleanup(broker.Close)
	return broker.Store(config.Store{Name: "test"})
}

func (b *bed) bucket() jetstream.KeyValue {
	kv, err := b.js.KeyValue(b.Context(), "test_journal")
	must(b.T, err)
	return kv
}

// process is one command. Its clock moves only when it sleeps, and then at once.
type process struct {
	*operation.Journal
	b       *bed
	epoch   time.Time
	elapsed atomic.Int64
	// meanwhile, if set, is what others do during each sleep.
	meanwhile func()
}

func (b *bed) process(who string) *process {
	p := &process{b: b, epoch: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)}
	p.Journal = &operation.Journal{
		Bucket: b.store().Bucket("journal"), Who: who, Waiting: func(operation.Operation, time.Duration) {},
		Clock: operation.Clock{Now: func() time.Time { return p.epoch.Add(p.slept()) }, After: p.after},
	}
	return p
}

func (p *process) slept() time.Duration { return time.Duration(p.elapsed.Load()) }

func (p *process) after(d time.Duration) <-chan time.Time {
	p.elapsed.Add(int64(d))
	if p.meanwhile != nil {
		p.meanwhile()
	}
	over := make(chan time.Time)
	close(over)
	return over
}

func redrive(id string, routes ...string) operation.Operation {
	return operation.Operation{ID: id, Verb: operation.Redrive, Arguments: "--all", Routes: routes, Total: 100}
}

func done(n uint64) operation.Progress { return operation.Progress{Done: n} }

func (p *process) begin(id string, routes ...string) *operation.Lease {
	p.b.Helper()
	lease, err := p.Begin(p.b.Context(), redrive(id, routes...))
	must(p.b.T, err)
	return lease
}

// try is for a begin that should be refused.
func (p *process) try(id string, routes ...string) error {
	_, err := p.Begin(p.b.Context(), redrive(id, routes...))
	return err
}

func (p *process) reads(id string, state operation.State, count uint64, owner string) operation.Operation {
	p.b.Helper()
	op, err := p.Get(p.b.Context(), id)
	must(p.b.T, err)
	if op.State != state || op.Progress.Done != count || op.Owner != owner {
		p.b.Fatalf("%s is %s at %d by %s, want %s at %d by %s", id, op.State, op.Progress.Done, op.Owner, state, count, owner)
	}
	return op
}

func (b *bed) lost(lease *operation.Lease, err error) {
	b.Helper()
	if !errors.Is(err, operation.ErrLeaseLost) || lease.Valid() {
		b.Fatalf("the write returned %v and held is %t, want a lost lease", err, lease.Valid())
	}
}

func refused[E error](b *bed, err error) E {
	b.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		b.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

func same[T any](b *bed, what string, got, want T) {
	b.Helper()
	if !reflect.DeepEqual(got, want) {
		b.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
