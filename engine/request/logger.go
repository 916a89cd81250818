package request

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/delivery"
)

// sample lets a few lines of one kind into the log, and counts the others.
type sample struct {
	limiter *rate.Limiter
	skipped int
}

func newSample() *sample { return &sample{limiter: rate.NewLimiter(rate.Every(5*time.Second), 5)} }

// logger writes a route's changes of state, and a sample of its failures. It is safe for concurrent use.
type logger struct {
	log *slog.Logger

	mu sync.Mutex
	// failures has a sample for each outcome, so that a common one cannot crowd out a rare one.
	failures       map[broker.RequestOutcome]*sample
	dropped, holds *sample
	// loggedState and loggedHold are from the last line about the state.
	loggedState delivery.State
	loggedHold  *delivery.Hold
}

func newLogger(log *slog.Logger) *logger {
	l := &logger{log: log, failures: map[broker.RequestOutcome]*sample{}, dropped: newSample(), holds: newSample()}
	for _, outcome := range broker.RequestOutcomes() {
		l.failures[outcome] = newSample()
	}
	return l
}

// warn needs the lock. It reports whether the line was in the sample.
func (l *logger) warn(s *sample, text string, attrs ...any) bool {
	sampled := s.limiter.Allow()
	if !sampled {
		s.skipped++
		return false
	}
	if s.skipped > 0 {
		attrs, s.skipped = append(attrs, "not_logged", s.skipped), 0
	}
	l.log.Warn(text, attrs...)
	return true
}

func (l *logger) failure(f failure) {
	attrs := []any{"outcome", f.outcome, "detail", cmp.Or(f.summary, descriptions[f.outcome].text)}
	if f.reason != "" {
		attrs = append(attrs, "reason", f.reason)
	}
	if f.output != "" {
		attrs = append(attrs, "output", f.output)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.warn(l.failures[f.outcome], "request failed", attrs...)
}

func (l *logger) droppedAnswer(output string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.warn(l.dropped, "answer dropped", "output", output, "detail", "it is late, or a second answer, or lacks the request's correlation id")
}

// state logs the end of each hold that it has logged.
func (l *logger) state(state delivery.State, hold *delivery.Hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.loggedHold
	switch {
	case state == l.loggedState && (hold == nil || hold.On == last.On && hold.Cause == last.Cause):
		return
	case hold != nil:
		logged := l.warn(l.holds, "route holding", "on", hold.On, "cause", hold.Cause, "detail", hold.Detail)
		if !logged {
			return
		}
	case state == delivery.Draining:
		l.log.Debug("route draining")
	case last == nil:
		l.log.Info("route flowing")
	default:
		l.log.Info("route flowing", "after", time.Since(last.Since).Round(time.Millisecond).String())
	}
	l.loggedState, l.loggedHold = state, hold
}

func (l *logger) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, outcome := range broker.RequestOutcomes() {
		if skipped := l.failures[outcome].skipped; skipped > 0 {
			l.log.Info("more requests failed", "outcome", outcome, "not_logged", skipped)
		}
	}
	if l.dropped.skipped > 0 {
		l.log.Info("more answers dropped", "not_logged", l.dropped.skipped)
	}
}
