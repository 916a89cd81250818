package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"
)

// yieldInterval is how long a guest runs before it lets other goroutines have its processor.
const yieldInterval = time.Millisecond

// stopError is the host's reason for ending a guest's call.
type stopError struct{ error }

var errTooDeep = errors.New("its calls nest too deeply: look for endless recursion")

// callTimer times one call. A call times out once its timeout has passed and it has
// had a processor for half of that, so a pause or a busy machine does not fail it.
//
// Most calls end before their first check, and never read a clock.
type callTimer struct {
	caller  context.Context
	timeout time.Duration
	// began is the time of the first check, and yielded that of the last yield.
	began, yielded time.Time
	// From its first yield on, the call is pinned to one thread. threadStart is
	// the processor time that the thread had used by then.
	pinned      bool
	threadStart time.Duration
}

func (t *callTimer) begin(caller context.Context, timeout time.Duration) {
	t.caller, t.timeout, t.began = caller, timeout, time.Time{}
}

// end must run on the goroutine that made the call.
func (t *callTimer) end() {
	if t.pinned {
		t.pinned = false
		runtime.UnlockOSThread()
	}
}

// check runs inside a guest's call. It ends the call by a panic, which wazero
// returns as an error.
func (t *callTimer) check() {
	now := time.Now()
	if t.began.IsZero() {
		t.began, t.yielded = now, now
	}
	if now.Sub(t.yielded) < yieldInterval {
		return
	}
	if err := t.caller.Err(); err != nil {
		panic(stopError{err})
	}
	if !t.pinned {
		runtime.LockOSThread()
		t.pinned, t.threadStart = true, threadTime()
	}
	if now.Sub(t.began) >= t.timeout && threadTime()-t.threadStart >= t.timeout/2 {
		panic(stopError{fmt.Errorf("ran past its timeout of %v: make it faster, or raise `timeout`", t.timeout)})
	}
	runtime.Gosched()
	t.yielded = time.Now()
}
