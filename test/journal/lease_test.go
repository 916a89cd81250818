package journal

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"wasmrouter/engine/operation"
)

// race begins two operations at once. Whoever gets a lease keeps renewing it.
func race(s *server, processes [2]*process, ops [2]operation.Operation) *operation.LeasedError {
	s.Helper()
	var leases [2]*operation.Lease
	var errs [2]error
	var group sync.WaitGroup
	returned := [2]chan struct{}{make(chan struct{}), make(chan struct{})}
	for i, p := range processes {
		p.duringSleep = func() {
			select {
			case <-returned[1-i]:
				if other := leases[1-i]; other != nil {
					_ = other.Record(s.Context(), done(1)) // a failure shows as two winners
				}
			case <-time.After(time.Minute):
				s.Error("each process waits for the other")
			}
		}
		group.Go(func() {
			defer close(returned[i])
			leases[i], errs[i] = p.Begin(s.Context(), ops[i])
		})
	}
	group.Wait()
	if (errs[0] == nil) == (errs[1] == nil) {
		s.Fatalf("the processes got %v and %v, want one lease", errs[0], errs[1])
	}
	winner := 0
	if errs[0] != nil {
		winner = 1
	}
	leased := expectError[*operation.LeasedError](s, errs[1-winner])
	if who := processes[winner].Who; leased.Operation.Owner != who || !strings.Contains(leased.Error(), who) {
		s.Fatalf("the loser was told %q, but %s won", leased, who)
	}
	must(s.T, leases[winner].End(s.Context(), operation.Completed, done(100)))
	return leased
}

func TestOfTwoProcessesOneGetsTheLease(t *testing.T) {
	s := newServer(t)
	processes := [2]*process{s.process("ann"), s.process("bob")}
	for round := range 20 {
		op := redrive(fmt.Sprint("same-", round), "orders")
		_ = race(s, processes, [2]operation.Operation{op, op})
	}
}

func TestOfTwoProcessesOneGetsTheRoute(t *testing.T) {
	s := newServer(t)
	processes := [2]*process{s.process("ann"), s.process("bob")}
	for i, c := range []struct{ ann, bob, contested string }{
		{"注文", "注文", "注文"}, {"a b", "b c", "b"}, {"a b c", "c b a", "a"},
	} {
		for round := range 10 {
			leased := race(s, processes, [2]operation.Operation{
				redrive(fmt.Sprint("ann-", i, "-", round), strings.Fields(c.ann)...),
				redrive(fmt.Sprint("bob-", i, "-", round), strings.Fields(c.bob)...),
			})
			expectEqual(s, "the contested route", leased.Route, c.contested)
		}
	}
}

func TestARouteHasOneLiveOperation(t *testing.T) {
	s := newServer(t)
	ann, bob := s.process("ann"), s.process("bob")
	first := ann.begin("first", "b", "c")
	bob.duringSleep = func() { must(t, first.Record(t.Context(), done(5))) }
	expectEqual(s, "the operation with the lease", expectError[*operation.LeasedError](s, bob.try("second", "a", "c")).Operation.ID, "first")
	bob.expectEntry("second", operation.Interrupted, 0, "bob")
	ann.begin("third", "a")
	expectEqual(s, "the wait for a refused operation's route", ann.slept(), 0)

	bob.duringSleep = nil
	fourth := bob.begin("fourth", "c")
	s.expectLost(first, first.Record(t.Context(), done(6)))
	bob.expectEntry("first", operation.Interrupted, 5, "ann")
	ann.duringSleep = func() { must(t, fourth.Record(t.Context(), done(1))) }
	expectEqual(s, "the operation with the lease", expectError[*operation.LeasedError](s, ann.try("first", "b", "c")).Operation.ID, "fourth")
}

func TestATakeoverNeedsAnExpiredLease(t *testing.T) {
	s := newServer(t)
	for i, offset := range []time.Duration{-24 * time.Hour, 0, 24 * time.Hour} {
		id, ann, bob := fmt.Sprint("op-", i), s.process("ann"), s.process("bob")
		bob.epoch = bob.epoch.Add(offset)
		old := ann.begin(id, id)
		bob.duringSleep = func() {
			if bob.slept() == leaseTime {
				must(t, old.Record(t.Context(), done(7)))
			}
		}
		_ = expectError[*operation.LeasedError](s, bob.try(id, id))

		before := bob.slept()
		bob.duringSleep = nil
		next := bob.begin(id, id)
		expectEqual(s, "the wait", bob.slept()-before, leaseTime)
		expectEqual(s, "the token", next.Operation().Token, old.Operation().Token+1)
		expectEqual(s, "who started it", bob.expectEntry(id, operation.Started, 7, "bob").StartedBy, "ann")
	}
}

