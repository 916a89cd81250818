package sandbox

import (
	"bytes"
	"errors"
	"log/slog"
	"regexp"
)

const (
	// maxPending has room for a whole burst of the longest lines.
	maxPending = 64 << 10
	// minTail has room for the longest stack that Go prints after a panic message.
	minTail = 32 << 10
)

// panicStart matches the start of a panic message of Go, Rust or AssemblyScript.
var panicStart = regexp.MustCompile(`(?m)panic: |fatal error: |^.*panicked at |abort: `)

// stderrTail is the end of what a guest wrote to standard error in this call.
type stderrTail []byte

func (t *stderrTail) add(p []byte) {
	*t = append(*t, p...)
	if len(*t) > 2*minTail {
		*t = append((*t)[:0], (*t)[len(*t)-minTail:]...)
	}
}

// quote returns the start of the panic message, or else the last bytes written.
func (t stderrTail) quote() string {
	from := max(0, len(t)-maxQuotedStderr)
	if at := panicStart.FindIndex(t); at != nil {
		from = at[0]
	}
	return string(bytes.TrimSpace(t[from:min(len(t), from+maxQuotedStderr)]))
}

// stderrWriter keeps a guest's standard error until the call ends. Only then is it
// known whether the guest printed it on purpose, or as it crashed.
type stderrWriter struct {
	lines lineWriter
	// pending is the start of the call's output, and tail is its end.
	pending []byte
	tail    stderrTail
}

func (o *stderrWriter) Write(p []byte) (int, error) {
	o.tail.add(p)
	kept := min(len(p), maxPending-len(o.pending))
	o.pending = append(o.pending, p[:kept]...)
	o.lines.outputLog.dropped.Add(int64(bytes.Count(p[kept:], newline)))
	return len(p), nil
}

// flush logs the output of a call that ended with err.
func (o *stderrWriter) flush(err error) {
	if len(o.pending) == 0 {
		return
	}
	crash := o.crashStart(err)
	o.log(slog.LevelInfo, o.pending[:crash])
	o.log(levelCrash, o.pending[crash:])
	o.pending, o.tail = o.pending[:0], o.tail[:0]
}

// crashStart returns where the guest's report of its own crash begins.
func (o *stderrWriter) crashStart(err error) int {
	if err == nil {
		return len(o.pending)
	}
	if at := panicStart.FindIndex(o.pending); at != nil {
		return at[0]
	}
	if _, trapped := errors.AsType[*trapError](err); trapped {
		return 0 // The ABI has a guest write the cause, in any form, and then trap.
	}
	return len(o.pending)
}

func (o *stderrWriter) log(level slog.Level, text []byte) {
	o.lines.level = level
	_, _ = o.lines.Write(text) // It never fails.
	o.lines.flush()
}
