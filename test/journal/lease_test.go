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
func race(b *bed, racers [2]*process, ops [2]operation.Operation) *operation.LeasedError {
	b.Helper()
	var leases [2]*operation.Lease
	var errs [2]error
	var group sync.WaitGroup
	returned := [2]chan struct{}{make(chan struct{}), make(chan struct{})}
	for i, p := range racers {
		p.meanwhile = func() {
			select {
			case <-returned[1-i]:
				if rival := leases[1-i]; rival != nil {
					_ = rival.Record(b.Context(), done(1)) // a failure shows as two winners
				}
			case <-time.After(time.Minute):
				b.Error("each racer waits for the other")
			}
		}
		group.Go(func() {
			defer close(returned[i])
			leases[i], errs[i] = p.Begin(b.Context(), ops[i])
		})
	}
	group.Wait()
	if (errs[0] == nil) == (errs[1] == nil) {
		b.Fatalf("the racers got %v and %v, want one lease", errs[0], errs[1])
	}
	winner := 0
	if errs[0] != nil {
		winner = 1
	}
	held := refused[*operation.LeasedError](b, errs[1-winner])
	if who := racers[winner].Who; held.Operation.Owner != who || !strings.Contains(held.Error(), who) {
		b.Fatalf("the loser was told %q, but %s won", held, who)
	}
	must(b.T, leases[winner].End(b.Context(), operation.Completed, done(100)))
	return held
}

func TestOfTwoRacersOneGetsTheLease(t *testing.T) {
	b := newBed(t)
	racers := [2]*process{b.process("ann"), b.process("bob")}
	for round := range 20 {
		op := redrive(fmt.Sprint("same-", round), "orders")
		_ = race(b, racers, [2]operation.Operation{op, op})
	}
}

func TestOfTwoRacersOneGetsTheRoute(t *testing.T) {
	b := newBed(t)
	racers := [2]*process{b.process("ann"), b.process("bob")}
	for i, c := range []struct{ ann, bob, contested string }{
		{"注文", "注文", "注文"}, {"a b", "b c", "b"}, {"a b c", "c b a", "a"},
	} {
		for round := range 10 {
			held := race(b, racers, [2]operation.Operation{
				redrive(fmt.Sprint("ann-", i, "-", round), strings.Fields(c.ann)...),
				redrive(fmt.Sprint("bob-", i, "-", round), strings.Fields(c.bob)...),
			})
			same(b, "the contested route", held.Route, c.contested)
		}
	}
}

func TestARouteHasOneLiveOperation(t *testing.T) {
	b := newBed(t)
	ann, bob := b.process("ann"), b.process("bob")
	first := ann.begin("first", "b", "c")
	bob.meanwhile = func() { must(t, first.Record(t.Context(), done(5))) }
	same(b, "the holder", refused[*operation.LeasedError](b, bob.try("second", "a", "c")).Operation.ID, "first")
	bob.reads("second", operation.Interrupted, 0, "bob")
	ann.begin("third", "a")
	same(b, "the wait for a refused operation's route", ann.slept(), 0)

	bob.meanwhile = nil
	fourth := bob.begin("fourth", "c")
	b.lost(first, first.Record(t.Context(), done(6)))
	bob.reads("first", operation.Interrupted, 5, "ann")
	ann.meanwhile = func() { must(t, fourth.Record(t.Context(), done(1))) }
	same(b, "the holder", refused[*operation.LeasedError](b, ann.try("first", "b", "c")).Operation.ID, "fourth")
}

func TestATakeoverNeedsAWholeQuietLease(t *testing.T) {
	b := newBed(t)
	for i, offset := range []time.Duration{-24 * time.Hour, 0, 24 * time.Hour} {
		id, ann, bob := fmt.Sprint("op-", i), b.process("ann"), b.process("bob")
		bob.epoch = bob.epoch.Add(offset)
		old := ann.begin(id, id)
		bob.meanwhile = func() {
			if bob.slept() == leaseTime {
				must(t, old.Record(t.Context(), done(7)))
			}
		}
		_ = refused[*operation.LeasedError](b, bob.try(id, id))

		before := bob.slept()
		bob.meanwhile = nil
		next := bob.begin(id, id)
		same(b, "the wait", bob.slept()-before, leaseTime)
		same(b, "the token", next.Operation().Token, old.Operation().Token+1)
		same(b, "who started it", bob.reads(id, operation.Started, 7, "bob").StartedBy, "ann")
	}
}

