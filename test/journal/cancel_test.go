package journal

import (
	"context"
	"errors"
	"testing"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/store"
)

func (p *process) cancelAndCheck(id string, count uint64) {
	p.s.Helper()
	_, err := p.Cancel(p.s.Context(), id)
	must(p.s.T, err)
	expectEqual(p.s, "who cancelled", p.expectEntry(id, operation.Cancelled, count, "ann").CancelledBy, p.Who)
	_ = expectError[*operation.FinishedError](p.s, p.try(id, "orders"))
}

func TestCancelWaitsForALiveOwner(t *testing.T) {
	s := newServer(t)
	ann, bob := s.process("ann"), s.process("bob")
	lease := ann.begin("op", "orders")
	bob.duringSleep = func() {
		if bob.slept() < 2*leaseTime {
			must(t, lease.Record(t.Context(), done(10)))
			return
		}
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		must(t, lease.KeepAlive(ctx, stop))
		expectEqual(s, "how the owner was stopped", ctx.Err(), context.Canceled)
		must(t, lease.End(t.Context(), operation.Interrupted, done(12)))
	}
	bob.cancelAndCheck("op", 12)
}

func TestCancelFencesADeadOwner(t *testing.T) {
	s := newServer(t)
	lease, bob := s.process("ann").begin("op", "orders"), s.process("bob")
	bob.cancelAndCheck("op", 0)
	expectEqual(s, "the wait", bob.slept(), leaseTime)
	s.expectLost(lease, lease.End(t.Context(), operation.Completed, done(100)))
	bob.expectEntry("op", operation.Cancelled, 0, "ann")
}

func TestCancelOfAnInterruptedOperationIsImmediate(t *testing.T) {
	s := newServer(t)
	lease, bob := s.process("ann").begin("op", "orders"), s.process("bob")
	must(t, lease.End(t.Context(), operation.Interrupted, done(3)))
	bob.cancelAndCheck("op", 3)
	expectEqual(s, "the wait", bob.slept(), 0)
	if _, err := bob.Cancel(t.Context(), "unknown"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("cancelling an unknown id: %v", err)
	}
}

func TestACancelOutlivesBothTheOwnerAndTheCanceller(t *testing.T) {
	s := newServer(t)
	ann, bob, cat := s.process("ann"), s.process("bob"), s.process("cat")
	for _, id := range []string{"resumed", "evicted"} {
		ann.begin(id, id)
		ctx, stop := context.WithCancel(t.Context())
		bob.duringSleep = stop
		if _, err := bob.Cancel(ctx, id); !errors.Is(err, context.Canceled) {
			t.Fatalf("the interrupted cancel returned %v", err)
		}
	}
	_ = expectError[*operation.FinishedError](s, cat.try("resumed", "resumed"))
	cat.begin("other", "evicted")
	cat.expectEntry("resumed", operation.Cancelled, 0, "ann")
	cat.expectEntry("evicted", operation.Cancelled, 0, "ann")
}
