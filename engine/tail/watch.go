package tail

import (
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/delivery"
	"wasmrouter/engine/expr"
	"wasmrouter/engine/message"
)

// watch is one watcher's watch on this replica. Only the Server's goroutine uses it.
type watch struct {
	request Request
	// where is nil if every message matches.
	where   *expr.Condition
	tap     *Tap
	queue   *queue
	samples *rate.Limiter
	counts  Counts

	began, renewedAt, updatedAt time.Time
}

// CompileWhere compiles the condition of a request. It returns nil for the empty one.
func CompileWhere(source string) (where *expr.Condition, err error) {
	if source != "" {
		where, err = expr.CompileParkedCondition(source)
	}
	return where, err
}

// examine counts an outcome, and reports whether to send it. The condition comes
// first, so that a rare match does not compete for the rate with all other messages.
func (w *watch) examine(o *delivery.Outcome, now time.Time) (send bool) {
	matches, judged := w.judge(o)
	switch {
	case !judged:
		w.counts.Unjudged++
	case !matches:
		w.counts.Unmatched++
	default:
		w.counts.Matched++
		return w.samples.AllowN(now, 1)
	}
	return false
}

func (w *watch) judge(o *delivery.Outcome) (matches, judged bool) {
	if w.where == nil {
		return true, true
	}
	about := expr.Parked{Route: w.request.Route, Attempts: o.Attempts}
	if o.Failure != nil {
		about.Reason, about.Detail = o.Failure.Reason, o.Failure.Detail
	}
	var err error
	panicked := message.CatchPanic(func() { matches, err = w.where.Matches(expr.NewParkedInput(o.Message, o.Death, about)) })
	return matches, err == nil && panicked == nil
}

// update returns the counts so far, and notes that the watcher has been told.
func (w *watch) update(now time.Time) Update {
	w.updatedAt = now
	w.counts.Unexamined += w.queue.refused.Swap(0)
	return Update{Began: w.began, Counts: w.counts}
}
