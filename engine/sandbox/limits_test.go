package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"wasmrouter/engine/message"
	"wasmrouter/engine/pipeline"
	"wasmrouter/test/guests/tiny"
)

var oneByteMessage = &message.Message{Body: []byte("x")}

// The test measures processor time, since the machine's load does not change it.
func TestMisbehavingGuestsAreStopped(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, faulty := range tiny.FaultyGuests() {
		spec := save(t, faulty.Bytes(), tiny.Memory)
		spec.Name, spec.Timeout = faulty.Name, 100*time.Millisecond
		g := mustLoad(t, spec, quiet)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began := threadTime()
		_, err := g.Classify(t.Context(), oneByteMessage)
		used := threadTime() - began
		runtime.ReadMemStats(&after)
		if faulty.Name != "stray" && faulty.Name != "reserved" { // The pipeline rejects these verdicts, not the sandbox.
			wantFailure(t, err, faulty.Detail)
		}
		if faulty.Endless && (used < spec.Timeout/2 || used > 2*spec.Timeout) {
			t.Errorf("%s ran for %v", faulty.Name, used)
		}
		if n := after.TotalAlloc - before.TotalAlloc; n > 48<<20 {
			t.Errorf("%s made the host allocate %d MiB", faulty.Name, n>>20)
		}
		wantVerdict(t, g, &message.Message{}, pipeline.Verdict{Outputs: []string{"out"}})
	}
}

// BenchmarkStop reports the elapsed time to stop each guest that never returns, as a multiple of the timeout.
func BenchmarkStop(b *testing.B) {
	for _, faulty := range slices.DeleteFunc(tiny.FaultyGuests(), func(r tiny.FaultyGuest) bool { return !r.Endless }) {
		b.Run(faulty.Name, func(b *testing.B) {
			spec := save(b, faulty.Bytes(), tiny.Memory)
			spec.Timeout = 50 * time.Millisecond
			g := mustLoad(b, spec, quiet)
			for b.Loop() {
				if _, err := g.Classify(b.Context(), oneByteMessage); err == nil {
					b.Fatal("the call succeeded")
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(spec.Timeout), "timeouts")
		})
	}
}

func TestEndlessStartIsStopped(t *testing.T) {
	if testing.Short() {
		t.Skip("the timeout for starting is 5 s")
	}
	for _, name := range []string{"", exportInitialize} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := module(function{name, tiny.Void, endlessLoop}, marker, buffer, classifier(answerDrop))
			m.Start = name == ""
			spec := save(t, m.Bytes(), 1<<20)
			spec.Timeout = time.Second
			_, err := Load(t.Context(), spec, quiet)
			wantError(t, err, "starting: ran past its timeout of 5s")
		})
	}
}

func TestPauseIsNotATimeout(t *testing.T) {
	var w callTimer
	w.begin(t.Context(), 100*time.Millisecond)
	defer w.end()
	defer func() {
		if r := recover(); r != nil {
			t.Errorf("stopped: %v", r)
		}
	}()
	for range 3 {
		w.check()
		time.Sleep(w.timeout) // The pause under test.
	}
}

func TestTooLargeIsCheckedOnANewInstance(t *testing.T) {
	// Each input gets new pages, and none are freed.
	leak := slices.Concat([]byte{0x20, 0}, tiny.I32(16), []byte{0x76}, tiny.I32(1), []byte{0x6a, 0x40, 0}, tiny.I32(16), []byte{0x74})
	g := mustLoad(t, assemble(t, marker, function{exportBuffer, tiny.Buffer, leak}, classifier(answerDrop)), quiet)
	for range 3 {
		wantVerdict(t, g, &message.Message{Body: make([]byte, 600<<10)}, pipeline.Verdict{Choice: pipeline.Drop})
	}
	_, err := g.Classify(t.Context(), &message.Message{Body: make([]byte, 1000<<10)})
	wantTooLarge(t, err)
}

func TestTrapNamesItsFunction(t *testing.T) {
	g := mustLoad(t, assemble(t, function{"culprit", tiny.Void, trap}, marker, buffer, classifier(append(tiny.Call(tiny.First), trap...))), quiet)
	_, err := g.Classify(t.Context(), oneByteMessage)
	wantFailure(t, err, ".culprit()")
}

func TestPanicMessageOutlastsOtherOutput(t *testing.T) {
	for _, message := range []string{"panic: why", "fatal error: why", "thread '<unnamed>' panicked at lib.rs:1:1:\nwhy", "abort: why"} {
		var w stderrTail
		for _, s := range []string{strings.Repeat("other output\n", 1<<14), message, strings.Repeat("\nframe", 2000)} {
			w.add([]byte(s))
		}
		if got := w.quote(); !strings.HasPrefix(got, message) || len(got) > maxQuotedStderr || len(w) > 2*minTail {
			t.Errorf("kept %d bytes, and quoted %q", len(w), got)
		}
	}
}

func TestPoliciesLeaveInstancesForClassifiers(t *testing.T) {
	spec := assemble(t, marker, buffer, classifier(answerDrop), function{"router_dead_letter", tiny.Handler, endlessLoop})
	spec.DeadLetter = true
	g := mustLoad(t, spec, quiet)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	for range 2 * maxInstances() {
		go func() {
			_, err := g.Decide(ctx, pipeline.FailedMessage{Message: oneByteMessage})
			ended <- err
		}()
	}
	for len(g.pool.vacant) > maxInstances()-maxPolicyCalls {
		runtime.Gosched()
	}
	for range 20 {
		callCtx, done := context.WithTimeout(ctx, spec.Timeout/2)
		if _, err := g.Classify(callCtx, oneByteMessage); err != nil {
			t.Error(err)
			cancel()
		}
		done()
		runtime.Gosched()
	}
	cancel()
	for range 2 * maxInstances() {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	}
}

func TestCache(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	base, _ := os.UserCacheDir()
	spec := assemble(t, marker, buffer, classifier(answerDrop))
	load := func() []string {
		wantVerdict(t, mustLoad(t, spec, quiet), oneByteMessage, pipeline.Verdict{Choice: pipeline.Drop})
		files, _ := filepath.Glob(filepath.Join(base, "router", "guests", "*", "*", "*"))
		return files
	}
	files := load()
	if len(files) != 1 {
		t.Fatalf("cached %q", files)
	}
	first, _ := os.Stat(files[0])
	if again, err := os.Stat(load()[0]); err != nil || !os.SameFile(first, again) {
		t.Errorf("the second load compiled again: %v", err)
	}

	if err := os.Truncate(files[0], first.Size()/2); err != nil {
		t.Fatal(err)
	}
	if left, rewritten := load(), load(); len(left) != 0 || len(rewritten) != 1 {
		t.Errorf("a damaged entry left %q, and then %q", left, rewritten)
	}

	for i := range 2 * cachedModules {
		if _, err := cacheFolder(fmt.Append(nil, i)); err != nil {
			t.Fatal(err)
		}
	}
	if kept, _ := os.ReadDir(filepath.Join(base, "router", "guests")); len(kept) != cachedModules {
		t.Errorf("kept %d modules", len(kept))
	}

	// No folder can be made under a file.
	t.Setenv("HOME", spec.File)
	t.Setenv("XDG_CACHE_HOME", spec.File)
	load()
}
