package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"
)

// turn is how long a guest runs before it lets other goroutines have its processor.
const turn = time.Millisecond

// stop is the host's reason for ending a guest's call.
type stop struct{ error }

var errDeep = errors.New("its calls nest too deeply: look for endless recursion")

// watch times one call. A call is late once its timeout has passed and it has
// had a processor for half of that, so a pause or a busy machine does not fail it.
//
// Most calls end before their first check, and never read a clock.
type watch struct {
	caller  context.Context
	timeout time.Duration
	// began is the time of the first check, and yielded that of the last yield.
	began, yielded time.Time
	// After its first turn the call keeps to one thread, whose clock then read used.
	pinned bool
	used   time.Duration
}

func (w *watch) begin(caller context.Context, timeout time.Duration) {
	w.caller, w.timeout, w.began = caller, timeout, time.Time{}
}

// end must run on the goroutine that made the call.
func (w *watch) end() {
	if w.pinned {
		w.pinned = false
		runtime.UnlockOSThread()
	}
}

// check runs inside a guest's call. It ends the call by a panic, which wazero
// returns as an error.
func (w *watch) check() {
	now := time.Now()
	if w.began.IsZero() {
		w.began, w.yielded = now, now
	}
	if now.Sub(w.yielded) < turn {
		return
	}
	if err := w.caller.Err(); err != nil {
		panic(stop{err})
	}
	if !w.pinned {
		runtime.LockOSThread()
		w.pinned, w.used = true, threadTime()
	}
	if now.Sub(w.began) >= w.timeout && threadTime()-w.used >= w.timeout/2 {
		panic(stop{fmt.Errorf("ran past its timeout of %v: make it faster, or raise `timeout`", w.timeout)})
	}
	runtime.Gosched()
	w.yielded = time.Now()
}
