package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/test/guests/tiny"
)

var quiet = slog.New(slog.DiscardHandler)

func mustLoad(t testing.TB, spec Spec, log *slog.Logger) *Guest {
	t.Helper()
	g, err := Load(t.Context(), spec, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := g.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return g
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if f, ok := errors.AsType[*message.Failure](err); !ok || f.Reason != message.GuestFailed {
		t.Errorf("got %v, want guest_failed", err)
	}
	wantError(t, err, text)
}

func wantTooLarge(t *testing.T, err error) {
	t.Helper()
	if f, ok := errors.AsType[*message.Failure](err); !ok || f.Reason != message.TooLarge {
		t.Errorf("got %v, want too_large", err)
	}
	wantError(t, err, "raise `memory`")
}

func TestLoadRejects(t *testing.T) {
	good := []function{marker, buffer, classifier(answerDrop)}
	with := func(f function) Spec { return assemble(t, append(slices.Clip(good), f)...) }
	changed := func(change func(*Spec)) Spec {
		spec := assemble(t, good...)
		change(&spec)
		return spec
	}
	for want, spec := range map[string]Spec{
		"build the guest":                  changed(func(s *Spec) { s.File += ".absent" }),
		"must be a WebAssembly module":     changed(func(s *Spec) { s.File = "guest.go" }),
		"not the pinned 00":                changed(func(s *Spec) { s.SHA256 = "00" }),
		"over the limit of 32 MiB":         save(t, make([]byte, maxModule+1), 1<<20),
		"cannot load it (invalid function": assemble(t, marker, buffer, classifier(nil)),
		"timeout must be":                  changed(func(s *Spec) { s.Timeout = 0 }),
		"memory must be":                   changed(func(s *Spec) { s.Memory = 5 << 30 }),
		"needs router_dead_letter":         changed(func(s *Spec) { s.DeadLetter = true }),
		"does not export router_abi_1":     assemble(t, good[1:]...),
		"does not export router_buffer":    assemble(t, marker),
		"make it (i32) -> i64":             with(function{"router_init", tiny.Void, nil}),
		"needs router_classify":            with(function{exportHandlers, tiny.Mask, tiny.I32(5)}),
		"router_init answered":             with(function{"router_init", tiny.Handler, answerDrop}),
		"starting: trapped":                with(function{exportInitialize, tiny.Void, trap}),
		"-buildmode=c-shared":              assemble(t, marker, buffer, function{"_start", tiny.Void, nil}),
	} {
		_, err := Load(t.Context(), spec, quiet)
		wantError(t, err, want)
	}
}

func TestPinnedModuleLoads(t *testing.T) {
	spec := assemble(t, marker, buffer, classifier(answerDrop))
	digest := mustLoad(t, spec, quiet).Digest()
	spec.SHA256 = digest
	if got := mustLoad(t, spec, quiet).Digest(); got != digest || len(got) != 64 {
		t.Errorf("digests %q and %q", digest, got)
	}
}

func TestMisbehaviourFailsTheCall(t *testing.T) {
	for want, functions := range map[string][]function{
		"unreachable":         {buffer, classifier(trap)},
		"the answer is empty": {buffer, classifier(tiny.Answer(0, 0))},
		"tag is 0":            {buffer, classifier(tiny.Answer(100, 4))},
		"at 0xfffffffe":       {buffer, classifier(tiny.Answer(0xfffffffe, 4))},
		"over the limit":      {buffer, classifier(tiny.Answer(0, maxAnswer+1))},
		"offered":             {{exportBuffer, tiny.Buffer, tiny.I32(-8)}, classifier(answerDrop)},
	} {
		g := mustLoad(t, assemble(t, append(functions, marker)...), quiet)
		_, err := g.Classify(t.Context(), &message.Message{})
		wantFailure(t, err, want)
	}
}

func TestLimits(t *testing.T) {
	spec := assemble(t, marker, buffer, classifier(endlessLoop))
	spec.Timeout = 20 * time.Millisecond
	g := mustLoad(t, spec, quiet)
	_, err := g.Classify(t.Context(), &message.Message{})
	wantFailure(t, err, "timeout of 20ms")
	_, err = g.Classify(t.Context(), &message.Message{Body: make([]byte, spec.Memory)})
	wantTooLarge(t, err)
}

func TestTrappedInstanceIsReplaced(t *testing.T) {
	// A message with a body overwrites the answer in memory, then traps.
	overwrite := slices.Concat(tiny.I32(1024), []byte{0x28, 2, 0, 0x04, 0x40}, // i32.load; if
		tiny.I32(0), tiny.I32(0), []byte{0x36, 2, 0}, trap, []byte{0x0b}, answerDrop) // i32.store; end
	g := mustLoad(t, assemble(t, marker, buffer, classifier(overwrite)), quiet)
	var callers sync.WaitGroup
	for range 3 * maxInstances() {
		callers.Go(func() {
			for range 10 {
				_, err := g.Classify(t.Context(), &message.Message{Body: []byte("x")})
				wantFailure(t, err, "trapped")
				if v, err := g.Classify(t.Context(), &message.Message{}); err != nil || v.Choice != pipeline.Drop {
					t.Errorf("after a trap: %+v, %v", v, err)
				}
			}
		})
	}
	callers.Wait()
}

func TestShutdownIsNotTheMessagesFault(t *testing.T) {
	g := mustLoad(t, assemble(t, marker, buffer, classifier(endlessLoop)), quiet)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := g.Classify(ctx, &message.Message{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("during a call: %v", err)
	}
	if err := g.Close(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := g.Classify(t.Context(), &message.Message{}); !errors.Is(err, context.Canceled) {
		t.Errorf("after Close: %v", err)
	}
}

func TestWaitingForAnInstanceDoesNotCountTowardsTheTimeout(t *testing.T) {
	spec := assemble(t, marker, buffer, classifier(answerDrop))
	spec.Timeout = 10 * time.Millisecond
	g := mustLoad(t, spec, quiet)
	for range maxInstances() {
		in, err := g.pool.get(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer g.pool.put(in)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*spec.Timeout)
	defer cancel()
	if _, err := g.Classify(ctx, &message.Message{}); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() == nil {
		t.Errorf("got %v, want to wait until the caller gave up", err)
	}
	wantError(t, g.Close(ctx), "closing guest")
}

func TestFailedAllocationIsNotWrittenTo(t *testing.T) {
	// Written at address 0, a body's length of 2 would read as a drop.
	m := module(marker, function{exportBuffer, tiny.Buffer, tiny.I32(0)}, classifier(tiny.Answer(0, 8)))
	m.Data = []byte{tagRefuse, 0, 0, 0}
	v, err := mustLoad(t, save(t, m.Bytes(), 1<<20), quiet).Classify(t.Context(), &message.Message{Body: []byte("{}")})
	if err == nil {
		t.Fatalf("got %+v from a guest that had no room", v)
	}
	wantFailure(t, err, "address 0")
}
