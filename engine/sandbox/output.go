package sandbox

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"
)

const (
	maxLine        = 1024
	linesPerSecond = 10
	// lineBurst leaves room for a panic and its stack.
	lineBurst = 50
	// levelCrash is for what a guest prints as it crashes, which may quote the
	// message. It is below every --log-level, so only `router guest run` shows it.
	levelCrash = slog.LevelDebug - 4
)

// outputLog logs what a guest prints. Its instances share one rate limit.
type outputLog struct {
	log     *slog.Logger
	limiter *rate.Limiter
	// dropped counts the lines not logged since the last one that was.
	dropped atomic.Int64
}

func newOutputLog(log *slog.Logger) *outputLog {
	return &outputLog{log: log, limiter: rate.NewLimiter(linesPerSecond, lineBurst)}
}

func (o *outputLog) stream(name string) lineWriter {
	return lineWriter{outputLog: o, stream: name, level: slog.LevelInfo}
}

// print reports whether the rate limit let the line through.
func (o *outputLog) print(level slog.Level, stream string, line []byte) bool {
	if !o.log.Enabled(context.Background(), level) {
		return true
	}
	if !o.limiter.Allow() {
		o.dropped.Add(1)
		return false
	}
	if n := o.dropped.Swap(0); n > 0 {
		o.log.Warn("guest printed too much", "dropped_lines", n)
	}
	// As an attribute the text is escaped by the handler. A message is not.
	o.log.Log(context.Background(), level, "guest output", "stream", stream, "text", string(line))
	return true
}

// lineWriter cuts one instance's stream into lines of bounded length.
type lineWriter struct {
	outputLog *outputLog
	stream    string
	level     slog.Level
	line      []byte
}

var newline = []byte{'\n'}

func (w *lineWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part, after, ended := bytes.Cut(rest, newline)
		w.line = append(w.line, part[:min(len(part), maxLine-len(w.line))]...)
		if ended && !w.flush() {
			// The rate limit is reached, so count the remaining lines in one step.
			w.outputLog.dropped.Add(int64(bytes.Count(after, newline)))
			break
		}
		rest = bytes.TrimLeft(after, "\n")
	}
	return len(p), nil
}

// flush logs the line so far. It reports false if the line was dropped.
func (w *lineWriter) flush() bool {
	if len(w.line) == 0 {
		return true
	}
	line := w.line
	w.line = w.line[:0]
	return w.outputLog.print(w.level, w.stream, line)
}