func TestAnOwnerGivesUpBeforeARivalMayBegin(t *testing.T) {
	b := newBed(t)
	ann := b.process("ann")
	lease := ann.begin("op", "orders")
	ann.after(12 * time.Second)
	same(b, "held after 12 s", lease.Valid(), true)
	ann.after(time.Second)
	same(b, "held after 13 s", lease.Valid(), false)
	b.lost(lease, lease.KeepAlive(t.Context(), func() {}))
}

func TestAnOwnerThatLostItsLeaseCannotWrite(t *testing.T) {
	b := newBed(t)
	// The same name, so that nothing but the token tells the owners apart.
	ann, successor := b.process("ann"), b.process("ann")
	old := ann.begin("op", "orders")
	must(t, old.Record(t.Context(), done(20)))
	must(t, successor.begin("op", "orders").Record(t.Context(), done(45)))
	b.lost(old, old.End(t.Context(), operation.Completed, done(30)))
	b.lost(old, old.Record(t.Context(), done(60)))
	ann.reads("op", operation.Started, 45, "ann")
}

func TestDeletingAnEntryEndsItsLease(t *testing.T) {
	b := newBed(t)
	ann, bob := b.process("ann"), b.process("bob")
	gone, replaced := ann.begin("gone", "a"), ann.begin("replaced", "b")
	must(t, b.bucket().Delete(t.Context(), "op.gone"))
	must(t, b.bucket().Purge(t.Context(), "op.replaced"))
	b.lost(gone, gone.Record(t.Context(), done(1)))
	bob.begin("replaced", "b")
	b.lost(replaced, replaced.End(t.Context(), operation.Completed, done(30)))
	bob.reads("replaced", operation.Started, 0, "bob")
	all, err := bob.List(t.Context())
	must(t, err)
	same(b, "operations listed", len(all), 1)
}

func TestALowerCountLowersNothing(t *testing.T) {
	b := newBed(t)
	ann := b.process("ann")
	lease, high := ann.begin("op", "orders"), operation.Progress{Done: 45, Parked: 4, Dropped: 3, Cursor: 90}
	must(t, lease.Record(t.Context(), high))
	must(t, lease.Record(t.Context(), operation.Progress{Done: 30, Parked: 1, Dropped: 1, Cursor: 60}))
	must(t, lease.End(t.Context(), operation.Interrupted, done(2)))
	same(b, "held after its end", lease.Valid(), false)
	same(b, "the progress on resuming", ann.begin("op", "orders").Operation().Progress, high)
	same(b, "the wait", ann.slept(), 0)
}

func TestFinishedAndMismatchedIDsAreRefused(t *testing.T) {
	b := newBed(t)
	ann, bob := b.process("ann"), b.process("bob")
	lease := ann.begin("op", "orders")
	for _, other := range []operation.Operation{
		{ID: "op", Verb: operation.Purge, Arguments: "--all"}, {ID: "op", Verb: operation.Redrive, Arguments: "--route orders"},
	} {
		_, err := bob.Begin(t.Context(), other)
		same(b, "the recorded arguments", refused[*operation.MismatchError](b, err).Operation.Arguments, "--all")
	}
	bob.meanwhile = func() { must(t, lease.End(t.Context(), operation.Completed, done(100))) }
	_ = refused[*operation.FinishedError](b, bob.try("op", "orders")) // it ends while bob watches
	_ = refused[*operation.FinishedError](b, bob.try("op", "orders"))
	_, err := bob.Cancel(t.Context(), "op")
	_ = refused[*operation.FinishedError](b, err)
	b.lost(lease, lease.Record(t.Context(), done(101)))
	bob.reads("op", operation.Completed, 100, "ann")
}

func TestTheBucketOpensWithAnOrdinaryClient(t *testing.T) {
	b := newBed(t)
	lease := b.process("ann").begin("op", "ab")
	keys, err := b.bucket().Keys(t.Context())
	must(t, err)
	same(b, "the keys", keys, []string{"op.op", "route.6162"})
	entry, err := b.bucket().Get(t.Context(), "op.op")
	must(t, err)
	var op operation.Operation
	must(t, json.Unmarshal(entry.Value(), &op))
	same(b, "the entry", op, lease.Operation())
}

func TestABucketWithDirectGetsIsRefused(t *testing.T) {
	b := newBed(t)
	_, err := b.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "test_journal"})
	must(t, err)
	if err := b.process("ann").try("op", "orders"); err == nil || !strings.Contains(err.Error(), "allow_direct") {
		t.Fatalf("got %v, want a refusal that names allow_direct", err)
	}
}
