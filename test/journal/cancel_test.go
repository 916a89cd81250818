package journal

import (
	"context"
	"errors"
	"testing"
	"time"

	"wasmrouter/engine/operation"
	"wasmrouter/engine/store"
)

func (p *process) cancels(id string, count uint64) {
	p.b.Helper()
	_, err := p.Cancel(p.b.Context(), id)
	must(p.b.T, err)
	same(p.b, "who cancelled", p.reads(id, operation.Cancelled, count, "ann").CancelledBy, p.Who)
	_ = refused[*operation.FinishedError](p.b, p.try(id, "orders"))
}

func TestCancelWaitsForALiveOwner(t *testing.T) {
	b := newBed(t)
	ann, bob := b.process("ann"), b.process("bob")
	lease := ann.begin("op", "orders")
	bob.meanwhile = func() {
		if bob.slept() < 2*leaseTime {
			must(t, lease.Record(t.Context(), done(10)))
			return
		}
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		must(t, lease.KeepAlive(ctx, stop))
		same(b, "how the owner was stopped", ctx.Err(), context.Canceled)
		must(t, lease.End(t.Context(), operation.Interrupted, done(12)))
	}
	bob.cancels("op", 12)
}

func TestCancelFencesADeadOwner(t *testing.T) {
	b := newBed(t)
	lease, bob := b.process("ann").begin("op", "orders"), b.process("bob")
	bob.cancels("op", 0)
	same(b, "the wait", bob.slept(), leaseTime)
	b.lost(lease, lease.End(t.Context(), operation.Completed, done(100)))
	bob.reads("op", operation.Cancelled, 0, "ann")
}

func TestCancelOfAnInterruptedOperationIsImmediate(t *testing.T) {
	b := newBed(t)
	lease, bob := b.process("ann").begin("op", "orders"), b.process("bob")
	must(t, lease.End(t.Context(), operation.Interrupted, done(3)))
	bob.cancels("op", 3)
	same(b, "the wait", bob.slept(), 0)
	if _, err := bob.Cancel(t.Context(), "unknown"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("cancelling an unknown id: %v", err)
	}
}

func TestACancelOutlivesBothTheOwnerAndTheCanceller(t *testing.T) {
	b := newBed(t)
	ann, bob, cat := b.process("ann"), b.process("bob"), b.process("cat")
	for _, id := range []string{"resumed", "evicted"} {
		ann.begin(id, id)
		ctx, stop := context.WithCancel(t.Context())
		bob.meanwhile = stop
		if _, err := bob.Cancel(ctx, id); !errors.Is(err, context.Canceled) {
			t.Fatalf("the interrupted cancel returned %v", err)
		}
	}
	_ = refused[*operation.FinishedError](b, cat.try("resumed", "resumed"))
	cat.begin("other", "evicted")
	cat.reads("resumed", operation.Cancelled, 0, "ann")
	cat.reads("evicted", operation.Cancelled, 0, "ann")
}
