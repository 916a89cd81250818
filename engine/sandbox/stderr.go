package sandbox

import (
	"bytes"
	"errors"
	"log/slog"
)

// maxPending has room for a whole burst of the longest lines.
const maxPending = 64 << 10

// errorOutput keeps a guest's standard error until the call ends. Only then is it
// known whether the guest printed it on purpose, or as it crashed.
type errorOutput struct {
	lines lineWriter
	// pending is the start of the call's output, and words is its end.
	pending []byte
	words   lastWords
}

func (o *errorOutput) Write(p []byte) (int, error) {
	o.words.add(p)
	kept := min(len(p), maxPending-len(o.pending))
	o.pending = append(o.pending, p[:kept]...)
	o.lines.console.dropped.Add(int64(bytes.Count(p[kept:], newline)))
	return len(p), nil
}

// flush logs the output of a call that ended with err.
func (o *errorOutput) flush(err error) {
	if len(o.pending) == 0 {
		return
	}
	crash := o.crashStart(err)
	o.log(slog.LevelInfo, o.pending[:crash])
	o.log(levelCrash, o.pending[crash:])
	o.pending, o.words = o.pending[:0], o.words[:0]
}

// crashStart returns where the guest's report of its own crash begins.
func (o *errorOutput) crashStart(err error) int {
	if err == nil {
		return len(o.pending)
	}
	if at := dying.FindIndex(o.pending); at != nil {
		return at[0]
	}
	if _, trapped := errors.AsType[*trapError](err); trapped {
		return 0 // The ABI has a guest write the cause, in any form, and then trap.
	}
	return len(o.pending)
}

func (o *errorOutput) log(level slog.Level, text []byte) {
	o.lines.level = level
	_, _ = o.lines.Write(text) // It never fails.
	o.lines.flush()
}
