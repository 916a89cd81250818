package route

import (
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"wasmrouter/engine/broker"
	"wasmrouter/engine/config"
	"wasmrouter/engine/delivery"
	"wasmrouter/engine/message"
)

const (
	// changeInterval is how often a route that keeps changing between holding and flowing is logged.
	changeInterval = 15 * time.Second
	maxLoggedID    = 256
)

// routeLogger writes a route's log: a few lines for an outage, however long it
// lasts or often it comes back, and a sample of the messages that fail.
type routeLogger struct {
	log             *slog.Logger
	rules           *config.Rules
	changes         *rate.Limiter
	logged          delivery.Status
	addresses, keys waitLog
	loggedLimited   bool
	// samples and skipped are indexed by disposition, so that retries cannot crowd out parked messages.
	samples [broker.DispositionCount]*rate.Limiter
	skipped [broker.DispositionCount]int
}

func newRouteLogger(log *slog.Logger, rules *config.Rules) *routeLogger {
	l := &routeLogger{log: log, rules: rules, changes: rate.NewLimiter(rate.Every(changeInterval), 8), logged: delivery.Status{State: delivery.Starting}}
	l.addresses, l.keys = newWaitLog(logAddressAfter), newWaitLog(logKeyAfter)
	for i := range l.samples {
		l.samples[i] = rate.NewLimiter(rate.Every(5*time.Second), 5)
	}
	return l
}

// logStatus logs what has changed. If a line must wait, it returns when to call it again.
func (l *routeLogger) logStatus(s delivery.Status, now time.Time) (againAt time.Time) {
	for _, at := range [...]time.Time{l.logState(s, now), l.logAddresses(&s, now), l.logKey(&s, now)} {
		if !at.IsZero() && (againAt.IsZero() || at.Before(againAt)) {
			againAt = at
		}
	}
	l.logLimited(&s)
	return againAt
}

func (l *routeLogger) logState(s delivery.Status, now time.Time) time.Time {
	last := l.logged
	if s.State == delivery.Limited {
		s.State = delivery.Flowing // a route goes back and forth between these with its load
	}
	if s.State == last.State && (s.State != delivery.Holding || s.Hold.On == last.Hold.On && s.Hold.Cause == last.Hold.Cause) {
		return time.Time{}
	}
	limited := s.State == delivery.Holding || s.State == delivery.Flowing
	if limited && l.changes.TokensAt(now) < 1 {
		return now.Truncate(time.Second).Add(time.Second)
	}
	if limited {
		l.changes.AllowN(now, 1)
	}
	switch s.State {
	case delivery.Holding:
		l.log.Warn("route holding", "on", s.Hold.On, "cause", s.Hold.Cause, "detail", holdSummary(l.rules, s.Hold), "held", s.InFlight)
	case delivery.Halted:
		l.log.Error("route halted: its connection keeps ending before anything is settled, which uses up deliveries",
			"detail", holdSummary(l.rules, s.Hold))
	case delivery.Draining:
		l.log.Debug("route draining", "held", s.InFlight)
	case delivery.Flowing:
		if last.Hold == nil {
			l.log.Info("route flowing")
		} else {
			l.log.Info("route flowing", "after", now.Sub(last.Hold.Since).Round(time.Millisecond).String())
		}
	case delivery.Starting, delivery.Limited:
	}
	l.logged = s
	return time.Time{}
}

func (l *routeLogger) logFailure(f *delivery.Failure) {
	sampled := l.samples[f.Disposition].Allow()
	if !sampled {
		l.skipped[f.Disposition]++
		return
	}
	attrs := []any{
		"reason", f.Reason, "detail", failureSummary(l.rules, f), "message_id", message.Clip(f.MessageID, maxLoggedID), "attempts", f.Progress.Attempts,
	}
	if f.Output != "" {
		attrs = append(attrs, "output", f.Output)
	}
	if skipped := l.skipped[f.Disposition]; skipped > 0 {
		attrs, l.skipped[f.Disposition] = append(attrs, "not_logged", skipped), 0
	}
	switch {
	case f.KeptRecord:
		l.log.Warn("message failed again, and keeps its record as it was", append([]any{"id", f.RecordID}, attrs...)...)
	case f.Disposition == broker.Parked:
		attrs = append(attrs, "see", fmt.Sprintf("router parked show %d", f.RecordID))
		l.log.Warn("message parked", append([]any{"id", f.RecordID}, attrs...)...)
	case f.Disposition == broker.Retried:
		l.log.Info("message retried", append(attrs, "in", f.RetryDelay.String())...)
	default:
		l.log.Warn("message "+f.Disposition.String(), attrs...)
	}
}

func (l *routeLogger) logEnd(abandoned []*broker.Delivery) {
	for _, d := range abandoned {
		l.log.Error("message neither delivered nor parked on the last delivery that its source allows",
			"message_id", message.Clip(d.Message.ID, maxLoggedID), "sequence", d.Sequence)
	}
	for disposition, skipped := range l.skipped {
		if skipped > 0 {
			l.log.Info("more messages "+broker.Disposition(disposition).String(), "not_logged", skipped)
		}
	}
}