func TestAnOwnerGivesUpBeforeAnotherProcessMayBegin(t *testing.T) {
	s := newServer(t)
	ann := s.process("ann")
	lease := ann.begin("op", "orders")
	ann.after(12 * time.Second)
	expectEqual(s, "valid after 12 s", lease.Valid(), true)
	ann.after(time.Second)
	expectEqual(s, "valid after 13 s", lease.Valid(), false)
	s.expectLost(lease, lease.KeepAlive(t.Context(), func() {}))
}

func TestAnOwnerThatLostItsLeaseCannotWrite(t *testing.T) {
	s := newServer(t)
	// The same name, so that nothing but the token tells the owners apart.
	ann, successor := s.process("ann"), s.process("ann")
	old := ann.begin("op", "orders")
	must(t, old.Record(t.Context(), done(20)))
	must(t, successor.begin("op", "orders").Record(t.Context(), done(45)))
	s.expectLost(old, old.End(t.Context(), operation.Completed, done(30)))
	s.expectLost(old, old.Record(t.Context(), done(60)))
	ann.expectEntry("op", operation.Started, 45, "ann")
}

func TestDeletingAnEntryEndsItsLease(t *testing.T) {
	s := newServer(t)
	ann, bob := s.process("ann"), s.process("bob")
	gone, replaced := ann.begin("gone", "a"), ann.begin("replaced", "b")
	must(t, s.bucket().Delete(t.Context(), "op.gone"))
	must(t, s.bucket().Purge(t.Context(), "op.replaced"))
	s.expectLost(gone, gone.Record(t.Context(), done(1)))
	bob.begin("replaced", "b")
	s.expectLost(replaced, replaced.End(t.Context(), operation.Completed, done(30)))
	bob.expectEntry("replaced", operation.Started, 0, "bob")
	all, err := bob.List(t.Context())
	must(t, err)
	expectEqual(s, "operations listed", len(all), 1)
}

func TestALowerCountLowersNothing(t *testing.T) {
	s := newServer(t)
	ann := s.process("ann")
	lease, high := ann.begin("op", "orders"), operation.Progress{Done: 45, Parked: 4, Dropped: 3, Cursor: 90}
	must(t, lease.Record(t.Context(), high))
	must(t, lease.Record(t.Context(), operation.Progress{Done: 30, Parked: 1, Dropped: 1, Cursor: 60}))
	must(t, lease.End(t.Context(), operation.Interrupted, done(2)))
	expectEqual(s, "valid after its end", lease.Valid(), false)
	expectEqual(s, "the progress on resuming", ann.begin("op", "orders").Operation().Progress, high)
	expectEqual(s, "the wait", ann.slept(), 0)
}

func TestFinishedAndMismatchedIDsAreRefused(t *testing.T) {
	s := newServer(t)
	ann, bob := s.process("ann"), s.process("bob")
	lease := ann.begin("op", "orders")
	for _, other := range []operation.Operation{
		{ID: "op", Verb: operation.Purge, Arguments: "--all"}, {ID: "op", Verb: operation.Redrive, Arguments: "--route orders"},
	} {
		_, err := bob.Begin(t.Context(), other)
		expectEqual(s, "the recorded arguments", expectError[*operation.MismatchError](s, err).Operation.Arguments, "--all")
	}
	bob.duringSleep = func() { must(t, lease.End(t.Context(), operation.Completed, done(100))) }
	_ = expectError[*operation.FinishedError](s, bob.try("op", "orders")) // it ends while bob watches
	_ = expectError[*operation.FinishedError](s, bob.try("op", "orders"))
	_, err := bob.Cancel(t.Context(), "op")
	_ = expectError[*operation.FinishedError](s, err)
	s.expectLost(lease, lease.Record(t.Context(), done(101)))
	bob.expectEntry("op", operation.Completed, 100, "ann")
}

func TestTheBucketOpensWithAnOrdinaryClient(t *testing.T) {
	s := newServer(t)
	lease := s.process("ann").begin("op", "ab")
	keys, err := s.bucket().Keys(t.Context())
	must(t, err)
	expectEqual(s, "the keys", keys, []string{"op.op", "route.6162"})
	entry, err := s.bucket().Get(t.Context(), "op.op")
	must(t, err)
	var op operation.Operation
	must(t, json.Unmarshal(entry.Value(), &op))
	expectEqual(s, "the entry", op, lease.Operation())
}

func TestABucketWithDirectGetsIsRefused(t *testing.T) {
	s := newServer(t)
	_, err := s.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "test_journal"})
	must(t, err)
	if err := s.process("ann").try("op", "orders"); err == nil || !strings.Contains(err.Error(), "allow_direct") {
		t.Fatalf("got %v, want a refusal that names allow_direct", err)
	}
}
