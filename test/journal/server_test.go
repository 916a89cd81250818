// Package journal tests the store's ports, the journal and the stored formats on a real JetStream.
package journal

import (
	"errors"
	"log/slog"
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

// server is a NATS server that one test has to itself.
type server struct {
	*testing.T
	url string
	// js is an ordinary client.
	js jetstream.JetStream
}

// newServer also makes the test parallel.
func newServer(t *testing.T) *server {
	t.Parallel()
	return startServer(t)
}

func startServer(t *testing.T) *server {
	url := brokers.PrivateNATS(t, "").URL()
	conn, err := natsgo.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	return &server{t, url, js}
}

// store has a connection of its own.
func (s *server) store() *nats.Store {
	adapter := nats.NewBroker(&config.Broker{Name: "nats", URLs: []string{s.url}}, func(broker.Incident) {}, slog.New(slog.DiscardHandler))
	s.Cleanup(adapter.Close)
	return adapter.Store(config.Store{Name: "test"})
}

func (s *server) bucket() jetstream.KeyValue {
	kv, err := s.js.KeyValue(s.Context(), "test_journal")
	must(s.T, err)
	return kv
}

// process is one command. Its clock moves only when it sleeps, and then at once.
type process struct {
	*operation.Journal
	s       *server
	epoch   time.Time
	elapsed atomic.Int64
	// duringSleep, if set, is what others do during each sleep.
	duringSleep func()
}

func (s *server) process(who string) *process {
	p := &process{s: s, epoch: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)}
	p.Journal = &operation.Journal{
		Bucket: s.store().Bucket("journal"), Who: who, Waiting: func(operation.Operation, time.Duration) {},
		Clock: operation.Clock{Now: func() time.Time { return p.epoch.Add(p.slept()) }, After: p.after},
	}
	return p
}

func (p *process) slept() time.Duration { return time.Duration(p.elapsed.Load()) }

func (p *process) after(d time.Duration) <-chan time.Time {
	p.elapsed.Add(int64(d))
	if p.duringSleep != nil {
		p.duringSleep()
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
	p.s.Helper()
	lease, err := p.Begin(p.s.Context(), redrive(id, routes...))
	must(p.s.T, err)
	return lease
}

// try is for a begin that should be refused.
func (p *process) try(id string, routes ...string) error {
	_, err := p.Begin(p.s.Context(), redrive(id, routes...))
	return err
}

func (p *process) expectEntry(id string, state operation.State, count uint64, owner string) operation.Operation {
	p.s.Helper()
	op, err := p.Get(p.s.Context(), id)
	must(p.s.T, err)
	if op.State != state || op.Progress.Done != count || op.Owner != owner {
		p.s.Fatalf("%s is %s at %d by %s, want %s at %d by %s", id, op.State, op.Progress.Done, op.Owner, state, count, owner)
	}
	return op
}

func (s *server) expectLost(lease *operation.Lease, err error) {
	s.Helper()
	if !errors.Is(err, operation.ErrLeaseLost) || lease.Valid() {
		s.Fatalf("the write returned %v and Valid is %t, want a lost lease", err, lease.Valid())
	}
}

func expectError[E error](s *server, err error) E {
	s.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		s.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

func expectEqual[T any](s *server, what string, got, want T) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
